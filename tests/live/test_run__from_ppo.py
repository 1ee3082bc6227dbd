import os
import subprocess
import sys


def test_with_no_hub_a_dry_run_warns_and_prints_the_commands_but_a_run_stops(tmp_path):
    command = [sys.executable, "-m", "mshep_rl", "run", "mistral-7b-gsm8k", "--until=sft", "--out", tmp_path / "run"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    dry, real = (
        subprocess.run(command + more, env=offline, capture_output=True, text=True) for more in (["--dry-run"], [])
    )
    assert (dry.returncode, dry.stderr.count("Not checked"), real.returncode) == (0, 2, 1)
    assert "# sft: to run\npython -m torch.distributed.run --nproc-per-node 8 " in dry.stdout
