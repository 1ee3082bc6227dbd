"""On a CPU, PPO repeats for a seed. `make test-cluster` runs these."""

import pytest

from tests.live.launching import logged, run_to_its_end

ARMS = {
    "a served PRM and a critic": "--mshep.shaping clip --mshep.prm {prm}",
    "Monte-Carlo values": "--mshep.shaping monte-carlo --mshep.prm monte_carlo --mshep.completions 3",
}


@pytest.mark.parametrize("arm", ARMS)
def test_two_runs_end_in_the_same_weights(arm, toy, judges, tmp_path):
    flags = f"--mshep.env lab {ARMS[arm].format(**judges)} --data.max_samples 160 --rollout.n_samples_per_prompt 4"
    for name in "ab":
        (tmp_path / name).mkdir()
        run_to_its_end(toy, tmp_path / name, flags, module="mshep_rl.train_ppo_ray")
    first, second = ((tmp_path / name / "out/model.safetensors").read_bytes() for name in "ab")
    assert first == second != (toy / "policy/model.safetensors").read_bytes()
    if "monte_carlo" in flags:
        rows = logged(tmp_path / "a")
        assert rows[-1]["mshep/accuracy"] > rows[0]["mshep/accuracy"] + 0.25
        assert all(row["mshep/value_tokens"] > row["mshep/value_completions"] > 3 * 16 for row in rows)
