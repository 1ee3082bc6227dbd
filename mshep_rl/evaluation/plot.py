# TEMPORARY: delete this file once experiments/ uses evaluation/curve.py.
from typing import Any

from mshep_rl.evaluation.curve import CurvePoint, accuracy_curve, plot_curve


def accuracy_against_n(pools: Any, draws: int = 20, seed: int = 0) -> list[dict[str, Any]]:
    return [point.as_json() for point in accuracy_curve(pools, draws, seed)]


def plot_against_n(curve: Any) -> Any:
    return plot_curve([CurvePoint.from_json(point) for point in curve])
