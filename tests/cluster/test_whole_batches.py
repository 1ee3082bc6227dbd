"""One live run with dynamic batches, whose prompts are more than the slots that Ray gives an engine."""

import pytest
import torch

from tests.live.launching import logged, run_to_its_end

FLAGS = """--mshep.env lab --mshep.shaping outcome --algo.advantage.estimator reinforce --algo.kl.init_coef 0
    --data.max_samples 1045 --rollout.batch_size 1040 --rollout.vllm_generate_batch_size 1024
    --train.batch_size 600 --train.dynamic_batch_enable --train.max_tokens_per_gpu 4000
    --actor.lr_scheduler linear --actor.lr_warmup_ratio 0 --ckpt.save_steps 2"""


@pytest.fixture(scope="module")
def run(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dynamic")
    (folder / "prompts.jsonl").write_text((toy / "prompts.jsonl").read_text() * 2)
    run_to_its_end(
        toy, folder, f"{FLAGS} --data.prompt_dataset {folder}/prompts.jsonl", module="mshep_rl.train_ppo_ray"
    )
    return folder


def test_a_batch_is_filled_from_several_rounds_of_generation_and_the_last_is_kept(run):
    assert [row["rollout/num_samples"] for row in logged(run)] == [1040, 5]


def test_the_actor_trains_on_every_rollout(run):
    """The actor logs `response_length` over what it has trained on."""
    for row in logged(run):
        assert row["response_length"] == pytest.approx(row["rollout/response_length_mean"], rel=1e-5)


def test_the_weights_have_the_mode_of_any_other_file(run):
    assert (run / "out/model.safetensors").stat().st_mode == (run / "out/config.json").stat().st_mode


def test_the_schedule_ends_with_the_last_update(run):
    (path,) = (run / "checkpoints/_actor/global_step2").glob("*model_states.pt")
    assert torch.load(path, weights_only=False)["global_steps"] == 3
    assert [row["actor_lr"] for row in logged(run)] == pytest.approx([5e-4 / 3, 0])
