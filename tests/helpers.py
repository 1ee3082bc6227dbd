import subprocess
import time
from pathlib import Path

import psutil
from typer.testing import CliRunner

from mshep_rl.cli import app

ROOT = Path(__file__).parents[1]


def mshep(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=300):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


def wide_model(architecture="llama", **options):
    """The same untrained model each time, just wide enough to be packed."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 12, "hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 64}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
    if architecture == "mistral":
        sizes["sliding_window"] = None
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **sizes | options)).eval()


def stage_of(recipe, name):
    from mshep_rl.pipeline.plan import plan

    return next(stage for stage in plan(recipe) if stage.name == name)


def unpack_saved(version, folder):
    """Unpacks the run folders and files that this format version saved."""
    subprocess.run(["tar", "-xzf", ROOT / f"tests/data/version_{version}.tar.gz", "-C", folder], check=True)
