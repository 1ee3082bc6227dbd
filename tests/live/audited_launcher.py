"""The launcher, with the trainers of audit.py."""

import sys

from mshep_rl.cli.console import reported
from mshep_rl.ppo.launcher import launch


def install():
    from mshep_rl.ppo.openrlhf import trainer
    from tests.live.audit import AuditedTrainer, AuditedTrainerAsync

    trainer.install(AuditedTrainer, AuditedTrainerAsync)


if __name__ == "__main__":
    with reported():
        launch(sys.argv[1:], before_training=install)
