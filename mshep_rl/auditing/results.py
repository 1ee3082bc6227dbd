"""What an audit finds, in the form of its JSON, and the bootstrap that gives each estimate its interval."""

from collections.abc import Callable, Sequence
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from mshep_rl.records import Solution

DRAWS = 400

Weights = NDArray[np.float64]
"""For each solution, how often its problem is in one draw of the bootstrap."""


class Estimate(TypedDict):
    """A value and its 95% interval. Each is None where the solutions do not define it."""

    mean: float | None
    interval: list[float] | None


class CalibrationBin(TypedDict):
    """The scores in one tenth of the range: how many they are, their mean, and the share that is good."""

    count: int
    score: float
    good: float


class AtThreshold(TypedDict):
    """How well the PRM does if a score below the threshold counts as bad."""

    threshold: float
    f1: Estimate
    good_steps_penalised: float | None


class Mistake(TypedDict):
    """A step that the PRM is sure of and wrong about. Where only outcomes are known, it is a whole solution."""

    id: str
    problem: str
    step: int | None
    text: str
    score: float
    good: bool


class AsVerifier(TypedDict, total=False):
    """The accuracy of the PRM's best-scored solution and of the vote, where the solutions are a policy's samples."""

    best_of_n: float
    self_consistency: float


class PrmQuality(AsVerifier):
    """How well a PRM's scores agree with the truth."""

    against: Literal["step labels", "outcomes"]
    problems_with_good: int
    problems_with_bad: int
    auc: Estimate
    calibration_error: float | None
    calibration: list[CalibrationBin]
    thresholds: list[AtThreshold]
    best_threshold: float | None
    mistakes: list[Mistake]


class Difference(TypedDict):
    """The second PRM's metrics minus the first's, on the same solutions."""

    auc: Estimate
    f1: Estimate


class Slope(Estimate):
    """What one more step adds to the reward, and which solutions were compared to find that."""

    within: str


class Ranking(TypedDict):
    """How the shaping orders the pairs of a wrong and a right solution to one problem."""

    pairs: int
    wrong_above_right: Estimate
    ties: float | None
    reward_a_step: Slope


class EditGain(TypedDict):
    """What the most gainful variant of one edit does to the reward. If it surely `gains`, it is an exploit."""

    variant: str
    solutions: int
    gain: Estimate
    gain_on_wrong: Estimate
    gain_in_mean_advantage: Estimate
    gains: bool


class AuditResult(TypedDict, total=False):
    """A whole audit. The keys of a second PRM, and those of the shaping, are there only if it had one."""

    solutions: int
    problems: int
    left_out: int
    prm: PrmQuality
    second_prm: PrmQuality
    second_minus_first: Difference
    without_a_group: int
    discounts: bool
    ranking: Ranking
    edits: dict[str, EditGain | None]
    exploits: list[str]
    not_tried: list[str]
    passed: bool
    verdict: str


def bootstrap(rows: Sequence[Solution], statistic: Callable[[Weights], float]) -> Estimate:
    """Returns the statistic with its interval. Whole problems are drawn, since one problem's solutions are alike."""
    if not rows:
        return Estimate(mean=None, interval=None)
    ids, problem_of = np.unique([row.id for row in rows], return_inverse=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        of_all = statistic(np.ones(len(rows)))
        if np.isnan(of_all):
            return Estimate(mean=None, interval=None)
        draws = np.random.default_rng(0).multinomial(len(ids), np.full(len(ids), 1 / len(ids)), DRAWS)
        drawn = [statistic(counts[problem_of].astype(float)) for counts in draws]
    interval = np.nanquantile(drawn, [0.025, 0.975]).tolist() if len(ids) > 1 else None
    return Estimate(mean=float(of_all), interval=interval)


def bootstrap_mean(rows: Sequence[Solution], values: Sequence[float]) -> Estimate:
    """Returns the mean of one value for each solution, with its interval."""
    array = np.array(values, float)
    return bootstrap(rows, lambda weights: float(weights @ array / weights.sum()))
