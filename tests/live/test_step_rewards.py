"""One live OpenRLHF run, on real Ray and DeepSpeed with real reward servers, checked token by token against stock."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from mshep_rl.data import write_jsonl
from mshep_rl.lab.model import WORDS, new_model
from mshep_rl.processes import last_words, supervised
from mshep_rl.records import Problem
from mshep_rl.scoring.model import RewardModel
from mshep_rl.tasks import Task
from mshep_rl.training import Training
from mshep_rl.training.sft import fine_tune

ROOT = Path(__file__).parents[2]
ITERATIONS, PROMPTS, SAMPLES = 3, 16, 2
TEMPLATE = "The {} ?\n"  # The PRM must be sent the problem without it.
SHAPING = """
step: {weight: 3.0, transforms: [{type: progress, start: 0.2}]}
terminal: {outcome_weight: 1.0, orm_weight: 0.5, no_answer: -0.25}
"""


def toy_problem(rng):
    """Problems of several lengths, whose solutions have 1 to 6 lines and are right half the time."""
    lines = [f"#{k + 1} {rng.randrange(100)}" for k in range(rng.randrange(6))]
    return Problem(
        id="",
        problem=" ".join(["Start", *(str(rng.randrange(100)) for _ in range(rng.randint(1, 4)))]),
        answer="7",
        solution="\n".join([*lines, f"The answer is: {rng.choice([7, 8])}"]),
    )


@pytest.fixture(scope="module")
def run(urls, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ppo"), random.Random(0)
    problems = [toy_problem(rng) for _ in range(1000)]
    task = Task(prompt=TEMPLATE.format("{problem}"))
    fine_tune(*new_model(0), problems, task, Training(lr=4e-3, steps=100), 0, folder / "policy")
    write_jsonl(folder / "prompts.jsonl", [{"input": row.problem, "gold": "3+4\n#### 7"} for row in problems])
    (folder / "shaping.yaml").write_text(SHAPING)
    flags = f"""
        --mshep.env lab --mshep.shaping {folder}/shaping.yaml --mshep.prm {urls["prm"]} --mshep.orm {urls["orm"]}
        --actor.model_name_or_path {folder}/policy --ckpt.output_dir {folder}/out --vllm.num_engines 1
        --data.prompt_dataset {folder}/prompts.jsonl --data.label_key gold --data.max_samples {ITERATIONS * PROMPTS}
        --data.max_len 32 --rollout.max_new_tokens 16 --rollout.temperature 0.8 --rollout.micro_batch_size 8
        --rollout.batch_size {PROMPTS} --rollout.n_samples_per_prompt {SAMPLES}
        --train.batch_size 8 --train.micro_batch_size 8 --actor.adam.lr 5e-4 --critic.adam.lr 1e-3
        --algo.advantage.is_correction_level token
    """
    command = ["-m", "tests.live.audited_launcher", *flags.split(), "--data.input_template", TEMPLATE]
    env = {"PYTHONPATH": str(ROOT), "RAY_ADDRESS": "local", "HF_DATASETS_CACHE": str(folder / "cache")}
    with supervised(command, folder / "log", env=env, cwd=ROOT) as process:
        assert process.wait(600) == 0, last_words(folder / "log", 40)
    return folder


@pytest.fixture(scope="module")
def rows(run, untrained_judges):
    """Each rollout of the run: what every maker made of it, and what it is due, worked out here from its tokens."""
    judges = {kind: RewardModel(folder) for kind, folder in untrained_judges.items()}
    found = []
    for iteration in range(1, ITERATIONS + 1):
        saved = torch.load(run / f"audit-{iteration}.pt")
        for index, batch in enumerate(saved["ours"]):
            for row in range(len(batch["sequences"])):
                made = {name: one_row(batches[index], row) for name, batches in saved.items()}
                found.append(SimpleNamespace(iteration=iteration, made=made, **due(made["ours"], judges)))
    assert len(found) == ITERATIONS * PROMPTS * SAMPLES
    return found


def one_row(batch, row):
    tensors = {name: value[row] for name, value in batch.items() if isinstance(value, torch.Tensor)}
    return SimpleNamespace(**tensors, logged_return=batch["info"]["return"][row], mask=tensors["action_mask"].bool())


def due(row, judges):
    words = [WORDS[token] for token in row.sequences[row.attention_mask.bool()]]
    start = words.index("\n") + 1
    problem, response = " ".join(words[1 : start - 2]), words[start:]
    steps, ends, last_word = [], [], 0
    for position, word in enumerate(response):
        if word not in ("\n", "<eos>", "<pad>", "<unk>"):
            if not steps or "\n" in response[last_word:position]:
                steps.append([])
                ends.append(None)
            steps[-1].append(word)
            last_word = position
        elif word == "\n" and steps:
            ends[-1] = position
    steps = [" ".join(step) for step in steps]
    ends[-1:] = [len(response) - 1] if steps else []

    (scores,), ((outcome,),) = (judges[kind].score([(problem, steps)]) for kind in ("prm", "orm"))
    rewards = torch.zeros(len(response))
    for end, before, score in zip(ends, [0.2, *scores], scores, strict=False):
        rewards[end] += 3.0 * (score - before)
    finished = response[-1] == "<eos>"
    return {"rewards": rewards, "steps": steps, "finished": finished, "outcome": outcome}


def assert_returns_differ_by_the_step_rewards(rows, ours, stock, discount=1.0):
    for row in rows:
        expected, total = [], 0.0
        for reward in reversed(row.rewards.tolist()):
            total = reward + discount * total
            expected.insert(0, total)
        difference = (row.made[ours].returns - row.made[stock].returns)[row.made[ours].mask]
        assert difference.tolist() == pytest.approx(expected, abs=1e-4)


def test_the_run_had_rows_of_every_kind(rows):
    assert len({len(row.rewards) for row in rows}) >= 4
    assert len({int(row.made["ours"].mask.int().argmax()) for row in rows}) >= 3  # Prompts of different lengths.
    assert {row.finished for row in rows} == {True, False}
    assert sum(int((row.rewards.abs() > 0.01).sum()) for row in rows) > 2 * len(rows)


def test_our_returns_differ_from_stock_by_exactly_the_step_rewards(rows):
    assert_returns_differ_by_the_step_rewards(rows, "ours", "stock")


def test_rewards_moved_by_one_token_fail_that_check(rows):
    with pytest.raises(AssertionError):
        assert_returns_differ_by_the_step_rewards(rows, "shifted", "stock")


def test_step_rewards_are_discounted_as_any_other(rows):
    assert_returns_differ_by_the_step_rewards(rows, "ours, discounted", "stock, discounted", 0.9 * 0.8)
    assert_returns_differ_by_the_step_rewards(rows, "ours, reinforce", "stock, reinforce", 0.9)


def test_the_terminal_reward_is_shaped_while_the_score_stays_correctness(rows):
    checked = set()
    for row in rows:
        last = row.steps[-1] if row.steps else ""
        if not row.finished or (last in ("The answer is: 7", "The answer is: 8")):
            correct = row.finished and last.endswith("7")
            expected = correct + 0.5 * row.outcome - 0.25 * (not row.finished)
            assert row.made["ours"].rewards.item() == pytest.approx(expected, abs=1e-4)
            assert row.made["ours"].scores.item() == correct
            checked.add((row.finished, correct))
    assert checked == {(True, True), (True, False), (False, False)}


def test_kl_is_in_the_reward_and_the_logged_return_is_whole(rows):
    kl_terms = []
    for row in rows:
        made = row.made["ours"]
        first_return = made.returns[made.mask][0].item()
        assert made.logged_return.item() == pytest.approx(first_return, abs=1e-4)
        kl_terms.append(abs(first_return - row.rewards.sum().item() - made.rewards.item()))
    first_batch = PROMPTS * SAMPLES
    assert max(kl_terms[:first_batch]) < 1e-3 < max(kl_terms[first_batch:])  # The policy starts as the reference.


def test_the_engine_samples_from_the_weights_that_the_actor_has_just_learnt(rows):
    for row in rows:
        made = row.made["ours"]
        assert torch.allclose(made.rollout_log_probs[made.mask], made.action_log_probs[made.mask], atol=1e-3)


def test_metrics_agree_with_the_rollouts(run, rows):
    logged = [json.loads(line) for line in (run / "out" / "metrics.jsonl").read_text().splitlines()]
    assert [entry["iteration"] for entry in logged] == [1, 2, 3]
    for entry in logged:
        paid = [row.rewards.sum().item() for row in rows if row.iteration == entry["iteration"]]
        assert entry["mshep/step_reward"] == pytest.approx(sum(paid) / len(paid), abs=1e-4)
        assert entry["critic_loss"] > 0
    assert "the CPU adapter is on" in (run / "log").read_text()
