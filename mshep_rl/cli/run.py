"""The command `mshep run`."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mshep_rl.cli import plans
from mshep_rl.cli.console import AsJson, print_table, print_text
from mshep_rl.runtime import progress

if TYPE_CHECKING:
    from mshep_rl.pipeline.results import Run


def run(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a name in recipes/: see `mshep list`.")],
    out: Annotated[Path | None, typer.Option(help="The run folder. Give it again to resume.")] = None,
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Recipe keys.")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and estimate each stage.")] = False,
    as_json: AsJson = False,
    trial: Annotated[bool, typer.Option("--trial", help="Run every stage on a few rows, in OUT/trial.")] = False,
    gpu_memory: Annotated[
        float | None, typer.Option(metavar="GIB", help="With --dry-run: plan for GPUs of this size, on any machine.")
    ] = None,
) -> None:
    """Run a recipe's stages: data, sft, sample, label, prm, orm, verify, audit, ppo, evaluate.

    Example: mshep run lab seed=1 --out runs/lab
    """
    if gpu_memory is not None and not 0 < gpu_memory < math.inf:
        raise typer.BadParameter("give the GiB of one GPU, such as 24", param_hint="--gpu-memory")
    if gpu_memory and not dry_run:
        raise typer.BadParameter("it only plans, so it needs --dry-run", param_hint="--gpu-memory")
    if out is None and not (trial or dry_run):
        raise typer.BadParameter("name the run folder", param_hint="--out")

    from mshep_rl.models.footprint import GIB
    from mshep_rl.pipeline import checks
    from mshep_rl.pipeline.recipe import load_recipe
    from mshep_rl.pipeline.stage import TRIAL_FOLDER

    run_folder = out or Path("runs") / Path(recipe).name.removesuffix(".yaml")
    whole = load_recipe(recipe, overrides or [], run_folder)
    loaded, out = (checks.as_trial(whole), run_folder / TRIAL_FOLDER) if trial else (whole, run_folder)
    if dry_run:
        states = checks.dry_run(loaded, out, until, gpu_memory=(gpu_memory or 0) * GIB)
        if as_json:
            plans.print_as_json(states)
        else:
            plans.print_stages(states)
            plans.print_fit(states, gpu_memory)
            plans.print_times(states, out / TRIAL_FOLDER)
        return

    from mshep_rl.experiments.report import run_and_report  # A dry run need not wait for matplotlib.

    results = run_and_report(loaded, out, until)
    if as_json:
        print(json.dumps(results.as_json()))
    elif trial:
        print(f"The trial passed: {', '.join(results.seconds)}. A dry run reads its rates from {out}.")
        plans.print_times(checks.dry_run(whole, run_folder, until), out)
    else:
        _print_results(results, loaded.note, out)


def _print_results(results: "Run", note: str, out: Path) -> None:
    from mshep_rl.experiments.report import REPORT_FILE
    from mshep_rl.experiments.summary import run_summary, run_table
    from mshep_rl.pipeline.results import RESULTS_FILE

    print_table(*run_table(results))
    for line in run_summary(results):
        print(line)
    if note:
        print_text(note.strip())
    warnings = [warning.split(": ", 1) for warning in results.warnings]
    for stage, warning in warnings:  # Only those of stages that an earlier command finished are new to the display.
        progress.pass_on_warning(stage, warning)
    if warnings:
        stages = dict.fromkeys(stage for stage, _ in warnings)
        print(f"Read the warnings of {', '.join(stages)}, which are above and in the report.")
    print(f"All metrics are in {out / RESULTS_FILE}, and curves and samples in {out / REPORT_FILE}")
