"""The command `mshep run`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mshep_rl.cli.console import AsJson, describe_size, print_table, print_text
from mshep_rl.runtime import credentials

if TYPE_CHECKING:
    from mshep_rl.pipeline.checks import StageState
    from mshep_rl.pipeline.results import Run

logger = logging.getLogger(__name__)


def run(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a name in recipes/: see `mshep list`.")],
    out: Annotated[Path | None, typer.Option(help="The run folder. Give it again to resume.")] = None,
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Recipe keys.")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and estimate each stage.")] = False,
    as_json: AsJson = False,
    trial: Annotated[bool, typer.Option("--trial", help="Run every stage on a few rows, in OUT/trial.")] = False,
) -> None:
    """Run a recipe's stages: data, sft, sample, label, prm, orm, verify, audit, ppo, evaluate.

    Example: mshep run lab seed=1 --out runs/lab
    """
    from mshep_rl.pipeline import checks
    from mshep_rl.pipeline.recipe import load_recipe
    from mshep_rl.pipeline.stage import TRIAL_FOLDER

    loaded = load_recipe(recipe, overrides or [], out)
    if trial:
        loaded = checks.as_trial(loaded)
        run_folder = out or Path("runs") / Path(recipe).name.removesuffix(".yaml")
        out = run_folder / TRIAL_FOLDER
    if out is None:
        raise typer.BadParameter("name the run folder", param_hint="--out")
    if dry_run:
        states = checks.dry_run(loaded, out, until)
        if as_json:
            _print_plan_as_json(states)
        else:
            _print_plan(states)
        return

    from mshep_rl.experiments.report import run_and_report  # A dry run need not wait for matplotlib.

    results = run_and_report(loaded, out, until)
    if as_json:
        print(json.dumps(results.as_json()))
    elif trial:
        print(f"The trial passed: {', '.join(results.seconds)}. Its folder, {out}, can be deleted.")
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
    for warning in results.warnings:
        logger.warning(warning)
    print(f"All metrics are in {out / RESULTS_FILE}, and curves and samples in {out / REPORT_FILE}")


def _print_plan(stages: dict[str, "StageState"]) -> None:
    for name, stage in stages.items():
        again = f" again, because {stage.reason}" if stage.reason else ""
        print_text(f"# {name}: {stage.status}{again}")
        if stage.size:
            print(f"# size: {describe_size(stage.size)}")
        if stage.footprint and stage.footprint.host:
            print(f"# estimate: {stage.footprint}")
        own, *started = stage.commands
        print_text(own)
        if started:
            print_text("\n".join(["# which starts:", *started]))


def _print_plan_as_json(stages: dict[str, "StageState"]) -> None:
    plan = {
        **{name: stage.status for name, stage in stages.items()},
        "commands": {name: stage.commands for name, stage in stages.items()},
        "sizes": {name: stage.size for name, stage in stages.items()},
        "estimates": {name: stage.footprint.in_gib() for name, stage in stages.items() if stage.footprint},
        "reasons": {name: stage.reason for name, stage in stages.items() if stage.reason},
    }
    print(json.dumps(credentials.redacted(plan)))
