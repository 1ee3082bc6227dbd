"""`python -m mshep_rl.train_ppo_ray`: `openrlhf.cli.train_ppo_ray` with all its flags, plus `--mshep.*`."""

import sys

from mshep_rl.cli.console import reported
from mshep_rl.ppo.launcher import launch
from mshep_rl.runtime import credentials, machine

if __name__ == "__main__":
    machine.avoid_compiling()
    with reported():
        launch(credentials.restored_arguments(sys.argv[1:]))
