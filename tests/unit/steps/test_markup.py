"""Bare markup is no step, and a title that says something is one."""

import random

import gymnasium
import pytest

from mshep_rl import locate_steps, split_steps

CLOSERS = [
    *("---", "***", "___", "* * *", "=====", "———", "━━━━", "|---|:-:|", "+---+---+", "...", ">", "-", "✅", "\\]"),
    *("</div>", "</details>", "</answer>", "</think>", "[/THINK]", "\\end{document}", "\u200b"),
]
OPENERS = [
    *("# Solution", "### **Step 2: Find the cost**", "#### 2.3 Costs", "### ✅ Final Answer", "## Cost of 3 shirts"),
    *(
        "**Solution**",
        "**Solution.**",
        "__Check__",
        "**Find x_1**",
        "***Check***",
        "*Check*",
        "1. **Find the total.**",
        "- **Costs**",
        "**Case B: Odd**",
    ),
    *(
        "### 解答",
        "**ステップ2：3か月後の返済額**",
        "### ধাপ ১: মোট খরচ",
        "**Решение**",
        "【解析】",
        "Step 3",
        "步骤2",
        "(2)",
    ),
    *("<h2>Solution</h2>", "<summary>Details</summary>", "<b>Check</b>", "<div class='a'>", "<br>", "<hr/>", "&nbsp;"),
    *(
        "<!-- next -->",
        "\\section*{Solution}",
        "\\textbf{Check}",
        "\\newpage",
        "\\begin{center}",
        "<think>",
        "<answer>",
    ),
    *("Solution\n========", "| Item | Cost |\n|---|---|", "Item | Cost\n--- | ---"),
]
UNCLOSED = ["$$", "\\[", "```", "```python", "~~~"]
STATEMENTS = [
    *("### 3 + 4 = 7", "### Answer: 5", "**Answer: B**", "#### 14", "#### 18.", "#### yes", "**\\boxed{7}**", "**42**"),
    *(
        "**$85.75**",
        "**18 dollars**",
        "**\\frac{1}{2}**",
        "### ✅ উত্তর: ৯০",
        "**答案是5**",
        "**The total is 18**",
        "B",
        "7",
    ),
    *("**So the triangle is isosceles.**", "**Step 1: Add 3 and 4 to get 7**", "| Tea | 3 |", "<answer>7</answer>"),
    *("<p>So x is odd</p>", "**Tea** costs 3, and so does **cake**", "#1 1 +2", "a < b and c > d", "* 3 * 4"),
    "## Step 1: To convert the point to polar coordinates, we need its distance from the origin, and then the angle "
    "that it makes with the axis",
]
RULES = ["line", "paragraph", "reasoning"]


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_or_a_closing_tag_joins_the_step_before(rule):
    for markup in CLOSERS:
        steps = [f"So x is 1.\n\n{markup}\n\n", f"So y is 2.\n\n{markup}"]
        assert split_steps("".join(steps), rule) == steps or markup in ("</think>", "[/THINK]"), markup
        assert split_steps(f"{markup}\n\nSo x is 1.", rule) == [f"{markup}\n\nSo x is 1."]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_title_or_an_opening_tag_joins_the_step_after_or_else_the_last(rule, newline):
    for markup in OPENERS + UNCLOSED:
        for steps in (["So x is 1.\n\n", f"{markup}\n\nSo y is 2."], [f"So x is 1.\n\n{markup}\n"]):
            steps = [step.replace("\n", newline) for step in steps]
            assert split_steps("".join(steps), rule) == steps


@pytest.mark.parametrize("rule", RULES)
def test_a_line_that_holds_reasoning_or_the_answer_is_a_step_however_it_is_set(rule):
    for statement in STATEMENTS:
        steps = ["So x is 1.\n\n", f"{statement}\n\n", statement]
        assert split_steps("".join(steps), rule) == steps


def test_a_table_is_cut_into_its_rows():
    steps = ["List the costs.\n", "| Item | Cost |\n|---|---|\n| Tea | 3 |\n", "| Cake | 4 |\n", "The answer is 7."]
    assert split_steps("".join(steps), "line") == steps


def test_a_marker_with_nothing_under_it_is_no_step():
    steps = ["Step 1: a\n---\n", "### Step 2: Add\nStep 3: b\nStep 4:"]
    assert split_steps("".join(steps), "marker") == steps


def test_a_lead_in_reaches_past_a_title():
    assert len(split_steps("We go on:\n\n### Costs\n\nTea is 3.", "paragraph")) == 1


def test_markup_after_the_thinking_is_no_step():
    assert split_steps("a\n\nb</think>\n\n### Solution", "reasoning") == ["a\n\n", "b</think>\n\n### Solution"]


@pytest.mark.parametrize(
    "block",
    [
        *(f"<{name}>{{}}</{name}>" for name in ("code", "python", "tool_call", "tool_response", "output", "table")),
        *('<code lang="python">{}</code>', "<function=run>{}</function>", "[asy]{}[/asy]", "[PYTHON]{}[/PYTHON]"),
    ],
)
@pytest.mark.parametrize("rule", RULES)
def test_no_cut_falls_between_a_tools_tags(block, rule):
    steps = ["I will count.\n\n", block.format("\nfound = [7]\n\nprint(len(found))\n") + "\n\n", "So there are 8."]
    assert split_steps("".join(steps), rule) == steps


def test_an_unclosed_tag_and_the_tags_around_reasoning_are_no_block():
    assert len(split_steps("<code>a\nb\n<solution>c\nd</solution>")) == 4


def responses(count):
    """Yields seeded mixes of markup and statements, each as its lines."""
    rng = random.Random(0)
    for _ in range(count):
        kinds = rng.choices([CLOSERS, OPENERS, STATEMENTS, ["So:", "Step 1: a", "步骤2：b", "$$\nx\n$$"]], k=10)
        yield [rng.choice(kind) + rng.choice(["\n", "\n\n"]) for kind in kinds]


@pytest.mark.parametrize("rule", ["line", "paragraph", "marker", "paragraph min_length=30"])
def test_steps_join_back_none_is_bare_and_a_prefix_at_a_steps_end_splits_the_same(rule):
    bare = {line for markup in CLOSERS + OPENERS for line in markup.split("\n")} | {""}
    for lines in responses(200):
        steps = split_steps("".join(lines), rule)
        assert "".join(steps) == "".join(lines)
        assert len(steps) == 1 or not any(set(step.split("\n")) <= bare for step in steps)
        assert all(split_steps("".join(steps[:count]), rule) == steps[:count] for count in range(len(steps)))


def test_gymnasium_and_the_token_ends_have_the_same_steps(smollm2_tokenizer):
    env = gymnasium.make("mshep_rl:MathSteps-v0", task={"step_rule": "line", "answer_form": "hashes"})
    for lines in responses(15):
        actions = [line for line in lines if "####" not in line and "answer>" not in line]
        env.reset(options={"problem": "How many?", "answer": 1})
        for action in actions:
            *_, info = env.step(action)
        ids = smollm2_tokenizer.encode("".join(actions))
        located = locate_steps(smollm2_tokenizer, ids, "line")
        assert located.steps == info["steps"]
        for count, end in enumerate(located.ends, 1):
            assert smollm2_tokenizer.decode(ids[: end + 1]).startswith("".join(located.steps[:count]))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("title", ["### Case 1: $x = 0$", "**Step 2: Solve $2x + 3 = 7$**", "### 解"])
@pytest.mark.parametrize("body", ["Then y is 2.", "$$\ny = 2\n$$", "- Then y is 2."])
def test_a_title_with_an_equation_joins_the_text_under_it(rule, title, body):
    steps = ["So x is 0 or 2.\n\n", f"{title}\n\n{body}"]
    assert split_steps("".join(steps), rule) == steps
