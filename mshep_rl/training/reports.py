"""What a training reports. These keys are saved in a run's results and printed by `mshep train-rm --json`."""

from typing import TypedDict


class FitReport(TypedDict):
    examples: int
    examples_seen: int
    """The distinct examples that were in at least one batch."""
    steps: int
    loss: list[float]
    """The mean loss over each tenth of the training."""


class SftReport(FitReport):
    too_long: int
    """The problems that were left out for passing the limit on tokens."""


class SolutionCounts(TypedDict):
    """The solutions that a reward model was not trained on in full."""

    empty: int
    """Those with no step that has a target."""
    too_long: int
    """Those that were left out for passing the limit on tokens."""
    shortened: int
    """Those that lost their last steps to that limit."""
    unlabelled: int
    """Those that were too long to be labelled."""


class Classification(TypedDict):
    """How well scores tell good labels from bad ones."""

    accuracy: float
    majority_class: float
    """The accuracy of always giving the commoner label."""
    auc: float | None
    """The area under the ROC curve. It is None if all the labels are the same."""
    calibration_error: float
    """The expected gap between a score and the share of good labels, over equal bins of score."""


class ValidationReport(Classification):
    """A reward model's metrics on the problems that were held out."""

    problems: int
    labels: int
    candidates_a_problem: float
    pass_at_1: float
    """The accuracy of a random solution to each problem."""
    best_of_n: float
    """The accuracy of the best-scored solution to each problem."""


class RewardModelReport(FitReport, SolutionCounts):
    validation: ValidationReport | None
    """None if no problem was held out."""
