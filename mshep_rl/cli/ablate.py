"""`mshep ablate` and `mshep report`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from mshep_rl.cli.console import AsJson, describe_size, print_table, print_text
from mshep_rl.errors import RunError


def ablate(
    ablation: Annotated[str, typer.Argument(help="A name in recipes/ablations/, or a YAML file.")],
    out: Annotated[Path, typer.Option(help="The ablation's folder. Give it again to resume.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="The ablation's keys, or its recipe's.")
    ] = None,
    reuse: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Another run or ablation, whose stages may be taken.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check every arm, and list what each seed lacks.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run arms × seeds of a recipe on shared upstream stages, and compare them.

    Example: mshep ablate orm-vs-step --out runs/orm-vs-step
    """
    from mshep_rl.experiments import ablation as ablations
    from mshep_rl.experiments import tables
    from mshep_rl.experiments.report import write_report

    loaded, out = ablations.load_ablation(ablation, overrides or []), out.expanduser()
    if dry_run:
        _print_plan(ablations.dry_run(loaded, out, reuse or []), as_json)
        return
    results = ablations.ablate(loaded, out, reuse or [])
    path = write_report(out)
    if as_json:
        print(json.dumps(results))
    else:
        for header, rows in tables.ablation_tables(results):
            print_table(header, rows)
        print_text(f"{loaded.recipe_for(loaded.names[0], 0).note.strip()}\nCurves, samples and warnings are in {path}")
    if failed := [arm for arm, own in results["arms"].items() if own["failed"]]:
        raise RunError(f"these arms failed, as results.json records: {', '.join(failed)}. The same command tries again")


def _print_plan(left: dict[str, dict[int, dict[str, Any]]], as_json: bool) -> None:
    """In JSON, an arm whose seeds are all in one state has just that state."""
    states = {arm: {seed: " ".join(stages) or "done" for seed, stages in seeds.items()} for arm, seeds in left.items()}
    if as_json:
        print(json.dumps({arm: _in_one_line(seeds) for arm, seeds in states.items()}))
        return
    rows = [(arm, str(seed), state) for arm, seeds in states.items() for seed, state in seeds.items()]
    print_table(("arm", "seed", "to run"), rows)
    sizes: dict[tuple[str, str], dict[str, None]] = {}
    for arm, seeds in left.items():
        for stages in seeds.values():
            for name, stage in stages.items():
                sizes.setdefault((name, describe_size(stage.size)), {})[arm] = None
    if sizes:
        print_table(("stage", "size for each seed", "arms"), [(*key, ", ".join(arms)) for key, arms in sizes.items()])


def _in_one_line(states: dict[int, str]) -> str:
    if len(set(states.values())) == 1:
        return next(iter(states.values()))
    return "; ".join(f"seed {seed}: {state}" for seed, state in states.items())


def report(folder: Annotated[Path, typer.Argument(help="The folder of a run or an ablation.")]) -> None:
    """Write the folder's report.html again.

    Example: mshep report runs/lab
    """
    from mshep_rl.experiments.report import write_report

    print(write_report(folder.expanduser()))
