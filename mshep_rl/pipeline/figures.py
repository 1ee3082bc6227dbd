"""The figures that each stage reports. Shares and accuracies run from 0 to 1."""

from pydantic import BaseModel, ConfigDict, Field


class Figures(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class Verification(Figures):
    """How often each way of choosing among `n` candidates gives a right answer."""

    n: int
    pass_at_1: float
    self_consistency: float
    pass_at_n: float
    prm: float | None = None
    prm_vote: float | None = None
    orm: float | None = None
    orm_vote: float | None = None


class Gain(Figures):
    """The policy's test accuracy minus the starting model's, with a 95% interval that is paired by problem."""

    mean: float
    interval: tuple[float, float] | None


class RewardModelFigures(Figures):
    """A reward model's figures on the problems that were held out of its training."""

    problems: int
    accuracy: float
    majority_class: float
    auc: float | None
    calibration_error: float
    pass_at_1: float
    best_of_n: float


class TrainingFigures(Figures):
    examples: int
    steps: int
    loss: list[float]
    """The mean over each tenth of the training."""
    validation: RewardModelFigures | None = None


class SampleFigures(Figures):
    problems: int
    sampled: int
    distinct: int
    accuracy: float


class LabelFigures(Figures):
    """It also has the rest of the ledger. Given labels have no completions."""

    solutions: int
    steps: int
    completions: int | None = None
    paper_completions: int | None = None
    oracle_agreement: float | None = None


class VerifyFigures(Figures):
    validation: Verification
    test: Verification


class AuditFigures(Figures):
    """The stage's audit.json has all the figures."""

    passed: bool
    verdict: str
    auc: float | None = None
    exploits: list[str] = Field(default_factory=list)


class PpoFigures(Figures):
    iterations: int
    rollouts: int
    accuracies: list[float]
    """The accuracy of each iteration's rollouts."""
    steps_paid: int
    """The number of step rewards that were not 0."""
    grader_timeouts: int
    weight_change: float | None
    """How far the weights moved, as a share of their norm. None if the two models' files cannot be compared."""
    command: str
    generated_tokens: int | None = None
    """Those of the rollouts, and of any Monte-Carlo values."""
    validation_curve: list[tuple[int, float]] = Field(default_factory=list)
    """Iterations, each with the greedy accuracy on some validation problems after it."""


class RolloutFigures(Figures):
    rollouts: int
    right: int


class EvaluateFigures(Figures):
    validation: dict[str, float] = Field(default_factory=dict)
    test: dict[str, float] = Field(default_factory=dict)
    """Each model's greedy accuracy, by its name."""
    gain: Gain | None = None
