"""Two ranks, and numbers of prompts on which stock OpenRLHF hangs or crashes. `make test-cluster` runs these."""

import pytest

from tests.live.launching import logged, run_to_its_end

FLAGS = """--mshep.env lab --mshep.shaping outcome --actor.num_gpus_per_node 2 --rollout.batch_size 16
    --rollout.micro_batch_size 4 --train.batch_size 8 --train.micro_batch_size 4"""
LIGHT = "--algo.advantage.estimator reinforce --algo.kl.init_coef 0"
LAUNCHER = "mshep_rl.train_ppo_ray"

# Of each two responses, one is right. But both are wrong for every fifth prompt, which filtering then drops.
REWARD_FUNC = """
from collections import Counter
from threading import Lock

seen, lock = Counter(), Lock()

def reward_func(queries, prompts, labels):
    with lock:
        seen[labels[0]] += 1
        return {"rewards": float(int(labels[0]) % 5 > 0 and seen[labels[0]] % 2)}
"""


def test_28_prompts_with_a_critic_and_a_reference(toy, tmp_path):
    flags = f"{FLAGS} --data.max_samples 28 --critic.num_gpus_per_node 2 --ref.num_gpus_per_node 2"
    run_to_its_end(toy, tmp_path, flags, module=LAUNCHER)
    assert [row["rollout/num_samples"] for row in logged(tmp_path)] == [16, 8]
    assert "Left out 4 of the 12 prompts" in (tmp_path / "log").read_text()
    assert (tmp_path / "out" / "model.safetensors").is_file()


def test_20_prompts(toy, tmp_path):
    run_to_its_end(toy, tmp_path, f"{FLAGS} {LIGHT} --data.max_samples 20 --train.num_episodes 2", module=LAUNCHER)
    assert [row["rollout/num_samples"] for row in logged(tmp_path)] == [16, 16]
    assert "leaves out 4 prompts" in (tmp_path / "log").read_text()
    assert (tmp_path / "out" / "model.safetensors").is_file()


@pytest.mark.parametrize("mode", ["", "--train.async_enable"])
def test_dynamic_filtering_and_a_resume_after_the_short_batch(mode, toy, tmp_path):
    """27 of the 34 prompts pass the filter: a batch of 16, and one of 11, of which 8 can be shared."""
    (tmp_path / "reward.py").write_text(REWARD_FUNC)
    (tmp_path / "prompts.jsonl").write_text("".join(f'{{"input": "Start {k}", "gold": "{k}"}}\n' for k in range(34)))
    flags = f"""{FLAGS} {LIGHT} {mode} --algo.dynamic_filtering_enable --rollout.n_samples_per_prompt 2
        --data.prompt_dataset {tmp_path}/prompts.jsonl --reward.remote_url {tmp_path}/reward.py
        --ckpt.save_steps 1 --ckpt.load_enable"""
    for _ in range(1 if mode else 2):  # The second run finds the episode done. Stock would go through it again.
        run_to_its_end(toy, tmp_path, flags, module=LAUNCHER)
        assert [row["rollout/num_samples"] for row in logged(tmp_path)] == [32, 16]
    assert "Left out 3 of the 11 prompts" in (tmp_path / "log").read_text()
    assert (tmp_path / "out" / "model.safetensors").is_file()
