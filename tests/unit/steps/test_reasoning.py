"""Reasoning models: their answers, their steps, and traces that are too long for a PRM."""

import json
import random
from statistics import mean, pstdev

import gymnasium
import pytest
from fastapi.testclient import TestClient

from mshep_rl import grade, split_steps
from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.errors import ConfigError, RewardError
from mshep_rl.grading import extract_answer
from mshep_rl.ppo.alarms import grading_warning
from mshep_rl.records import Problem
from mshep_rl.scoring.card import Description, load_card
from mshep_rl.scoring.client import RewardClient
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.scorer import LoadedScorer, TooLong
from mshep_rl.scoring.server import create_app
from mshep_rl.scoring.windows import InWindows, WindowScores
from mshep_rl.tasks import Task
from tests.helpers import mshep

ANSWERS = [
    ("<think>I get \\boxed{17}.</think>\n\nThere are **18** tiles.", "any", "18 tiles"),
    ("I get \\boxed{17}\n</think>\n\nThe count is \\boxed{18}.", "boxed", "18"),
    ("<think>\\boxed{17}\n\nQuestion: how many?\n\nOh.</think>\\boxed{18}", "boxed", "18"),
    ("<think>It is \\boxed{18}.</think>", "any", None),
    ("<think>It is \\boxed{18}.</think>It is 18.", "boxed", None),
    ("<think>Maybe \\boxed{18}. Let me check", "boxed", None),
    ("<think>a</think>\\boxed{18}<think>Or is it", "any", None),
    ("<think>a</think>\\boxed{17}<think>No.</think>\\boxed{18}", "any", "18"),
    ("a</think>\\boxed{18}<|im_end|>Next. <think>b</think>\\boxed{3}", "any", "18"),
    ("<think>so the answer is 17.</think>\n<answer>\n18\n</answer>", "any", "18"),
    ("</think><answer>\n18 rows hold 6 tiles each.\nIn all there are 108 tiles.\n</answer>", "any", "108 tiles"),
    ("</think>First \\boxed{17}. <answer>18", "marked", "18"),
    ("</think><answer>\\boxed{\\frac{1}{2}}</answer>", "boxed", "\\frac{1}{2}"),
    ("</think><answer>18</answer>", "boxed", None),
    ("</think><answer>Evelyn</answer>", "answer_is", "Evelyn"),
    ("</think><answer>12 or 13</answer>", "any", "12, 13"),
    ("</think><answer>12</answer><answer>13</answer>", "any", "12, 13"),
    ("</think>It goes in <answer></answer> tags: \\boxed{18}", "any", "18"),
    *(
        (f"<answer>{inner}</answer>", "any", "18")
        for inner in ("\n18\nThat is as each row has 6.\n", "18. Each row has 6.")
    ),
    ("<answer>\nB\nIt has 3 sides.\n</answer>", "any", "B"),
    ("<answer>C. 12</answer>", "any", "C. 12"),
    ("<answer>3*6 = 18\n18+2 = 20</answer>", "any", "18+2 = 20"),
    ("<answer>It is 17.\nIt is 18.</answer>", "any", "17, 18"),
    ("<answer>I think it might be 18</answer>", "any", None),
    ("<Answer>18</Answer>\nWait, that's wrong.", "any", None),
    ("<answer>17</answer>\nWait, that's wrong. <answer>18</answer>", "any", "18"),
    ("\\boxed{17}<answer>18</answer>", "boxed", None),
    ("\\boxed{18}\nQuestion: What is 2+2? <answer>4</answer>", "any", "18"),
    ("a</think>\\boxed{18}\n\nUser: What is 2+2?\nAssistant: <think>2+2</think> \\boxed{4}", "any", "18"),
    ("a</think><answer>18</answer>\nUser: What is 2+2?\nAssistant: <think>2+2", "any", "18"),
    ("a</think>\n**Problem:** How many?\nThe answer is 18<｜end▁of▁sentence｜>", "any", "18"),
]


@pytest.mark.parametrize(("response", "form", "answer"), ANSWERS)
def test_only_what_follows_the_thinking_is_an_answer(response, form, answer):
    assert extract_answer(response, form) == answer


@pytest.mark.parametrize("checker", [None, "tests.user_code:same_words"])
def test_thinking_that_the_prompt_opened_must_close(checker, smollm2_tokenizer, monkeypatch):
    monkeypatch.setattr(smollm2_tokenizer, "chat_template", "{{ messages[0].content }}<think>\n")
    by_template = Task(chat=True, checker=checker).for_tokenizer(smollm2_tokenizer)
    for task in (by_template, Task(prompt="{problem}\n<think>", checker=checker), Task(thinking=True, checker=checker)):
        assert task.check(Problem(id="1", problem="p", answer="18"), "The answer is 18").reason == "no_answer"
        assert task.final_answer("Hmm.</think>\nThe answer is 18", cut_off=False) == "18"
    assert not Task().for_prompt("Why?<think>\n\n</think>\n\n").thinking


@pytest.mark.parametrize(
    ("answer", "gold", "equal"),
    [
        *(
            (answer, "B", True)
            for answer in ("B. 9", "B) 9", "\\text{B. } 9", "B. Paris", "B. x+1", "B.-9", "\\text{B}. 9")
        ),
        *((answer, "C. 9", False) for answer in ("B. 9", "(B) 9")),
        *((answer, "B", False) for answer in ("B. 9 C. 10", "B. or C", "C. 9", "B:C", "B. 9 \\quad C \\ 10")),
        ("B. 9", "9", True),
        *(
            (answer, "12", True)
            for answer in ("12\\text{本}", "12 个", "12平方厘米", "12千米/时", "12种可能", "12\\text{（本）}")
        ),
        *((answer, "12", False) for answer in ("12万", "12多", "12或13", "12的平方", "12以上", "12元五角", "12成")),
        ("1.2万", "12000", True),
        ("12米", "12厘米", False),
        ("12厘米", "12 cm", True),
        ("(0, 25) \\setminus \\{4\\}", "(0,4) \\cup (4,25)", True),
        ("\\mathbb{R} - \\{2, 1\\}", "(-\\infty,1) \\cup (1,2) \\cup (2,\\infty)", True),
        ("[0, 5] \\backslash \\{0\\}", "(0,5]", True),
        ("(0, 25) \\setminus \\{4\\}", "(0,25)", False),
        *(("\\$50", gold, False) for gold in ("50 cents", "50¢", "€50", "50\\%")),
        *(("\\$50", gold, True) for gold in ("50", "50 dollars", "$50", "$50$")),
        ("$50$", "50 cents", True),
        *(("50°F", gold, False) for gold in ("50°C", "50^\\circ \\text{C}", "50 degrees Celsius")),
        *(("50°F", gold, True) for gold in ("50", "50^\\circ", "50 degrees Fahrenheit")),
    ],
)
def test_options_units_and_sets(answer, gold, equal):
    assert grade(f"\\boxed{{{answer}}}", gold) == equal


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        *((text, "12") for text in ("结果是 \\boxed{12} 或 13", "$\\boxed{12}$，或者是 13。", "13 或 \\boxed{12}")),
        *((text, "12") for text in ("\\boxed{12} 个，也可能是 13 个", "\\boxed{12} oder 13")),
        *(
            (text, "12")
            for text in ("是13个或\\boxed{12}个", "\\boxed{12}，或者答案是13", "\\boxed{12}、13", "不是\\boxed{12}")
        ),
        *((text, "50°C") for text in ("It is \\boxed{50}°F.", "\\boxed{50\\text{°F}}")),
        ("It is $\\boxed{50}$ cents.", "\\$50"),
        ("It is \\$\\boxed{50}.", "50 cents"),
        ("The answer is $50.", "50 cents"),
        ("The answer is 50 degrees Fahrenheit.", "50°C"),
    ],
)
def test_a_hedge_or_another_unit_in_prose_is_wrong(response, gold):
    assert not grade(response, gold)


def trace(seed, paragraphs):
    rng = random.Random(seed)
    openings = [rng.choice(["Wait, ", "So ", "Then ", "Thus "]) for _ in range(paragraphs)]
    thinking = "".join(f"{opening}{'x ' * rng.randrange(3, 60)}.\n\n" for opening in openings)
    return f"<think>\n\n{thinking}</think>\n\n### Answer\n\nIt is 4.\n\n---\n\n\\boxed{{4}}\n\n---"


@pytest.mark.parametrize("paragraphs", [1, 20, 30, 200, 5000])
def test_reasoning_gives_few_steps_and_cuts_at_the_end_of_the_thinking(paragraphs):
    steps = split_steps(text := trace(paragraphs, paragraphs), "reasoning")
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
    assert len(split_steps(text, "paragraph")) == 6
    for steps in (["a\n\n**Case 1 (x>0)**\n</think>\n\n", "b"], ["**1. Add 3**\n\na\n</think>\n\n", "### Answer: 5"]):
        assert split_steps("".join(steps), "reasoning") == steps
    assert split_steps("<think>\n\n</think>\n\nIt is 4.", "reasoning") == ["<think>\n\n</think>\n\nIt is 4."]


@pytest.mark.parametrize("base", ["line", "paragraph", "reasoning", r"(?<=\.)\s", f"{__name__}:halves"])
def test_any_rule_takes_limits(base):
    text = trace(0, 80)
    assert len(split_steps(text, f"{base} max_steps=5")) == min(5, len(split_steps(text, base)))
    steps = split_steps(text, Task(step_rule=f"{base} min_length=300 max_steps=9").step_rule)
    assert "".join(steps) == text and all(len(step) >= 300 or "</think>" in step for step in steps[:-1])


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def test_a_minimum_length_never_moves_an_earlier_cut():
    steps = split_steps(trace(1, 40), rule := "paragraph min_length=200")
    assert all(split_steps("".join(steps[:count]), rule) == steps[:count] for count in range(len(steps)))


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


def test_a_released_prm_takes_limits_and_one_of_ours_only_its_own_rule():
    load_card("qwen2.5-math-prm-7b").check("it", "prm", "reasoning min_length=9")
    with pytest.raises(ConfigError, match="was trained on the step rule line"):
        Description(kind="prm", step_rule="line").check("it", "prm", "line max_steps=9")


@pytest.mark.parametrize(
    "marker", ["Step {}.", "### Step {}", "**Step {}**", "## Step {} Add", "step {})", "Step {} -"]
)
def test_the_spellings_of_a_marker(marker):
    steps = [f"{marker.format(k)} \nStep {k} gave 2.\nStep 1.5 too.\n" for k in (1, 2, 3)]
    assert split_steps("".join(steps), "marker") == steps


def test_responses_that_come_out_as_one_step_are_warned_of(lab_model, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "Why?", "answer": 1, "response": "a\nb"}])
    for rule in ("marker", "line"):
        said = mshep(f"convert {tmp_path}/in.jsonl {tmp_path}/out.jsonl --step-rule {rule}").stderr
        assert ("1 of 1 responses come out as one step" in said) == (rule == "marker")
    (tmp_path / "task.yaml").write_text("step_rule: marker")
    line = f"sample {lab_model} lab:test problems=2 n=2 max_new_tokens=9 --task {tmp_path}/task.yaml"
    assert "4 of 4 responses come out as one step" in mshep(f"{line} --out {tmp_path}/drawn.jsonl").stderr
    row = {"mshep/other_form": 0, "mshep/accuracy": 1, "mshep/one_step": 0.75}
    assert grading_warning(row) is None and "75%" in grading_warning(row | {"mshep/step_score": 1})


class Short(LoadedScorer):
    """It reads 10 characters. A step's score is the number of characters that it has read up to there."""

    def __init__(self, kind):
        self.card = Description(kind=kind)

    def score(self, items):
        if any(len(problem + "".join(steps)) > 10 for problem, steps in items):
            raise TooLong("too long")
        rows = [[len("".join(steps[: k + 1])) for k in range(len(steps))] for _, steps in items]
        return rows if self.card.kind == "prm" else [row[-1:] for row in rows]


def test_windows_overlap_and_leave_what_fits_alone(caplog):
    scorer = InWindows(Short("prm"))
    rows = scorer.score([("pp", ["aa"] * 4), ("pp", ["aa"] * 7), ("pp", ["a", "b" * 30, "c"])])
    assert rows == [[2, 4, 6, 8], [2, 4, 6, 8, 6, 8, 6], [1, 7, 1]]
    assert [isinstance(row, WindowScores) for row in rows] == [False, True, True]
    scorer.close()
    assert "2 of 3 solutions passed the PRM's context" in caplog.text
    assert InWindows(Short("orm")).score([("pp", ["aaaaa", "bbbb", "ccc"])]) == [[7]]
    with pytest.raises(TooLong):
        scorer.score([("p" * 11, ["a", "b"])])


def test_a_long_trace_is_an_error_unless_the_task_asks_for_windows(untrained_reward_models, tmp_path):
    prm, item = untrained_reward_models["prm"], ("Start 1", [f"#{k % 9} 7 +2 = 9\n" for k in range(90)])
    write_jsonl(tmp_path / "in.jsonl", [{"problem": item[0], "steps": item[1]}])
    (tmp_path / "task.yaml").write_text("past_context: window")
    line = f"score {prm} {tmp_path}/in.jsonl --out {tmp_path}/out.jsonl"
    assert "past_context: window" in mshep(line).stderr
    assert "1 of 1 solutions passed" in mshep(f"{line} --task {tmp_path}/task.yaml").stderr
    scores, model = read_solutions(tmp_path / "out.jsonl")[0].step_scores, load_scorer(prm)
    assert len(scores) == 90 and scores[:5] == pytest.approx(model.score([(item[0], item[1][:5])])[0], abs=1e-5)

    client = RewardClient("http://testserver", "prm")
    client._http = TestClient(create_app([model]))
    with pytest.raises(RewardError, match="past the reward model's limit"):
        client.score([item])
    assert InWindows(client).score([item])[0] == pytest.approx(scores, abs=1e-5)


def test_the_bound_holds_for_each_strategy_and_short_completions_are_warned_of(lab_model, tmp_path):
    right, wrong = ["#1 1\n", "#2 2\n", "#### 7"], ["#1 1\n", "#2 3\n", "#3 4\n", "#### 8"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "Start 1", "answer": 7, "steps": own} for own in (right, wrong)])
    (tmp_path / "task.yaml").write_text("answer_form: hashes")
    line = f"label {lab_model} {tmp_path}/in.jsonl n=3 --task {tmp_path}/task.yaml --json"
    bound = mshep(f"{line} max_new_tokens=3 --bound")
    costs = json.loads(bound.stdout)
    assert {name: cost["completions"] for name, cost in costs.items()} == {"paper": 15, "exact": 15, "fast": 6}
    assert "goes on for more than max_new_tokens=3" in bound.stderr
    assert "goes on for more" not in mshep(f"{line} max_new_tokens=40 --bound").stderr
    for name, cost in costs.items():
        done = mshep(f"{line} max_new_tokens=3 strategy={name} --out {tmp_path}/{name}.jsonl")
        ledger = json.loads(done.stdout)
        assert 0 < ledger["completions"] <= cost["completions"] and "goes on for more" in done.stderr
        assert ledger["generated_tokens"] <= cost["generated_tokens"]
