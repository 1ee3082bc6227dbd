"""Holds a Ray cluster as `ray start --head` would, but on loopback and with no API server. Writes its address."""

import sys
import time
from pathlib import Path

from mshep_rl.cli.console import reported
from mshep_rl.data import write_text
from mshep_rl.ppo import cluster

if __name__ == "__main__":
    request = cluster.ClusterRequest(gpus={"anyone": int(sys.argv[2])}, logical_gpus=True)
    with reported(), cluster.connected(request):
        import ray

        write_text(Path(sys.argv[1]), [ray.get_runtime_context().gcs_address])
        time.sleep(3600)
