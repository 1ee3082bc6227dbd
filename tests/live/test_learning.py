"""Real PPO learns what its rewards say, from a tuned model and data that has only answers."""

import json

import mshep_rl
from mshep_rl.data import write_jsonl
from tests import user_code
from tests.live.launching import logged, run_to_its_end

STEP_REWARDS_ALONE = {"step": {}, "kl": {"placement": "none"}, "advantage": {"estimator": "reinforce"}}
MARGIN = 0.3


def gain(accuracies):
    """The toy policy starts by answering 7, which is right, about half the time."""
    return accuracies[-1] - accuracies[0]


def test_two_rounds_on_a_functions_scores_alone_raise_accuracy(toy, tmp_path):
    for split, numbers in (("train", range(80)), ("test", range(80, 100))):
        write_jsonl(tmp_path / f"{split}.jsonl", [{"problem": f"Start {n}", "answer": 7} for n in numbers])
    short = {"max_new_tokens": 24}
    recipe = {
        "task": {"train": tmp_path / "train.jsonl", "test": tmp_path / "test.jsonl", "prompt": "The {problem} ?\n"},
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
    run = mshep_rl.run(recipe, tmp_path / "run")
    first, second = (own.ppo.accuracies for own in run.rounds)
    assert gain(first + second) > MARGIN and second[0] > first[0] + MARGIN / 2
    assert run.greedy["step_ppo"] == 1 and run.verification.prm > run.verification.pass_at_1
    assert (list(run.seconds), run.model) == (
        ["data", "verify", "audit", "ppo", "ppo_2", "evaluate"],
        str(run.folder / "ppo_2"),
    )
    sources = json.loads((run.folder / "ppo/rewards.json").read_text())["shaping"]
    assert (sources["step.weight"]["source"], sources["kl.placement"]["source"]) == ("default", "config")
    assert mshep_rl.run(recipe, tmp_path / "run").seconds == run.seconds


def test_with_the_scorers_sign_flipped_accuracy_falls(toy, tmp_path):
    """It also has two ranks, and a last batch of three micro-batches, on which stock OpenRLHF hangs."""
    (tmp_path / "shaping.yaml").write_text(json.dumps(STEP_REWARDS_ALONE))
    flags = f"""--mshep.env lab --mshep.shaping {tmp_path}/shaping.yaml --mshep.prm tests.user_code:minus_seven
        --data.input_key input --data.max_samples 368 --rollout.batch_size 64 --rollout.micro_batch_size 16
        --train.batch_size 16 --train.micro_batch_size 8 --actor.adam.lr 1e-3 --actor.num_gpus_per_node 2"""
    run_to_its_end(toy, tmp_path, flags, module="mshep_rl.train_ppo_ray")
    assert gain([row["mshep/accuracy"] for row in logged(tmp_path)]) < -MARGIN / 2
    assert [row["rollout/num_samples"] for row in logged(tmp_path)] == [64] * 5 + [48]
    assert (tmp_path / "out" / "model.safetensors").is_file()
