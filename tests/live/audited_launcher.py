"""The launcher, with the trainers of audit.py."""

import sys

from mshep_rl.cli.console import reported
from mshep_rl.ppo.launcher import launch


def install():
    import ray
    from openrlhf.cli import train_ppo_ray

    from mshep_rl.ppo.openrlhf import trainer
    from tests.live.audit import AuditedPolicyModelActor, AuditedTrainer, AuditedTrainerAsync

    trainer.install(AuditedTrainer, AuditedTrainerAsync)
    train_ppo_ray.PolicyModelActor = ray.remote(num_gpus=1)(AuditedPolicyModelActor)


if __name__ == "__main__":
    with reported():
        launch(sys.argv[1:], before_training=install)
