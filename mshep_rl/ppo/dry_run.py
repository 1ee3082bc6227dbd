"""What `--mshep.dry_run` prints, once every check has passed."""

from pathlib import Path
from typing import Any

from mshep_rl.errors import ConfigError
from mshep_rl.models import load_config
from mshep_rl.models.footprint import ModelSize, warn_of_shortages
from mshep_rl.ppo import batches, footprint
from mshep_rl.ppo.checks import inputs, placement


def print_dry_run(flags: dict[str, Any], needed: dict[str, int], gpu: bool) -> None:
    if gpu:
        print(f"GPUs: {placement.describe_demand(needed)}.")
    else:
        print("GPUs: none. These flags were checked for the CPU adapter, so repeat the dry run where you will train.")
    if prompts := inputs.count_prompts(flags):
        print(f"Size: {batches.describe_schedule(prompts, flags)}")
    else:
        print("Size: not known, since only OpenRLHF can read these prompts. Their number and columns were not checked.")
    try:
        size = ModelSize.of(load_config(flags["actor.model_name_or_path"]))
    except ConfigError:
        print("Dry run: nothing was started. The actor did not load here, so it was not checked.")
        return
    estimate = footprint.estimate(flags, size, gpu)
    print(f"Estimate: {estimate}.")
    warn_of_shortages({"PPO": estimate}, Path(flags["ckpt.output_dir"]))
    print("Dry run: nothing is refused, and nothing was started.")
