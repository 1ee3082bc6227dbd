"""Answers in other languages and scripts. All verdicts are model-labelled."""

import sys
import unicodedata

import pytest

from mshep_rl import grade
from mshep_rl.grading import extract_answer

ZEROS = [code for code in range(sys.maxunicode) if unicodedata.decimal(chr(code), None) == 0]


def test_the_digits_of_every_script_are_read():
    for zero in ZEROS:
        digits = chr(zero + 4) + chr(zero + 8)
        assert grade(f"\\boxed{{{digits}}}", "48") and grade("#### 48", digits) and not grade(digits, "84")


STATES_12 = [
    "Die Antwort ist 12.",
    "Die endgültige Antwort lautet: **12** Äpfel.",
    "Die Antwort ist 12, weil 13 zu viel ist.",
    "La réponse est 12.",
    "Réponse finale : 12\u00a0€",
    "La respuesta es 12, no 13.",
    "La respuesta final es 12 manzanas.",
    "A resposta é 12.",
    "Ответ: 12 яблок.",
    "Jibu ni 12.",
    "Jibu ni dola 12.",
    "答案是12。",
    "答案为：１２",
    "答案是12，不是13。",
    "答案是12而不是13。",
    "答案不是13，答案是12。",
    "答案是13。等等，不对，答案是12。",
    "Die Antwort ist 13. Moment, das ist falsch. Die Antwort ist 12.",
    "答案是十二。",
    "【答案】12",
    "答：小明还剩12个苹果。",
    "答えは12です。",
    "答えは「12」です。",
    "答えは13ではなく12です。",
    "정답은 12입니다.",
    "답: 12개",
    "উত্তর হলো ১২।",
    "### 最終的な答え：\n\n$$\n12\n$$",
    "### চূড়ান্ত উত্তর\n\n**১২টি**",
    "उत्तर १२ है।",
    "సమాధానం ౧౨.",
    "คำตอบคือ ๑๒ บาท",
    "الجواب هو \u200f١٢\u200f.",
    "الإجابة النهائية: ۱۲",
]


@pytest.mark.parametrize("form", ["any", "answer_is"])
@pytest.mark.parametrize("response", STATES_12)
def test_an_answer_phrase_marks_the_answer(response, form):
    assert [gold for gold in (7, 12, 13) if grade(f"5 + 2 = 7\n{response}", gold, form)] == [12]


@pytest.mark.parametrize(
    "response",
    [
        "সুতরাং, অতিথিরা ১২টি টুকরা খেয়েছেন।",
        "इसलिए 12 छात्र नहीं आए।",
        "不是红色的球有\\boxed{12}个。",
        "\\boxed{12}\n答：小明13天走了12千米。",
        "答え：\nりんごの数は次のとおりです。\n\\boxed{12}",
        "\\boxed{12\\text{ドル}}\n答えは12です。",
        "\\boxed{১২} টি, অর্থাৎ \\boxed{12}",
        "\\boxed{12} ঘণ্টা",
        "Il a \\boxed{12} au total.",
        "Las que no vinieron son 12.",
        "Die Antwort ist 12. Aber 13 war falsch geraten.",
        "La réponse est 12 au total.",
        "Quindi la risposta è 12.",
        "Cevap 12'dir.",
        "Odpowiedź: 12 zł",
        "这是一个三角形，面积是12。",
        "答案是一共12个。",
        "It is 12 o'clock.",
        "The final answer is:\n```\n12\n```",
        'Use the format {"answer": 13}. The answer is \\boxed{12}.',
        "<｜tool▁outputs▁begin｜>Answer: 13<｜tool▁outputs▁end｜>It is 12.",
        "如果答案是13，就矛盾了。所以是\\boxed{12}。",
        "不是\\boxed{13}，而是\\boxed{12}。",
        "The answer is \\boxed{12}, not \\boxed{13}.",
        "The answer is not 13, but 12.",
        "The value that x cannot be is \\boxed{12}.",
        "The answer is 12, which is not correct for 13 boxes.",
    ],
)
def test_the_words_around_an_answer_do_not_hide_it(response):
    assert grade(response, 12) and not grade(response, 13)


DENIALS = [
    "答案不是{}。",
    "答案不可能是{}。",
    "结果并非{}。",
    "答案不等于{}。",
    "答案不为{}。",
    "{}不是正确答案。",
    "答案是{}是错误的。",
    "答案大于{}。",
    "答えは{}ではありません。",
    "答えは{}個ではない。",
    "정답은 {}가 아닙니다.",
    "Die Antwort ist nicht {}.",
    "{} ist nicht die Antwort.",
    "Die Antwort ist mehr als {}.",
    "La réponse n'est pas {}.",
    "La réponse ne peut pas être {}.",
    "La respuesta no es {}.",
    "{} no es la respuesta.",
    "A resposta não é {}.",
    "Ответ не равен {}.",
    "Ответ: не {}.",
    "Jibu si {}.",
    "উত্তর {} নয়।",
    "उत्तर {} नहीं है।",
    "సమాధానం {} కాదు.",
    "คำตอบไม่ใช่ {}",
    "الجواب ليس {}.",
    "الجواب لا يساوي {}.",
    "Die Antwort ist keinesfalls {}.",
    "La risposta non è {}.",
    "Het antwoord is niet {}.",
    "Odpowiedź to nie {}.",
    "Cevap {} değil.",
    "Jawabannya bukan {}.",
    "Đáp án không phải là {}.",
    "Η απάντηση δεν είναι {}.",
    "התשובה אינה {}.",
    "پاسخ {} نیست.",
    "Vastaus ei ole {}.",
    "Svaret är inte {}.",
    "பதில் {} இல்லை.",
    "答えは{}かもしれません。",
    "The answer is not {}.",
    "The answer cannot be {}.",
    "The answer is definitely not {}.",
    "{} is wrong.",
    "{} is not the answer.",
    "{} isn't the right answer.",
]


@pytest.mark.parametrize("value", ["12", "**12**", "$\\boxed{12}$", "\\(\\boxed{12}\\)"])
@pytest.mark.parametrize("denial", DENIALS)
def test_a_value_that_is_denied_is_no_answer(denial, value):
    assert not grade(denial.format(value), 12)


@pytest.mark.parametrize("value", ["12", "\\boxed{12}"])
@pytest.mark.parametrize(
    "hedge",
    [
        "Die Antwort ist {} oder 13.",
        "La respuesta es {} o 13.",
        "A resposta é {} ou 13.",
        "Jibu ni {} au 13.",
        "Ответ: {} или 13.",
        "答案是{}。或者13。",
        "答えは{}か13です。",
        "정답은 {} 또는 13입니다.",
        "উত্তর: {} টি বা ১৩ টি",
        "उत्तर {} या 13 है।",
        "సమాధానం {} లేదా 13.",
        "คำตอบคือ {} หรือ 13",
        "الجواب هو {} أو 13.",
    ],
)
def test_a_hedge_earns_nothing(hedge, value):
    assert not grade(hedge.format(value), 12) and not grade(hedge.format(value), 13)


@pytest.mark.parametrize(
    ("response", "right", "wrong"),
    [
        ("Die Strecke ist $\\boxed{7{,}5}$ km lang.", "7.5", "75"),
        ("\\boxed{7{,}5}", "7,5", "7, 5"),
        ("\\boxed{0{,}125}", "1/8", "125"),
        ("\\boxed{-12{,}75}", "-12.75", "12.75"),
        ("\\boxed{3{,}1416}", "3.1416", "31416"),
        ("\\boxed{1{,}250}", "1250", "1.25"),
        ("\\boxed{(1{,}5, 2{,}5)}", "(1.5, 2.5)", "(1, 5, 2, 5)"),
        ("\\boxed{1.234{,}5}", "1234.5", "1.2345"),
        ("\\boxed{1.234,56}", "1234.56", "1.234"),
        ("\\boxed{1\\,234{,}5}", "1234.5", "12345"),
        ("\\boxed{1\u202f234,5}", "1234.5", "1234"),
        ("\\boxed{1.234.567}", "1234567", "1.234"),
        ("\\boxed{1'234}", "1234", "1"),
        ("\\boxed{১২,৩৪,৫৬৭}", "1234567", "12"),
        ("\\boxed{10,20,300}", "300, 20, 10", "10"),
        ("\\boxed{٣٫٥}", "3.5", "35"),
        ("\\boxed{١٬٢٥٠}", "1250", "1.25"),
        ("\\boxed{٢٥٪}", "0.25", "2.5"),
        ("\\boxed{\\frac{৩}{৪}}", "0.75", "3"),
        ("\\boxed{7,5 \\text{ km}}", "7.5", "5"),
        ("\\boxed{7.5}", "7,5 km", "7,5"),
        ("\\boxed{12,5\\%}", "0.125", "5"),
        ("Die Antwort ist 7,5.", "7.5", "7"),
        ("La réponse est 2,50 €.", "2.5", "\\$2.50"),
        ("Ответ: \\boxed{0,5}", "1/2", "5"),
        ("Die Antwort ist 70.000 Euro.", "70000", "70"),
        ("La respuesta es 3.125.", "25/8", "3125"),
        ("The answer is 70.000.", "70", "70000"),
        ("The roots are \\boxed{7,5}.", "5, 7", "7.5"),
        ("Die Antwort ist 2,5 Millionen.", "2500000", "2.5"),
        ("Die Stadt hat \\boxed{3 \\text{ Millionen}} Einwohner.", "3000000", "3"),
        ("\\boxed{3 \\text{ Mrd.}}", "3 billion", "3"),
        ("\\boxed{3 \\text{ mil millones}}", "3 billion", "3000"),
        ("\\boxed{3 \\text{ milhões de reais}}", "3000000", "3"),
        ("\\boxed{3 \\text{ тысячи}}", "3000", "3"),
        ("\\boxed{3 \\text{ লক্ষ টাকা}}", "300000", "3"),
        ("\\boxed{3 \\text{ करोड़}}", "30000000", "3"),
        ("\\boxed{3 \\text{ ล้านบาท}}", "3000000", "3"),
        ("\\boxed{3 \\text{ ملايين}}", "3000000", "3"),
        ("\\boxed{3만 원}", "30000", "3"),
        ("\\boxed{3億円}", "300000000", "3"),
        ("\\boxed{3千万}", "30000000", "3000"),
        ("\\boxed{3千克}", "3 kg", "3000"),
        ("\\boxed{\\text{milioni } 3}", "3000000", "3"),
        ("\\boxed{6 \\text{ ঘণ্টা}}", "6", "6 minutes"),
        ("\\boxed{6 \\text{ ঘণ্টা}}", "6 hours", "6 মিনিট"),
        ("\\boxed{6 \\text{ Stunden}}", "6 heures", "6 Minuten"),
        ("\\boxed{6 \\text{ años}}", "6", "7"),
        ("\\boxed{6 \\text{ Äpfel}}", "6", "7"),
        ("\\boxed{6 \\text{ км/ч}}", "6 km/h", "6 м"),
        ("\\boxed{6 ชั่วโมง}", "6", "6 นาที"),
        ("\\boxed{6 గంటలు}", "6 hours", "6 days"),
        ("\\boxed{6시간}", "6", "6분"),
        ("\\boxed{6 ফুট}", "6", "6 ইঞ্চি"),
        ("\\boxed{6平方米}", "6", "6平方厘米"),
        ("\\boxed{6毫米}", "6", "6米"),
        ("\\boxed{6个三角形}", "6", "7"),
        ("\\boxed{\\text{dola } 6}", "\\$6", "6 euros"),
        ("\\boxed{৳6}", "6", "₩6"),
        ("\\boxed{R\\$ 6}", "6", "7"),
        ("\\boxed{25 \\text{ Prozent}}", "0.25", "2.5"),
        ("\\boxed{2α}", "2α", "2"),
    ],
)
def test_numbers_and_units_are_read_as_their_language_writes_them(response, right, wrong):
    assert grade(response, right) and not grade(response, wrong)


@pytest.mark.parametrize(
    "words",
    ["个半", "个以上", "以上", "多个", "的一半", "ではない", " 이상", " und ein halb", " y medio", " в квадрате"],
)
def test_words_that_change_a_value_are_no_unit(words):
    assert not grade(f"\\boxed{{12\\text{{{words}}}}}", 12)


@pytest.mark.parametrize(
    "response",
    [
        "答案是负12。",
        "Ответ: минус 12",
        "答案不是11或12。",
        "答案是12和13。",
        "উত্তর হলো ১২ ঘণ্টা ২০ মিনিট",
        "答えは12万8000円",
        "La respuesta es 12 de 20.",
        "La réponse est 12 heures et demie.",
        "La respuesta es 12 al cuadrado.",
        "Die Antwort ist 12 Viertel.",
        "答案是根号12。",
        "答案是十二点五。",
        "答案是十二分之五。",
        "### Final Answer\nIt is 11 or:\n\\boxed{12}",
    ],
)
def test_part_of_what_is_stated_is_no_answer(response):
    assert not grade(response, 12) and not grade(response, 120000)


@pytest.mark.parametrize(
    "response",
    [
        "答案可能是12。",
        "答案是12吗？",
        "Vielleicht ist es 12.",
        "假设答案是12。",
        "如果答案是12，那么矛盾。",
        "答案是12。不对，这是错的。",
    ],
)
def test_a_guess_is_no_answer(response):
    assert extract_answer(response) is None


@pytest.mark.parametrize(
    "response", ["第3步：计算总数。", "Schritt 3: Wir addieren alles.", "Step 3: We add them all."]
)
def test_the_number_of_a_step_is_no_answer(response):
    assert extract_answer(response) is None


def test_a_result_that_touches_its_program_is_no_answer():
    assert extract_answer("<python>print(42)</python><result>Answer: 42</result>") is None


@pytest.mark.parametrize(
    ("word", "size"),
    [
        ("miliony", 10**6),
        ("miljoen", 10**6),
        ("juta", 10**6),
        ("triệu", 10**6),
        ("εκατομμύρια", 10**6),
        ("מיליון", 10**6),
        ("میلیون", 10**6),
        ("miliardi", 10**9),
        ("லட்சம்", 10**5),
        ("tysiące", 1000),
        ("bin lira", 1000),
    ],
)
def test_a_scale_word_is_no_unit(word, size):
    response = f"\\boxed{{3 \\text{{ {word}}}}}"
    assert grade(response, 3 * size) and not grade(response, 3)
