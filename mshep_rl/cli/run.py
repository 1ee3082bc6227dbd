"""`mshep run`."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from mshep_rl.cli.console import AsJson, print_table

logger = logging.getLogger(__name__)


def run(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a name in recipes/: see `mshep list`.")],
    out: Annotated[Path, typer.Option(help="The run folder. Give it again to resume.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Recipe keys.")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and print the commands.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a recipe's stages: data, sft, sample, label, prm, orm, verify, ppo, evaluate.

    Example: mshep run lab seed=1 --out runs/lab
    """
    from mshep_rl.pipeline import runner
    from mshep_rl.pipeline.recipe import load_recipe

    loaded = load_recipe(recipe, overrides or [])
    if dry_run:
        _print_plan(runner.preview(loaded, out, until, dry_run=True), runner.commands(loaded, out), as_json)
        return
    results = runner.run(loaded, out, until)
    from mshep_rl.pipeline.report import write_report

    report = write_report(out.expanduser())
    if as_json:
        print(json.dumps(results))
        return
    _print_results(results)
    if loaded.note:
        print(loaded.note.strip())
    for warning in results["warnings"]:
        logger.warning(warning)
    print(f"All figures are in {out / 'results.json'}, and curves and samples in {report}")


def _print_plan(stages: dict[str, bool], commands: dict[str, list[str]], as_json: bool) -> None:
    states = {name: "done" if done else "to run" for name, done in stages.items()}
    if as_json:
        print(json.dumps(states | {"commands": {name: commands[name] for name in stages}}))
        return
    for name, state in states.items():
        own, *started = commands[name]
        print(f"# {name}: {state}", own, *["# which starts:"] * bool(started), *started, sep="\n")


def _print_results(results: dict[str, Any]) -> None:
    from mshep_rl.pipeline.tables import run_table

    print_table(*run_table(results))
    if (gain := results.get("gain")) and gain["interval"]:
        low, high = (100 * bound for bound in gain["interval"])
        print(
            f"Gain over SFT on test: {100 * gain['mean']:+.1f} points (paired 95% interval: {low:+.1f} to {high:+.1f})."
        )
    if "completions" in (ledger := results.get("labeling", {})):
        agreement = ledger["oracle_agreement"]
        print(
            f"Labels: {ledger['steps']:,} steps from {ledger['completions']:,} completions "
            f"(the paper's way: {ledger['paper_completions']:,})"
            + ("." if agreement is None else f"; {agreement:.1%} agree with the oracle.")
        )
    if ppo := results.get("ppo"):
        print(
            f"PPO: {ppo['iterations']} iterations, {ppo['rollouts']:,} rollouts, {ppo['steps_paid']:,} non-zero step "
            f"rewards; the weights moved by {ppo['weight_change']:.2g} of their norm."
        )
