"""`mshep run`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mshep_rl.cli.console import AsJson, describe_size, print_table, print_text
from mshep_rl.runtime import credentials

if TYPE_CHECKING:
    from mshep_rl.pipeline.runner import StageState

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
    from mshep_rl.pipeline import runner
    from mshep_rl.pipeline.recipe import load_recipe
    from mshep_rl.pipeline.stage import TRIAL_FOLDER
    from mshep_rl.pipeline.trial import as_trial

    loaded = load_recipe(recipe, overrides or [], out)
    if trial:
        loaded, out = as_trial(loaded), (out or Path("runs") / Path(recipe).name.removesuffix(".yaml")) / TRIAL_FOLDER
    if out is None:
        raise typer.BadParameter("name the run folder", param_hint="--out")
    if dry_run:
        _print_plan(runner.dry_run(loaded, out, until), as_json)
        return
    results = runner.run(loaded, out, until)
    from mshep_rl.experiments.report import write_report

    report = write_report(out.expanduser())
    if as_json:
        print(json.dumps(results))
        return
    if trial:
        print(f"The trial passed: {', '.join(results['seconds'])}. Its folder, {out}, can be deleted.")
        return
    _print_results(results)
    if loaded.note:
        print_text(loaded.note.strip())
    for warning in results["warnings"]:
        logger.warning(warning)
    print(f"All figures are in {out / 'results.json'}, and curves and samples in {report}")


def _print_plan(stages: dict[str, "StageState"], as_json: bool) -> None:
    states = {name: "done" if stage.done else "to run" for name, stage in stages.items()}
    if as_json:
        details = {
            "commands": {name: stage.commands for name, stage in stages.items()},
            "sizes": {name: stage.size for name, stage in stages.items()},
            "estimates": {name: stage.footprint.in_gib() for name, stage in stages.items() if stage.footprint},
            "reasons": {name: stage.reason for name, stage in stages.items() if stage.reason},
        }
        print(json.dumps(credentials.redacted(states | details)))
        return
    for name, stage in stages.items():
        print_text(f"# {name}: {states[name]}" + (f" again, because {stage.reason}" if stage.reason else ""))
        if stage.size:
            print(f"# size: {describe_size(stage.size)}")
        if stage.footprint and stage.footprint.host:
            print(f"# estimate: {stage.footprint}")
        own, *started = stage.commands
        print_text(own)
        if started:
            print_text("\n".join(["# which starts:", *started]))


def _print_results(results: dict[str, Any]) -> None:
    from mshep_rl.experiments.tables import run_table

    print_table(*run_table(results))
    if (gain := results.get("gain")) and gain["interval"]:
        low, high = (100 * bound for bound in gain["interval"])
        start = "SFT" if results.get("fine_tuned", True) else "the starting model"
        print(
            f"Gain over {start} on test: {100 * gain['mean']:+.1f} points "
            f"(paired 95% interval: {low:+.1f} to {high:+.1f})."
        )
    for number, own in enumerate(results.get("rounds", [results]), 1):
        _print_round(own, f"Round {number}. " if "rounds" in results else "")
    for name, figures in results.get("stages", {}).items():
        print(f"{name}: {json.dumps(figures)}")


def _print_round(figures: dict[str, Any], title: str) -> None:
    if (ledger := figures.get("labeling", {})).get("completions"):
        agreement = ledger["oracle_agreement"]
        print(
            f"{title}Labels: {ledger['steps']:,} steps from {ledger['completions']:,} completions "
            f"(the paper's way: {ledger['paper_completions']:,})"
            + ("." if agreement is None else f"; {agreement:.1%} agree with the oracle.")
        )
    if (audit := figures.get("audit")) and audit["passed"]:  # Any other verdict is among the warnings.
        print(f"{title}Audit: {audit['verdict']}")
    if ppo := figures.get("ppo"):
        moved = ppo["weight_change"]
        print(
            f"{title}PPO: {ppo['iterations']} iterations, {ppo['rollouts']:,} rollouts, "
            f"{ppo['steps_paid']:,} non-zero step rewards"
            + ("." if moved is None else f"; the weights moved by {moved:.2g} of their norm.")
        )
