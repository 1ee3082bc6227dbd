"""One live run in which the actor, the engines and the PRM take turns on two GPUs."""

import pytest

from tests.live.colocation_cases import TakingTurns, run_colocated

FLAGS = """--vllm.enable_sleep --ds.enable_sleep --train.dynamic_batch_enable --actor.lr_warmup_ratio 0
    --algo.advantage.estimator reinforce --algo.kl.init_coef 0"""


@pytest.fixture(scope="module")
def run(toy, judges, tmp_path_factory):
    return run_colocated(toy, tmp_path_factory.mktemp("colocated"), 2, f"{FLAGS} --mshep.prm {judges['prm']}")


class TestOnTwoGpus(TakingTurns):
    gpus = 2
