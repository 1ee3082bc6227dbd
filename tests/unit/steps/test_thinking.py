"""Think tags of every family, in text and as special tokens."""

import runpy

import gymnasium
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from mshep_rl import config, grade, load_task, locate_steps
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Request
from mshep_rl.generation.interface import request_ids
from mshep_rl.generation.local import Stops
from mshep_rl.records import Problem
from mshep_rl.steps.thinking import KNOWN_TAGS
from mshep_rl.tasks import Task

OWN = ("<|ponder|>", "<|speak|>")
PROBLEM = Problem(id="a", problem="How many days?", answer="21")


def tokenizer_with(*special):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: k for k, letter in enumerate(letters)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", bos_token="<s>")
    tokenizer.add_tokens([*special, "<|unread|>"], special_tokens=True)
    return tokenizer


@pytest.mark.parametrize(
    ("opening", "closing"), [*KNOWN_TAGS, ("<Thought>", "</Thought>"), ("analysis", "assistantfinal")]
)
def test_a_draft_inside_any_familys_tags_is_no_answer(opening, closing):
    draft = opening + "Three weeks, \\boxed{18}. Sundays count too."
    response = f"{draft}{closing}The trip lasts **21** days.<|return|>"
    assert grade(response, 21) and not grade(response, 18) and not grade(draft, 18)


def test_the_word_analysis_opens_no_thinking():
    assert grade("analysis: 3 * 7 = 21\nThe answer is 21", 21) and grade("analysis gives \\boxed{21}", 21)


@pytest.mark.parametrize(
    "token",
    [
        "<end_of_turn>",
        "<eos>",
        "<|end|>",
        "<|eom_id|>",
        "<turn|>",
        "[|endofturn|]",
        "<seed:eos>",
        "<pad><pad>",
        "<EOT>",
        "<extra_id_1>",
        "[INST]",
    ],
)
def test_a_control_token_is_no_part_of_the_answer(token):
    assert grade(f"4 * 12 = 48\nThe answer is 48{token}", 48) and grade(f"#### 48{token}So it is 3.\n#### 3", 48)


def test_tokens_around_an_answer_do_not_end_the_turn():
    assert grade("The answer is <|begin_of_box|>48<|end_of_box|>.", 48)


@pytest.mark.parametrize("checker", [None, f"{__name__}:agrees"])
def test_a_task_names_its_own_tags(checker):
    task = Task(think_tags=OWN, step_rule="reasoning", checker=checker)
    assert task.check(PROBLEM, "<|ponder|>\\boxed{18}<|speak|>21").answer == "21"
    assert task.split("<|ponder|>a<|speak|>21") == ["<|ponder|>a<|speak|>", "21"]
    assert not task.check(PROBLEM, "<|ponder|>\\boxed{21}").correct
    assert not task.for_prompt("How many?<|ponder|>\n").check(PROBLEM, "\\boxed{21}").correct


def agrees(problem, response):
    return True


@pytest.mark.parametrize("tags", [["<a>"], "<a>", ["", "</a>"], ["<a>", " "], ["<a>", "<a>"]])
def test_tags_that_cannot_be_told_apart_are_refused(tags):
    with pytest.raises(ConfigError, match="think_tags"):
        load_task({"think_tags": tags})


def test_a_draft_inside_the_tasks_tags_ends_no_episode():
    env = gymnasium.make("mshep_rl:MathSteps-v0", task={"think_tags": OWN})
    env.reset(options={"problem": "How many days?", "answer": 21})
    assert env.step("<|ponder|>\\boxed{18}")[1:3] == (0.0, False)
    assert env.step("<|speak|>\\boxed{21}")[1:3] == (1.0, True)


@pytest.mark.parametrize(
    ("task", "special", "text"),
    [
        (Task(step_rule="reasoning"), ["<think>", "</think>"], "<think>a\nb</think>c"),
        (Task(), ["[THINK]", "[/THINK]", "<answer>", "</answer>"], "[THINK]a\nb[/THINK]<answer>c</answer>"),
        (Task(think_tags=OWN, step_rule="reasoning"), OWN, "<|ponder|>a<|speak|>b"),
        (Task(step_rule=r"<\|step\|>"), ["<|step|>"], "<|step|>a<|step|>b"),
        (
            Task(step_rule="reasoning"),
            ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"],
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b",
        ),
    ],
)
def test_special_tokens_that_a_rule_reads_survive_decoding_and_are_continued_as_tokens(task, special, text):
    tokenizer = tokenizer_with(*special)
    ids = tokenizer.encode(text)
    sampled = [*ids, *tokenizer.encode("<|unread|><s></s>")]
    located = locate_steps(tokenizer, sampled, task.step_rule, task.think_tags)
    assert located.steps == task.split(text) and len(located.steps) == 2
    assert tokenizer.decode(sampled[: located.ends[0] + 1]) == located.steps[0]
    assert Stops((), tokenizer, task).completion(Request("p"), [], sampled, cut_off=False).text == text
    assert request_ids(Request("p", prefix=text), task, tokenizer) == tokenizer.encode("p\n") + ids


def test_an_end_token_that_stands_in_another_familys_tag_is_still_dropped():
    tokenizer = tokenizer_with("<|end|>")
    assert locate_steps(tokenizer, tokenizer.encode("a<|end|>"), "line").text == "a"


@pytest.mark.parametrize(("opening", "closing"), [("<think>", "</think>"), ("[THINK]", "[/THINK]"), OWN])
def test_the_stock_reward_pays_no_thinking_that_the_prompt_opened(opening, closing, tmp_path, monkeypatch):
    (tmp_path / "task.yaml").write_text(f"think_tags: {list(OWN)}")
    monkeypatch.setenv("MSHEP_ENV", str(tmp_path / "task.yaml"))
    reward_func = runpy.run_path(str(config.shipped("reward_models") / "outcome_reward.py"))["reward_func"]
    prompt = f"What is 17 + 26?<|im_end|>\n<|im_start|>assistant\n{opening}\n"
    responses = ["It looks like \\boxed{43}, and", f"It is 43.\n{closing}\n\\boxed{{43}}<|im_end|>"]
    assert [reward_func([prompt + text], [prompt], ["43"])["rewards"] for text in responses] == [0, 1]
