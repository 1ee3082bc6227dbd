import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl import config, split_steps
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.tasks import Task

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
        ("line", ["\\begin{x}\n", "b\n", "\\begin{x}\nc\n\\end{x}"]),
        ("line", ["$$ a\n", "Then we find\n", "$$\nc\n$$\n", "d"]),
        ("line", ["$$\na\n\nb\n$$\n", "Then we find\n", "$$\n", "c"]),
        ("line", ["```python\n", "a\n", "```python\nb\n```\n", "```\n", "c"]),
        # Patterns.
        (r"\n---\n|(?<=\.) ", ["One. ", "Two\n", "---\nThree:\n---\n$$a. b$$"]),
        (r"^\d+\)", ["Intro\n", "1) a 2) b\n\n", "2) c"]),
        (r"\n\n", ["a\n\n\n", "  b\n\n"]),
        (re.compile("next", re.IGNORECASE), ["a ", "NEXT b"]),
    ],
)
def test_rules(rule, steps):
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
    steps = [lead_in + block.format(inside) + "\n\n" for lead_in, block, inside in parts]
    assert split_steps("".join(steps), "line") == split_steps("".join(steps), "paragraph") == steps
    numbered = [f"Step {k}: z\n{step}" for k, step in enumerate(steps)]
    assert split_steps("".join(numbered), "marker") == numbered


@pytest.mark.parametrize(
    ("rule", "message"),
    [("lines", "unknown step rule 'lines'"), ("", "unknown"), ("(", "not a regular"), ("x*", "every")],
)
def test_a_wrong_rule_is_named(rule, message):
    with pytest.raises(ConfigError, match=message):
        split_steps("a", rule)
    with pytest.raises(ConfigError, match=f"step_rule: .*{message}"):
        config.validate(Task, {"step_rule": rule}, "task")
