"""`python -m mshep_rl` is `mshep`."""

from mshep_rl.cli import main

main()
