"""The commands `mshep ablate` and `mshep report`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mshep_rl.cli.console import AsJson, describe_size, print_table, print_text
from mshep_rl.errors import RunError

if TYPE_CHECKING:
    from mshep_rl.experiments.ablation import StagesLeft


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
    from mshep_rl.experiments.report import write_report
    from mshep_rl.experiments.summary import ablation_tables

    loaded = ablations.load_ablation(ablation, overrides or [])
    out = out.expanduser()
    if dry_run:
        _print_plan(ablations.dry_run(loaded, out, reuse or []), as_json)
        return

    results = ablations.ablate(loaded, out, reuse or [])
    report_file = write_report(out)
    if as_json:
        print(json.dumps(results.as_json()))
    else:
        for table in ablation_tables(results):
            print_table(*table)
        note = loaded.recipe_for(loaded.names[0], 0).note
        print_text(f"{note.strip()}\nCurves, samples and warnings are in {report_file}")
    failed = [name for name, arm in results.arms.items() if arm.failed]
    if failed:
        raise RunError(f"these arms failed, as results.json records: {', '.join(failed)}. The same command tries again")


def report(folder: Annotated[Path, typer.Argument(help="The folder of a run or an ablation.")]) -> None:
    """Write the folder's report.html again.

    Example: mshep report runs/lab
    """
    from mshep_rl.experiments.report import write_report

    print(write_report(folder.expanduser()))


def _print_plan(left: "StagesLeft", as_json: bool) -> None:
    """Prints what each seed lacks. In JSON, an arm has one text, which names the seeds only if they differ."""
    states = {arm: {seed: " ".join(stages) or "done" for seed, stages in seeds.items()} for arm, seeds in left.items()}
    if as_json:
        print(json.dumps({arm: _in_one_line(seeds) for arm, seeds in states.items()}))
        return
    rows = [(arm, str(seed), state) for arm, seeds in states.items() for seed, state in seeds.items()]
    print_table(("arm", "seed", "to run"), rows)
    arms_by_size: dict[tuple[str, str], list[str]] = {}
    for arm, seeds in left.items():
        sizes = [(name, describe_size(stage.size)) for stages in seeds.values() for name, stage in stages.items()]
        for size in dict.fromkeys(sizes):
            arms_by_size.setdefault(size, []).append(arm)
    if arms_by_size:
        rows = [(name, size, ", ".join(arms)) for (name, size), arms in arms_by_size.items()]
        print_table(("stage", "size for each seed", "arms"), rows)


def _in_one_line(states: dict[int, str]) -> str:
    if len(set(states.values())) == 1:
        return next(iter(states.values()))
    return "; ".join(f"seed {seed}: {state}" for seed, state in states.items())
