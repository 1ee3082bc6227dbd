"""The tests that hold for any live run of PPO under `--train.colocate_all`."""

import torch

from tests.live.launching import logged, run_to_its_end

ITERATIONS = 2


def run_colocated(toy, folder, gpus, flags):
    """Runs a script for OpenRLHF's hybrid engine on so many GPUs, which Ray is told of."""
    counts = " ".join(f"--{model}.num_gpus_per_node {gpus}" for model in ("actor", "ref", "critic"))
    line = f"""--mshep.env lab --train.colocate_all {counts} --vllm.num_engines {gpus} --rollout.micro_batch_size 2
        --ds.packing_samples --algo.advantage.is_correction_level token --data.max_samples {16 * ITERATIONS} {flags}"""
    run_to_its_end(toy, folder, line, module="tests.live.watched_turns")
    return folder


def servers_in(row):
    return [row[kind] for kind in ("prm", "orm") if kind in row]


class TakingTurns:
    """A subclass runs these tests on its module's fixture `run`, which has `gpus` GPUs."""

    gpus: int

    def test_the_run_takes_no_more_gpus_than_the_actor(self, run):
        assert {row["gpus"] for row in logged(run, "turns.jsonl")} == {self.gpus}

    def test_each_engines_gpu_has_a_replica(self, run):
        row = logged(run, "turns.jsonl")[0]
        engines = [gpu for gpu, _ in row["engines"]]
        assert len(set(engines)) == self.gpus and servers_in(row)
        for replicas in servers_in(row):
            assert [gpu for gpu, _ in replicas] == engines

    def test_engines_and_reward_models_are_awake_only_for_rollouts(self, run):
        rows = logged(run, "turns.jsonl")
        assert [row["phase"] for row in rows][: 1 + 2 * ITERATIONS] == ["start", *["rollouts", "training"] * ITERATIONS]
        for row in rows:
            asleep = {asleep for replicas in (row["engines"], *servers_in(row)) for _, asleep in replicas}
            assert asleep == {row["phase"] != "rollouts"}

    def test_each_engine_samples_from_the_weights_that_the_actor_has_shared_with_it(self, run):
        assert logged(run)[0]["actor_grad_norm"] > 0
        for batch in torch.load(run / f"audit-{ITERATIONS}.pt", weights_only=False)["made"]["ours"]:
            mask = batch["action_mask"].bool()
            assert torch.allclose(batch["rollout_log_probs"][mask], batch["action_log_probs"][mask], atol=1e-3)
