import random
import re
from statistics import mean, pstdev

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl import config, split_steps
from mshep_rl.errors import ConfigError, DataError, UserCodeError
from mshep_rl.tasks import Task
from tests import user_code
from tests.helpers import mshep

RULES = ["line", "paragraph", "marker", r"\n", r"^", r"Step \d:", r"\s+"]


@pytest.mark.parametrize(
    ("rule", "steps"),
    [
        ("line", ["a\n", "b\n", "c"]),
        ("line", ["\n\na \n \n", "  b\n\n"]),
        ("line", ["a\r\n", "b\r\n"]),
        ("paragraph", ["a\nb\n\n", "c\r\n\r\n", "d"]),
        ("marker", ["So:\nStep 1: a\nb\n", "**Step 2:** c"]),
        ("marker", ["no marker\nat all"]),
        ("marker", ["Step 1: We need:\n", "Step 2: b"]),
        ("marker", ["```\nStep 1: quoted\n```\nStep 1: a\n", "Step 2: b"]),
        ("line", []),
        # Lead-ins.
        ("line", ["We get:\nx = 1\n", "Done:"]),
        ("paragraph", ["**First:** \r\n\r\n所以：\n\nx\n\n", "y"]),
        ("line", ["The ratio is 1:2\n", "y"]),
        # Blocks.
        ("line", ["a\n", "\\[\nx\n\ny\n\\]\n", "b"]),
        ("line", ["So:\n$$\nx\n$$\n", "$$y$$\n", "b \\( x\n+ y \\).\n", "c"]),
        ("line", ["\\[ a \\\\[2pt]\nb \\]\n", "c \\\\[2pt]\n", "d \\]"]),
        ("line", ["\\begin{a*}\n\\begin{a*}\nx\n\\end{a*}\ny\n\\end{a*}\n", "b"]),
        ("paragraph", ["```python\nx = 1\n\ny = '\\['\n```\n\n", "b \\]\n\n", "~~~\n\nz\n~~~"]),
        ("line", ["````\n```\nx\n```\n````\n", "```inline``` a\n", "b\n", "```c```"]),
        ("line", ["It costs $5\n", "or $6, or \\$$7\n", "or \\$$8"]),
        # An opener that is never closed swallows nothing, and later blocks stay whole.
        ("line", ["\\[ a\n", "b\n", "\\[\nc\n\\]\n", "d"]),
        ("line", ["\\begin{x}\nb\n", "\\begin{x}\nc\n\\end{x}"]),
        ("line", ["$$ a\n", "Then we find\n", "$$\nc\n$$\n", "d"]),
        ("line", ["$$\na\n\nb\n$$\n", "Then we find\n", "$$\nc\n", "d"]),
        ("line", ["```python\na\n", "```python\nb\n```\n", "```\nc\n", "d"]),
        # Patterns.
        (r"\n---\n|(?<=\.) ", ["One. ", "Two\n", "---\nThree:\n---\n$$a. b$$"]),
        (r"^\d+\)", ["Intro\n", "1) a 2) b\n\n", "2) c"]),
        (r"\n\n", ["a\n\n\n", "  b\n\n"]),
        (re.compile("next", re.IGNORECASE), ["a ", "NEXT b"]),
    ],
)
def test_each_rule_cuts_where_it_should(rule, steps):
    assert split_steps("".join(steps), rule) == steps


def test_given_steps_are_never_cut_again():
    steps = ["We get:", "a\n\nb", "\\[ c"]
    assert split_steps(steps, "line") == steps
    assert split_steps(["a", " ", "b"]) == ["a ", "b"]
    assert split_steps("We get: a\n\nb\n\n \\[ c\n", rule=steps) == ["We get: ", "a\n\nb\n\n", " \\[ c\n"]
    for text in ("We get: x", "We get: a\n\nb \\[ c and more"):
        with pytest.raises(DataError, match="given step"):
            split_steps(text, rule=steps)


PIECES = ["a", "é", " ", "\n", "\r\n", "\u2028", "\x1c", ":", "Step 1:", "\\[", "\\]", "\\", "$$", "```", "\\begin{a}"]


@given(st.lists(st.sampled_from([*PIECES, "\\end{a}"]), max_size=30).map("".join))
def test_pieces_join_back_and_none_is_blank(text):
    for rule in RULES:
        steps = split_steps(text, rule)
        assert "".join(steps) == (text if text.strip() else "")
        assert all(step.strip() for step in steps)
        assert rule == "marker" or not any(step.rstrip().endswith(":") for step in steps[:-1])
        assert [step.strip() for step in split_steps(text, rule=steps)] == [step.strip() for step in steps]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "We find:\n", "**So:**\n\n"]),
            st.sampled_from(["x = 1", "\\[{}\\]", "$${}$$", "\\begin{{a}}{}\\end{{a}}", "```\n{}\n```"]),
            st.lists(st.sampled_from(["x", "\n", "\n\n", "\\\\[1em]", "\nStep 2: y"]), max_size=4).map("".join),
        ),
        max_size=5,
    )
)
def test_a_response_built_of_blocks_is_cut_between_them_and_nowhere_else(parts):
    steps = [lead_in + block.format("x" + inside) + "\n\n" for lead_in, block, inside in parts]
    assert split_steps("".join(steps), "line") == split_steps("".join(steps), "paragraph") == steps
    numbered = [f"Step {k}: z\n{step}" for k, step in enumerate(steps)]
    assert split_steps("".join(numbered), "marker") == numbered


@pytest.mark.parametrize(
    "marker",
    [
        *("Step {}.", "### Step {}", "**Step {}**", "## Step {} Add", "step {})", "Step {} -", "### ✅ Step {}: Add"),
        *(
            "步骤{}：",
            "步驟 {}、",
            "第{}步，",
            "第三步：",
            "**步骤一**",
            "【步骤{}】",
            "ステップ２．",
            "{}단계:",
            "단계 {}:",
        ),
        *("Шаг {}.", "Schritt {}:", "{}. Schritt:", "Étape {} :", "Paso {}:", "Passo {} –", "{}. Adım:", "Bước {}:"),
        *(
            "ধাপ ১:",
            "चरण २:",
            "الخطوة ٣:",
            "ขั้นตอนที่ {}:",
            "Hatua ya {}:",
            "Step IV:",
            "<b>Step {}</b>",
            "\\textbf{{Step {}}}",
        ),
    ],
)
def test_a_marker_may_be_spelled_in_many_ways(marker):
    steps = [f"{marker.format(k)} \nStep {k} gave 2.\nStep 1.5 too.\n第{k}步得到2。\nDay {k}: 5\n" for k in (1, 2, 3)]
    assert split_steps("".join(steps), "marker") == steps


def test_a_users_step_rule_gives_pieces_that_join_back():
    assert Task(step_rule=user_code.by_sentence).split("One. Two.\nStill two. ") == ["One. ", "Two.\nStill two. "]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("tests.user_code:crash", "oops"), ("builtins:len", "must return a list"), ("builtins:sorted", "come next")],
)
def test_a_users_step_rule_that_fails_is_named_with_the_response(name, cause):
    with pytest.raises(UserCodeError, match=f"{name} failed on the response 'ba'.*{cause}"):
        split_steps("ba", name)


def trace(seed, paragraphs):
    rng = random.Random(seed)
    openings = [rng.choice(["Wait, ", "So ", "Then ", "Thus "]) for _ in range(paragraphs)]
    thinking = "".join(f"{opening}{'x ' * rng.randrange(3, 60)}.\n\n" for opening in openings)
    return f"<think>\n\n{thinking}</think>\n\n### Answer\n\nIt is 4.\n\n---\n\n\\boxed{{4}}\n\n---"


@pytest.mark.parametrize("paragraphs", [1, 20, 30, 200, 5000])
def test_reasoning_gives_few_steps_and_cuts_at_the_end_of_the_thinking(paragraphs):
    text = trace(paragraphs, paragraphs)
    steps = split_steps(text, "reasoning")
    assert "".join(steps) == text and min(paragraphs, 20) <= len(steps) <= 24
    (last,) = [k for k, step in enumerate(steps) if step.endswith("</think>\n\n")]
    assert steps[last + 1].startswith("### Answer\n\nIt is 4.") and all("x" in step or "4" in step for step in steps)
    if paragraphs >= 200:
        sizes = list(map(len, steps[: last + 1]))
        assert pstdev(sizes) < 0.25 * mean(sizes)
        assert mean(step.startswith("Wait") for step in steps[1:last]) > 0.6


def test_markup_joins_its_step_and_the_thinking_may_end_in_mid_line():
    text = "### Step 1: Add\n\n3+4=7\n\n---\n\n**Step 2**\n\n2*7=14</think>So.\n\n#### 14"
    assert split_steps(text, "reasoning") == [
        *("### Step 1: Add\n\n3+4=7\n\n---\n\n", "**Step 2**\n\n2*7=14</think>", "So.\n\n", "#### 14")
    ]
    assert len(split_steps(text, "paragraph")) == 3
    for steps in (["a\n\n**Case 1 (x>0)**\n</think>\n\n", "b"], ["**1. Add 3**\n\na\n</think>\n\n", "### Answer: 5"]):
        assert split_steps("".join(steps), "reasoning") == steps
    assert split_steps("<think>\n\n</think>\n\nIt is 4.", "reasoning") == ["<think>\n\n</think>\n\nIt is 4."]


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


@pytest.mark.parametrize("base", ["line", "paragraph", "reasoning", r"(?<=\.)\s", f"{__name__}:halves"])
def test_any_rule_takes_limits(base):
    text = trace(0, 80)
    assert len(split_steps(text, f"{base} max_steps=5")) == min(5, len(split_steps(text, base)))
    steps = split_steps(text, Task(step_rule=f"{base} min_length=300 max_steps=9").step_rule)
    assert "".join(steps) == text and all(len(step) >= 300 or "</think>" in step for step in steps[:-1])


def test_a_minimum_length_never_moves_an_earlier_cut():
    rule = "paragraph min_length=200"
    steps = split_steps(trace(1, 40), rule)
    assert all(split_steps("".join(steps[:count]), rule) == steps[:count] for count in range(len(steps)))


@pytest.mark.parametrize(
    ("rule", "message"),
    [("lines", "unknown step rule 'lines'"), ("", "unknown"), ("(", "not a regular"), ("x*", "every")],
)
def test_a_wrong_rule_is_named(rule, message):
    with pytest.raises(ConfigError, match=message):
        split_steps("a", rule)
    with pytest.raises(ConfigError, match=f"step_rule: .*{message}"):
        config.validate(Task, {"step_rule": rule}, "task")


@pytest.mark.parametrize("rule", ["line max_steps=0", "line min_length=x", "line min_len=3", "lines max_steps=3"])
def test_a_bad_limit_is_refused(rule):
    with pytest.raises(ConfigError, match="step rule"):
        split_steps("a", rule)


@pytest.mark.parametrize("rule", ["reasoning", "line max_steps=9"])
def test_work_that_goes_step_by_step_refuses_a_rule_that_looks_ahead(rule, tmp_path):
    with pytest.raises(ConfigError, match=f"`{rule}` depend on the text that follows"):
        gymnasium.make("mshep_rl:MathSteps-v0", task={"step_rule": rule})
    (tmp_path / "task.yaml").write_text(f"step_rule: {rule}")
    assert f"`{rule}` depend on" in mshep(f"search m p lab:test --task {tmp_path}/task.yaml").stderr


def test_text_like_a_function_that_names_no_module_is_a_pattern():
    assert split_steps("a Step:one b", "Step:one") == ["a ", "Step:one b"]
