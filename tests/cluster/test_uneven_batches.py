"""Two ranks, and numbers of prompts on which unmodified OpenRLHF hangs or crashes."""

import ast

import pytest

from mshep_rl.config import shipped
from tests.live.launching import logged, run_to_its_end

SIZES = """--actor.num_gpus_per_node 2 --rollout.batch_size 16
    --rollout.micro_batch_size 4 --train.batch_size 8 --train.micro_batch_size 4"""
FLAGS = f"--mshep.env lab --mshep.shaping outcome {SIZES}"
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


def assert_trained_on(sizes, folder):
    """The actor logs `response_length` over what it has trained on."""
    rows = logged(folder)
    assert [row["rollout/num_samples"] for row in rows] == sizes
    for row in rows:
        assert row["response_length"] == pytest.approx(row["rollout/response_length_mean"], rel=1e-5)
    assert (folder / "out" / "model.safetensors").is_file()


@pytest.mark.parametrize("batching", ["", "--train.dynamic_batch_enable --train.max_tokens_per_gpu 40"])
def test_a_last_batch_of_one_prompt_under_zero_3_with_a_critic_and_a_reference(batching, toy, tmp_path):
    flags = f"""{FLAGS} {batching} --ds.zero_stage 3 --rollout.batch_size 11 --train.batch_size 5
        --data.max_samples 23 --ref.num_gpus_per_node 2"""
    run_to_its_end(toy, tmp_path, flags, module=LAUNCHER)
    assert_trained_on([11, 11, 1], tmp_path)


@pytest.mark.parametrize("mode", ["", "--train.async_enable"])
def test_with_no_flag_of_ours_every_rollout_is_trained_on_too(mode, toy, tmp_path):
    flags = f"""{SIZES} {LIGHT} {mode} --train.agent_func_path {shipped("envs")}/agent.py --data.max_samples 17
        --train.dynamic_batch_enable --train.batch_size 12 --train.max_tokens_per_gpu 40"""
    run_to_its_end(toy, tmp_path, flags, module=LAUNCHER)
    steps = [line for line in (tmp_path / "log").read_text().splitlines() if "Global step" in line]
    rows = [ast.literal_eval(line[line.index("{") : line.rindex("}") + 1]) for line in steps]
    assert [row["rollout/num_samples"] for row in rows] == [16, 1]
    assert rows[0]["response_length"] == pytest.approx(rows[0]["rollout/response_length_mean"], rel=1e-5)


@pytest.mark.parametrize("mode", ["", "--train.async_enable"])
def test_dynamic_filtering_and_a_resume_after_the_short_batch(mode, toy, tmp_path):
    """27 of the 34 prompts pass the filter: a batch of 16, and one of 11."""
    (tmp_path / "reward.py").write_text(REWARD_FUNC)
    (tmp_path / "prompts.jsonl").write_text("".join(f'{{"input": "Start {k}", "gold": "{k}"}}\n' for k in range(34)))
    flags = f"""{FLAGS} {LIGHT} {mode} --algo.dynamic_filtering_enable --rollout.n_samples_per_prompt 2
        --data.prompt_dataset {tmp_path}/prompts.jsonl --reward.remote_url {tmp_path}/reward.py
        --ckpt.save_steps 1 --ckpt.load_enable"""
    for _ in range(1 if mode else 2):  # The second run finds the episode done. OpenRLHF would repeat it.
        run_to_its_end(toy, tmp_path, flags, module=LAUNCHER)
        assert_trained_on([32, 22], tmp_path)
