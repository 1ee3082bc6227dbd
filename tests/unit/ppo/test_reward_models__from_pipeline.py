from mshep_rl.ppo import reward_models


def test_a_reward_model_on_the_cpu_gets_every_core(monkeypatch):
    monkeypatch.setattr(reward_models.os, "sched_getaffinity", lambda _: range(96))
    assert [reward_models.cpu_server_variables(given)["OMP_NUM_THREADS"] for given in (None, "4")] == ["96", "4"]
