"""Times the grouping of real answers for a vote, beside comparing each answer with the first of every group.

Each figure is from a fresh process, so it includes the start of SymPy's worker. The plain way is stopped at `--limit`.

Example: python -m benchmarks.voting best_of_n_completions.jsonl
"""

import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context

import typer

from mshep_rl.cli.console import print_table
from mshep_rl.data import Reading, iter_solutions
from mshep_rl.evaluation.voting import MathsVotes
from mshep_rl.grading import extract_answer, grade_answer
from mshep_rl.records import by_problem

Pools = list[list[str | None]]


def _plain(pools: Pools, limit: float) -> tuple[str, ...]:
    started, groups = time.perf_counter(), 0
    for answers in pools:
        firsts: list[str] = []
        for answer in dict.fromkeys(filter(None, answers)):
            for first in firsts:
                if time.perf_counter() - started > limit:
                    return f"over {limit:g}", "unfinished", ""
                if grade_answer(answer, first).correct:
                    break
            else:
                firsts.append(answer)
        groups += len(firsts)
    return f"{time.perf_counter() - started:.2f}", str(groups), ""


def _ours(pools: Pools, limit: float) -> tuple[str, ...]:
    started, votes = time.perf_counter(), MathsVotes()
    groups = sum(len(set(votes.cast(answers)) - {None}) for answers in pools)
    return f"{time.perf_counter() - started:.2f}", str(groups), str(votes.timeouts)


def main(pool: str, problems: int = 3, limit: float = 30) -> None:
    solutions = islice(by_problem(iter_solutions(pool, reading=Reading(skip_bad_rows=True))), problems)
    pools = [[extract_answer(row.text) for row in group] for group in solutions]
    most, rows = max(map(len, pools)), []
    for name, way, count in [*(("ours", _ours, most // part) for part in (8, 4, 2, 1)), ("plain", _plain, most)]:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows.append((name, str(count), *process.submit(way, [own[:count] for own in pools], limit).result()))
    print_table((f"{len(pools)} problems", "candidates each", "seconds", "groups", "time-outs"), rows)


if __name__ == "__main__":
    typer.run(main)
