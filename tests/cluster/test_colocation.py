"""Colocated runs with every model that OpenRLHF can put on a GPU, and the placement for a full node."""

import subprocess
import sys

import pytest

from tests.live.colocation_cases import ITERATIONS, TakingTurns, run_colocated
from tests.live.launching import ROOT, logged

BOTH = "--mshep.prm {prm} --mshep.orm {orm} --mshep.shaping.terminal.orm_weight 0.5 --actor.lr_warmup_ratio 0"


@pytest.fixture(scope="module", params=["--ds.zero_stage 3 --ds.enable_sleep", "--ds.zero_stage 2 --ds.adam_offload"])
def run(request, toy, judges, tmp_path_factory):
    """The actor, the critic, the reference model, the engine, the PRM and the ORM, all on one GPU."""
    flags = f"{BOTH.format(**judges)} --vllm.enable_sleep {request.param}"
    return run_colocated(toy, tmp_path_factory.mktemp("one-gpu"), 1, flags)


class TestOnOneGpu(TakingTurns):
    gpus = 1


def test_under_asynchronous_training_the_prm_stays_on_the_actors_gpu(toy, judges, tmp_path):
    flags = (
        f"--mshep.prm {judges['prm']} --train.async_enable --algo.advantage.estimator reinforce --algo.kl.init_coef 0"
    )
    run_colocated(toy, tmp_path, 1, flags)
    assert len(logged(tmp_path)) == ITERATIONS
    for row in logged(tmp_path, "turns.jsonl"):
        ((engines_gpu, _),), ((prms_gpu, asleep),) = row["engines"], row["prm"]
        assert row["gpus"] == 2 and prms_gpu != engines_gpu and not asleep


PLACEMENT = """
from mshep_rl.ppo import cluster, servers
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.openrlhf.placement import SharedGpus
from mshep_rl.ppo.openrlhf.stand_ins import modules
from mshep_rl.ppo.stack import CPU
from tests.unit.ppo.fakes import plan_of

ranks = " ".join(f"--{model}.num_gpus_per_node 8" for model in ("actor", "critic", "ref"))
args, request = prepare(plan_of(f"--train.colocate_all {ranks} --vllm.num_engines 8"), CPU)
args.vllm.num_engines, args.vllm.tensor_parallel_size = 4, 2
with cluster.connected(request):
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as Bundle

    modules.install(CPU)
    shared = SharedGpus.reserve(args)
    hosts = servers._start_hosts(0, shared)
    on = ray.get([host.__ray_call__.remote(lambda _: ray.get_gpu_ids()[0]) for host in hosts])
    # The other four shares of each GPU must still be free.
    rest = ray.remote(num_cpus=0.8, num_gpus=0.8)(lambda: ray.get_gpu_ids()[0])
    gpus = [ray.get(rest.options(scheduling_strategy=Bundle(shared.group, k)).remote(), timeout=120) for k in range(8)]

    from openrlhf.trainer.ray.utils import get_bundle_indices

    engines = [{gpus[k] for k in get_bundle_indices(shared.group, engine, 2)} for engine in range(4)]
    print("found", ray.cluster_resources()["GPU"], len(set(gpus)), [gpu in own for gpu, own in zip(on, engines)])
"""


def test_on_8_gpus_each_engine_of_two_gets_a_replica(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    said = subprocess.check_output([sys.executable, "-c", PLACEMENT], text=True, timeout=600, cwd=ROOT)
    assert "found 8.0 8 [True, True, True, True]" in said
