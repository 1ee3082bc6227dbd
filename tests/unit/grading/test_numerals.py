"""CJK numerals, and the commas and points of other languages. All verdicts are model-labelled."""

import pytest

from mshep_rl import grade
from mshep_rl.grading.numerals import with_cjk_in_digits


@pytest.mark.parametrize(
    ("numeral", "value"),
    [
        ("1万8000", 18000),
        ("1万8,000", 18000),
        ("3万5千", 35000),
        ("1만 8000", 18000),
        ("2亿3000万", 230_000_000),
        ("五", 5),
        ("四十八", 48),
        ("三百零五", 305),
        ("一千零八", 1008),
        ("十二万", 120_000),
        ("二百五十亿", 25 * 10**9),
    ],
)
def test_a_cjk_numeral_is_its_value(numeral, value):
    assert (
        grade(f"答案是{numeral}。", value) and grade(f"\\boxed{{{numeral}}}", value) and grade(f"#### {value}", numeral)
    )
    assert not grade(f"答案是{numeral}。", value + 1)


@pytest.mark.parametrize(
    "text", ["三百五", "1万8", "三四十", "3万5万", "3万5千米", "1.5万", "是一个", "一共", "星期三"]
)
def test_a_word_or_an_unclear_numeral_is_left_alone(text):
    assert with_cjk_in_digits(text) == text


@pytest.mark.parametrize(
    ("response", "right", "wrong"),
    [
        ("La risposta è 7,5.", "7.5", "75"),
        ("Odpowiedź: 12,5 zł", "12.5", "125"),
        ("Die Antwort ist 0,125.", "1/8", "125"),
        ("Die Antwort ist 1,250 km.", "1.25", "1250"),
        ("Die Antwort ist 1.250 Euro.", "1250", "1.25"),
        ("Die Antwort ist 2.125 Blöcke.", "2125", "17/8"),
        ("Jawabannya adalah Rp 15.000.", "15000", "15"),
        ("Die Länge ist $\\boxed{2{,}375}$ km.", "19/8", "2375"),
    ],
)
def test_marks_are_read_as_the_language_writes_them(response, right, wrong):
    assert grade(response, right) and not grade(response, wrong)


@pytest.mark.parametrize(
    ("response", "right", "wrong"),
    [
        ("Die Länge ist $\\boxed{3.125}$.", "25/8", "3125"),
        ("Le total est $\\boxed{9,360}$.", "9360", "9.36"),
        ("La réponse est 57,500.", "57500", "57.5"),
        ("780 * 12 = 9360.\nLa réponse est 9,360.", "9360", "9.36"),
        ("Wir halbieren 2.25. Die Antwort ist 1.125.", "9/8", "1125"),
        ("Die Lösungen sind $\\boxed{2,3}$.", "3, 2", "2.3"),
        ("The café earns 1,250.", "1250", "1.25"),
    ],
)
def test_marks_are_read_as_in_english_where_the_response_shows_that(response, right, wrong):
    assert grade(response, right) and not grade(response, wrong)


@pytest.mark.parametrize("number", ["7,5", "1.250", "2,125", "70.000"])
def test_a_gold_answer_that_is_written_alike_is_equal(number):
    assert grade(f"Die Antwort ist {number} Euro.", number)
