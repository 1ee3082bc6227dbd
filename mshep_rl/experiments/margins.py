"""What an ablation says of its arms' PRMs: how far each is ahead of its rivals, and what it learnt from."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from mshep_rl.evaluation.intervals import over_seeds
from mshep_rl.experiments.cells import Table, with_interval


def margins_table(results: dict[str, Any]) -> Table:
    """Returns how far each arm's PRM is ahead on the test problems and on each further test set, paired by seed."""
    baseline, rows = _verified(results["arms"][results["baseline"]]), list[Sequence[str]]()
    for name, arm in results["arms"].items():
        for test, seeds in _verified(arm).items():
            prm = _each(seeds, "prm")
            baselines = [] if name == results["baseline"] else _each(baseline.get(test, []), "prm")
            margins = [
                _margin(prm, rival) for rival in (_each(seeds, "self_consistency"), _each(seeds, "orm"), baselines)
            ]
            if own := with_interval(over_seeds(prm)):
                rows.append((f"{name} on {test}" if test else name, own, *margins))
    return ("PRM's best of N, ±95%", "test %", "minus vote", "minus ORM", f"minus {results['baseline']}"), rows


def finding_of_verifiers(results: dict[str, Any]) -> str | None:
    """Sets the PRMs against the ORMs. With none it takes the baseline's PRM, and with no other arm the vote."""
    _, rows = margins_table(results)
    for column, rival in ((3, "the ORM's"), (4, f"that of {results['baseline']}"), (2, "the majority vote")):
        if margins := [f"{row[column]} points for {row[0]}" for row in rows if row[column]]:
            return f"The PRM's best of N differs from {rival} by {', '.join(margins)}."
    return None


def labels_table(results: dict[str, Any]) -> Table:
    """Returns what each arm sampled and labelled, in the seeds that all have finished. Equal arms give no rows."""
    arms = {name: labels for name, labels in results.get("labels", {}).items() if any(labels)}
    seeds = [k for k in range(len(results["seeds"])) if all(labels[k] for labels in arms.values())]
    rows: list[Sequence[str]] = []
    for name, labels in arms.items() if seeds else ():
        agreement = over_seeds([labels[k]["oracle_agreement"] for k in seeds])
        rows.append((name, f"{fmean(labels[k]['solutions'] for k in seeds):,.0f}", with_interval(agreement)))
    differ = any(row[1:] != rows[0][1:] for row in rows)
    return ("arm", "distinct solutions sampled", "labels that agree with the oracle, %"), rows if differ else []


def _verified(arm: dict[str, Any]) -> dict[str, list[Any]]:
    """Returns each seed's verification, by the further test set. That of the test problems has the empty name."""
    further = {test: _each(seeds, "verification") for test, seeds in arm.get("tests", {}).items()}
    return {"": arm["verification"]} | further


def _each(seeds: Sequence[dict[str, Any] | None], key: str) -> list[Any]:
    return [seed.get(key) if seed else None for seed in seeds]


def _margin(ours: Sequence[float | None], theirs: Sequence[float | None]) -> str:
    differences = [a - b for a, b in zip(ours, theirs, strict=False) if a is not None and b is not None]
    return with_interval(over_seeds(differences), "+")
