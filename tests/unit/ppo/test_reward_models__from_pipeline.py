from mshep_rl.ppo import cluster


def test_a_reward_model_on_the_cpu_gets_every_core(monkeypatch):
    monkeypatch.setattr(cluster.os, "sched_getaffinity", lambda _: range(96))
    assert [cluster.cpu_server_variables(given)["OMP_NUM_THREADS"] for given in (None, "4")] == ["96", "4"]
