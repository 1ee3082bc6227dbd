"""On a CPU, a resumed run ends as an unbroken one does. `make test-cluster` runs these."""

import shutil

import pytest

from tests.live.launching import logged, run_to_its_end

FLAGS = """--mshep.env lab --mshep.shaping clip --mshep.prm tests.user_code:seven --algo.kl.target 0.01
    --algo.kl.horizon 100 --data.max_samples 48 --train.num_episodes 2 --rollout.n_samples_per_prompt 2
    --train.batch_size 16 --train.micro_batch_size 4 --train.max_epochs 2
    --eval.dataset {toy}/held-out.jsonl --eval.steps 2 --eval.n_samples_per_prompt 2 --ckpt.best_metric_key none
    --ckpt.save_steps 2 --ckpt.load_enable"""


def run(toy, folder):
    run_to_its_end(toy, folder, FLAGS.format(toy=toy), module="mshep_rl.train_ppo_ray")
    return folder


@pytest.fixture(scope="module")
def unbroken(toy, tmp_path_factory):
    return run(toy, tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def resumed(toy, unbroken, tmp_path_factory):
    """It goes on from what a run leaves if it is killed while it evaluates its first checkpoint."""
    folder = tmp_path_factory.mktemp("resumed")
    for model in ("_actor", "_critic"):
        saved = f"checkpoints/{model}/global_step2"
        shutil.copytree(unbroken / saved, folder / saved)
        (folder / saved).with_name("latest").write_text("global_step2")
    return run(toy, folder)


def test_it_trains_only_the_iterations_that_are_left(resumed):
    assert [row["iteration"] for row in logged(resumed)] == [3, 4, 5, 6]


def test_it_has_the_validation_point_of_its_checkpoint(unbroken, resumed):
    assert [row["iteration"] for row in logged(resumed, "validation.jsonl")] == [2, 4, 6]
    assert logged(resumed, "validation.jsonl") == logged(unbroken, "validation.jsonl")


def test_it_ends_with_the_same_weights(unbroken, resumed):
    assert (resumed / "out/model.safetensors").read_bytes() == (unbroken / "out/model.safetensors").read_bytes()
