"""The table of what `benchmarks.labeling` has measured."""

from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.label_arms import ARMS
from mshep_rl.cli.console import print_table
from mshep_rl.data import write_jsonl
from mshep_rl.data.files import follow_jsonl

Row = dict[str, Any]
"""One line of results.jsonl: an arm, a pool and a seed, with the ledger's counts and the PRM's accuracies."""

RESULTS_FILE = "results.jsonl"


def read_results(folder: Path) -> list[Row]:
    return follow_jsonl(folder / RESULTS_FILE)()


def write_results(folder: Path, results: list[Row]) -> None:
    write_jsonl(folder / RESULTS_FILE, results)


def by_setting(results: list[Row]) -> dict[tuple[int, int, str], list[Row]]:
    """Returns the draws of each pool and arm."""
    groups: dict[tuple[int, int, str], list[Row]] = {}
    for row in sorted(results, key=lambda row: (row["problems"], row["solutions"], list(ARMS).index(row["arm"]))):
        groups.setdefault((row["problems"], row["solutions"], row["arm"]), []).append(row)
    return groups


def print_results(results: list[Row]) -> None:
    groups = by_setting(results)
    rows = []
    for (problems, solutions, arm), draws in groups.items():
        completions, seconds = _mean(draws, "completions"), _mean(draws, "seconds")
        fewer = f" ({draws[0]['paper_completions'] / completions:.1f}×)" if completions else ""
        paper = groups.get((problems, solutions, "paper"))
        faster = f" ({_mean(paper, 'seconds') / seconds:.1f}×)" if paper and completions else ""
        cost = f"{completions:,.0f}{fewer}", f"{_mean(draws, 'generated_tokens'):,.0f}", f"{seconds:.1f}{faster}"
        quality = [_percentages(draws, key) for key in ("agreement", "validation", "test")]
        rows.append((f"{problems} × {solutions}", arm, *cost, *quality))
    print_table(("pool", "arm", "completions", "tokens", "seconds", "oracle, %", "validation, %", "test, %"), rows)


def _mean(draws: list[Row], key: str) -> float:
    return fmean(row[key] for row in draws)


def _percentages(draws: list[Row], key: str) -> str:
    known = [100 * row[key] for row in draws if row.get(key) is not None]
    if not known:
        return "–"
    return f"{fmean(known):.1f} ({', '.join(f'{share:.1f}' for share in known)})"
