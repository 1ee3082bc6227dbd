import pytest
from hypothesis import given
from hypothesis import strategies as st

from mshep_rl import split_steps
from mshep_rl.errors import ConfigError


@pytest.mark.parametrize(
    ("text", "rule", "steps"),
    [
        ("a\nb\nc", "line", ["a\n", "b\n", "c"]),
        ("\n\na \n \n  b\n\n", "line", ["\n\na \n \n", "  b\n\n"]),
        ("a\r\nb\r\n", "line", ["a\r\n", "b\r\n"]),
        ("a\nb\n\nc\r\n\r\nd", "paragraph", ["a\nb\n\n", "c\r\n\r\n", "d"]),
        ("So:\nStep 1: a\nb\n**Step 2:** c", "marker", ["So:\nStep 1: a\nb\n", "**Step 2:** c"]),
        ("no marker\nat all", "marker", ["no marker\nat all"]),
        ("", "line", []),
        (" \n\n", "paragraph", []),
    ],
)
def test_rules(text, rule, steps):
    assert split_steps(text, rule) == steps


@given(
    st.lists(st.sampled_from(["a", "é", " ", "\n", "\r\n", "\u2028", "Step 1:"])).map("".join),
    st.sampled_from(["line", "paragraph", "marker"]),
)
def test_pieces_join_back_and_none_is_blank(text, rule):
    steps = split_steps(text, rule)
    assert "".join(steps) == (text if text.strip() else "")
    assert all(step.strip() for step in steps)


def test_an_unknown_rule_is_named():
    with pytest.raises(ConfigError, match="'lines'"):
        split_steps("a", "lines")
