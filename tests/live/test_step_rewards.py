"""One live run, on real Ray and DeepSpeed with real reward servers, checked token by token against OpenRLHF."""

import json
import zipfile
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.scoring.model import RewardModel
from tests.helpers import mshep
from tests.live.launching import logged, run_to_its_end

ITERATIONS, PROMPTS, SAMPLES = 3, 16, 2
SHAPING = """
step: {weight: 3.0, transforms: [{type: progress, start: 0.2}]}
terminal: {outcome_weight: 1.0, orm_weight: 0.5, no_answer: -0.25}
"""


@pytest.fixture(scope="module")
def run(urls, toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ppo")
    (folder / "shaping.yaml").write_text(SHAPING)
    flags = f"""
        --mshep.env lab --mshep.shaping {folder}/shaping.yaml
        --reward.remote_url {urls["prm"]}/get_reward --mshep.orm {urls["orm"]}
        --data.max_samples {ITERATIONS * PROMPTS} --rollout.n_samples_per_prompt {SAMPLES}
        --algo.advantage.is_correction_level token --logger.tensorboard_dir {folder}/board --logger.wandb.run_name run
        --eval.dataset {toy}/held-out.jsonl --eval.steps {ITERATIONS} --eval.n_samples_per_prompt 4
    """
    run_to_its_end(toy, folder, flags)
    return folder


@pytest.fixture(scope="module")
def board(run):
    events = EventAccumulator(str(run / "board" / "run")).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@pytest.fixture(scope="module")
def rows(run, judges):
    """Each rollout of the run: what every maker made of it, and what it is due, worked out here from its tokens."""
    judges = {kind: RewardModel(folder) for kind, folder in judges.items()}
    found = []
    for iteration in range(1, ITERATIONS + 1):
        saved = torch.load(run / f"audit-{iteration}.pt", weights_only=False)["made"]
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
    words = new_tokenizer().convert_ids_to_tokens(row.sequences[row.attention_mask.bool()].tolist())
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
    return {"rewards": rewards, "steps": steps, "scores": scores, "finished": finished, "outcome": outcome}


def assert_returns_differ_by_the_step_rewards(rows, ours, openrlhf, discount=1.0):
    for row in rows:
        expected, total = [], 0.0
        for reward in reversed(row.rewards.tolist()):
            total = reward + discount * total
            expected.insert(0, total)
        difference = (row.made[ours].returns - row.made[openrlhf].returns)[row.made[ours].mask]
        assert difference.tolist() == pytest.approx(expected, abs=1e-4)


def test_the_run_had_rows_of_every_kind(rows):
    assert len({len(row.rewards) for row in rows}) >= 4
    assert len({int(row.made["ours"].mask.int().argmax()) for row in rows}) >= 3  # Prompts of different lengths.
    assert {row.finished for row in rows} == {True, False}
    assert sum(int((row.rewards.abs() > 0.01).sum()) for row in rows) > 2 * len(rows)


def test_our_returns_differ_from_openrlhfs_by_exactly_the_step_rewards(rows):
    assert_returns_differ_by_the_step_rewards(rows, "ours", "openrlhf")


def test_rewards_moved_by_one_token_fail_that_check(rows):
    with pytest.raises(AssertionError):
        assert_returns_differ_by_the_step_rewards(rows, "shifted", "openrlhf")


def test_step_rewards_are_discounted_as_any_other(rows):
    assert_returns_differ_by_the_step_rewards(rows, "ours, discounted", "openrlhf, discounted", 0.9 * 0.8)
    assert_returns_differ_by_the_step_rewards(rows, "ours, reinforce", "openrlhf, reinforce", 0.9)


def test_the_terminal_reward_is_shaped_while_the_score_stays_correctness(rows):
    checked = set()
    for row in rows:
        *earlier, last = row.steps or [""]
        plain = last in ("The answer is: 7", "The answer is: 8") and "answer" not in "".join(earlier)
        if not row.finished or plain:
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


def test_metrics_agree_with_the_rollouts_and_reach_openrlhfs_logger(run, rows, board):
    assert [entry["iteration"] for entry in logged(run)] == [1, 2, 3]
    for k, entry in enumerate(logged(run)):
        batch = [row for row in rows if row.iteration == entry["iteration"]]
        due = {
            "accuracy": fmean(row.made["ours"].scores.item() for row in batch),
            "cut_off": fmean(not row.finished for row in batch),
            "steps": fmean(len(row.steps) for row in batch),
            "step_score": fmean(score for row in batch for score in row.scores),
            "lowest_step_score": fmean(min(row.scores) for row in batch if row.scores),
            "step_reward": fmean(row.rewards.sum().item() for row in batch),
            "orm_reward": fmean(0.5 * row.outcome for row in batch),
            "no_answer_reward": -0.25 * entry["mshep/no_answer"],
        }
        assert {name: entry[f"mshep/{name}"] for name in due} == pytest.approx(due, abs=1e-4)
        assert {name: board[f"train/mshep/{name}"][k] for name in due} == pytest.approx(due, abs=1e-4)
        assert entry["return"] == pytest.approx(entry["mshep/reward"] + entry["mshep/kl_reward"], abs=1e-4)
        assert entry["critic_loss"] > 0


def test_the_log_names_the_adapter_the_shaping_values_and_the_schedule(run):
    log = (run / "log").read_text()
    assert all(line in log for line in ("the CPU adapter is on", "step.weight = 3.0  (config)", ": 3 iterations."))


def test_samples_show_the_rewards_that_the_shaping_config_gives(run):
    samples = logged(run, "samples.jsonl")
    assert {sample["iteration"] for sample in samples} == {1, 2, 3}
    for row, sample in enumerate(samples, 1):
        shown = json.loads(mshep(f"shape {run}/shaping.yaml {run}/out/samples.jsonl --row {row} --json").stdout)
        assert all(shown[key] == sample[key] for key in ("steps", "step_rewards", "terminal_reward"))


def inspected(run, iteration, options=""):
    return json.loads(mshep(f"inspect {run}/out --iteration {iteration} --json {options}").stdout)["responses"]


def seen_by_the_loss(run, iteration):
    (path,) = run.glob("loss-*.jsonl")
    seen = [row for row in follow_jsonl(path)() if row["iteration"] == iteration]
    assert len(seen) == PROMPTS * SAMPLES
    return seen


@pytest.mark.parametrize("iteration", range(1, ITERATIONS + 1))
def test_inspect_shows_the_advantages_that_the_policys_loss_was_given(run, iteration):
    seen = [(row["ids"], pytest.approx(row["advantages"], abs=1e-6)) for row in seen_by_the_loss(run, iteration)]
    shown = [(response["token_ids"], response["advantages"]) for response in inspected(run, iteration)]
    assert len(shown) == 16 and [response for response in shown if response not in seen] == []


def test_inspect_has_the_wrong_responses_that_the_loss_favoured_most(run, rows):
    batch = [row.made["ours"] for row in rows if row.iteration == ITERATIONS]
    wrong = [made.sequences[1:][made.mask].tolist() for made in batch if not made.scores]
    means = [fmean(row["advantages"]) for row in seen_by_the_loss(run, ITERATIONS) if row["ids"] in wrong]
    shown = [response["mean_advantage"] for response in inspected(run, ITERATIONS, "--wrong")]
    assert shown[:4] == pytest.approx(sorted(means, reverse=True)[:4], abs=1e-5)


def test_the_rewards_and_values_that_inspect_shows_give_those_advantages(run, rows):
    batch = [row.made["ours"] for row in rows if row.iteration == ITERATIONS]
    before_whitening = torch.cat([(made.returns - made.values)[made.mask] for made in batch])
    responses = inspected(run, ITERATIONS)
    for response in responses:
        estimated = torch.tensor(response["rewards"]).flip(0).cumsum(0).flip(0) - torch.tensor(response["values"])
        whitened = (estimated - before_whitening.mean()) / before_whitening.std(correction=0)
        assert response["advantages"] == pytest.approx(whitened.tolist(), abs=1e-4)
    terms = {name for response in responses for name in response["terms"]}
    assert {"step", "outcome", "orm", "kl"} <= terms <= {"step", "outcome", "orm", "kl", "no_answer"}


def test_evaluation_and_the_best_checkpoint_go_by_correctness(run, board):
    (accuracy,), (any_right,) = board["eval/eval_default_pass1"], board["eval/eval_default_pass4"]
    assert 0 < accuracy < any_right and (accuracy * 64).is_integer()  # A shaped reward would be no count of 64.
    assert best_checkpoint(run)["best_eval_metric_value"] == accuracy


def best_checkpoint(run):
    (path,) = (run / "checkpoints" / "_actor").glob("best_*/*model_states.pt")
    return torch.load(path, weights_only=False)


def test_a_checkpoint_pickles_no_class_of_ours(run):
    """A later release may move or rename any of them, and must still load it."""
    paths = list((run / "checkpoints").rglob("*.pt"))
    assert paths
    for path in paths:
        with zipfile.ZipFile(path) as archive:
            (pickled,) = (archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
        assert b"mshep_rl." not in pickled


def test_a_checkpoint_of_other_rewards_is_not_resumed(in_process, run, monkeypatch):
    from openrlhf.trainer import ppo_trainer

    from mshep_rl.ppo.openrlhf.trainer import StepTrainingActor

    monkeypatch.setattr(ppo_trainer.BasePPOTrainer, "init_checkpoint_states", lambda _: best_checkpoint(run))
    trainer = object.__new__(StepTrainingActor)
    trainer.args = in_process.parse("orm")
    with pytest.raises(ConfigError, match=r"trained on other rewards.*progress"):
        trainer.init_checkpoint_states()
