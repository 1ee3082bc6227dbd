"""The launcher with real vLLM in OpenRLHF's own engine actor, and with neither a GPU nor flash-attn."""

import sys
from dataclasses import replace

from mshep_rl.cli.console import reported
from mshep_rl.ppo import launcher
from mshep_rl.ppo.stack import CPU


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
    launcher.installed = lambda: replace(CPU, vllm=True)
    with reported():
        launcher.launch(sys.argv[1:], before_training=use_real_vllm)
