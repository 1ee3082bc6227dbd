"""The launcher with real vLLM in OpenRLHF's own engine actor. The rest of the CPU adapter stays."""

import sys

from mshep_rl.cli.console import reported
from mshep_rl.ppo.openrlhf import cpu
from mshep_rl.ppo.openrlhf.cpu import stand_ins


def set_up():
    """Runs in the driver, and in each of Ray's workers."""
    stand_ins.install_flash_attention()


def use_real_vllm():
    import ray
    from openrlhf.trainer.ray import vllm_engine
    from openrlhf.utils import deepspeed

    from mshep_rl.ppo.openrlhf import trainer
    from tests.live.audit import AuditedTrainer
    from tests.vllm import parts

    vllm_engine.RolloutRayActor = ray.remote(parts.Engine)
    deepspeed.DeepspeedStrategy = parts.Strategy
    trainer.install(AuditedTrainer)


if __name__ == "__main__":
    from mshep_rl.ppo.launcher import launch

    cpu.SETUP_HOOK, stand_ins.install = "tests.vllm.launcher.set_up", set_up
    with reported():
        launch(sys.argv[1:], before_training=use_real_vllm)
