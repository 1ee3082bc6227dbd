"""Real PPO learns what its rewards say, from a tuned model and data that has only answers."""

import json

import pytest

import mshep_rl
from mshep_rl.data import write_jsonl
from tests import user_code
from tests.live.launching import logged, run_to_its_end

STEP_REWARDS_ALONE = {"step": {}, "kl": {"placement": "none"}, "advantage": {"estimator": "reinforce"}}
MARGIN = 0.3


def gain(accuracies):
    """Returns the rise in accuracy. The toy policy starts by answering 7, which is right, about half the time."""
    return accuracies[-1] - accuracies[0]


@pytest.fixture(scope="module")
def recipe(toy, tmp_path_factory):
    """Two rounds of PPO on a function's step scores alone."""
    folder = tmp_path_factory.mktemp("data")
    for split, numbers in (("train", range(80)), ("test", range(80, 100))):
        write_jsonl(folder / f"{split}.jsonl", [{"problem": f"Start {n}", "answer": 7} for n in numbers])
    short = {"max_new_tokens": 24}
    return {
        "task": {"train": folder / "train.jsonl", "test": folder / "test.jsonl", "prompt": "The {problem} ?\n"},
        "model": toy / "policy",
        "data": {"validation_problems": 4},
        "sft": None,
        "orm": None,
        "given": {"prm": lambda problem, steps: user_code.seven(problem, steps)},
        "verify": short | {"n": 4},
        "ignore_audit": True,  # Four validation problems cannot show that the scorer beats chance.
        "rounds": 2,
        "ppo": {
            "iterations": 7,
            "shaping": STEP_REWARDS_ALONE,
            "flags": {
                "rollout": short | {"batch_size": 64, "micro_batch_size": 64},
                "train": {"batch_size": 16, "micro_batch_size": 16},
                "actor": {"adam": {"lr": 5e-4}, "num_gpus_per_node": 1},
            },
        },
        "evaluate": short,
    }


@pytest.fixture(scope="module")
def run(recipe, tmp_path_factory):
    return mshep_rl.run(recipe, tmp_path_factory.mktemp("two-rounds") / "run")


def test_two_rounds_on_a_functions_scores_alone_raise_accuracy(run):
    first, second = (own.ppo.accuracies for own in run.rounds)
    assert gain(first + second) > MARGIN and second[0] > first[0] + MARGIN / 2
    assert run.greedy["step_ppo"] == 1


def test_the_function_also_picks_better_solutions_than_chance(run):
    assert run.verification.prm > run.verification.pass_at_1


def test_a_second_round_adds_only_a_ppo_stage_whose_model_is_the_runs(run):
    assert list(run.seconds) == ["data", "verify", "audit", "ppo", "ppo_2", "evaluate"]
    assert run.model == str(run.folder / "ppo_2")


def test_the_shaping_values_are_saved_with_their_sources(run):
    sources = json.loads((run.folder / "ppo/rewards.json").read_text())["shaping"]
    assert (sources["step.weight"]["source"], sources["kl.placement"]["source"]) == ("default", "config")


def test_the_finished_run_does_nothing_again(recipe, run):
    assert mshep_rl.run(recipe, run.folder).seconds == run.seconds


@pytest.fixture(scope="module")
def flipped(toy, tmp_path_factory):
    """The folder of a run on two ranks, whose scorer has its sign flipped."""
    folder = tmp_path_factory.mktemp("flipped")
    (folder / "shaping.yaml").write_text(json.dumps(STEP_REWARDS_ALONE))
    flags = f"""--mshep.env lab --mshep.shaping {folder}/shaping.yaml --mshep.prm tests.user_code:minus_seven
        --data.input_key input --data.max_samples 368 --rollout.batch_size 64 --rollout.micro_batch_size 16
        --train.batch_size 16 --train.micro_batch_size 8 --actor.adam.lr 1e-3 --actor.num_gpus_per_node 2"""
    run_to_its_end(toy, folder, flags, module="mshep_rl.train_ppo_ray")
    return folder


def test_with_the_scorers_sign_flipped_accuracy_falls(flipped):
    assert gain([row["mshep/accuracy"] for row in logged(flipped)]) < -MARGIN / 2


def test_two_ranks_finish_a_last_batch_of_three_micro_batches(flipped):
    """Unmodified OpenRLHF hangs on it."""
    assert [row["rollout/num_samples"] for row in logged(flipped)] == [64] * 5 + [48]
    assert (flipped / "out" / "model.safetensors").is_file()
