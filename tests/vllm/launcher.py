"""The launcher with real vLLM in OpenRLHF's own engine actor. The rest of the CPU adapter stays."""

import sys

from mshep_rl.cli.console import reported
from mshep_rl.ppo.openrlhf.cpu import adapter


def set_up():
    """Runs in the driver, and in each of Ray's workers."""
    adapter.install_flash_attention()


def use_real_vllm():
    import ray
    from openrlhf.trainer.ray import vllm_engine

    from mshep_rl.ppo.openrlhf import ranks, trainer
    from tests.live.audit import AuditedTrainer
    from tests.vllm import parts

    vllm_engine.RolloutRayActor = ray.remote(parts.Engine)
    ranks.install_strategy(parts.Strategy)
    trainer.install(AuditedTrainer)


if __name__ == "__main__":
    from mshep_rl.ppo.launcher import launch

    adapter.SETUP_HOOK = "tests.vllm.launcher.set_up"
    adapter.install_stand_ins = set_up
    with reported():
        launch(sys.argv[1:], before_training=use_real_vllm)
