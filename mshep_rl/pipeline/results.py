"""results.json: gathered from the receipts of the finished stages, and read back with types."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.receipts import Receipt
from mshep_rl.pipeline.recipe import CONFIG_FILE, Recipe, load_recipe
from mshep_rl.pipeline.stage import Job, in_round
from mshep_rl.runtime.credentials import redacted

if TYPE_CHECKING:
    from mshep_rl.pipeline.plan import Plan

RESULTS_FILE = "results.json"


class Metrics(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class Verification(Metrics):
    """How often each way of choosing among `n` candidates gives a right answer."""

    n: int
    pass_at_1: float
    self_consistency: float
    pass_at_n: float
    prm: float | None = None
    prm_vote: float | None = None
    orm: float | None = None
    orm_vote: float | None = None


class Gain(Metrics):
    """The policy's test accuracy minus the starting model's, with a 95% interval that is paired by problem."""

    mean: float
    interval: tuple[float, float] | None


class RewardModelMetrics(Metrics):
    """A reward model's metrics on the problems that were held out of its training."""

    problems: int
    accuracy: float
    majority_class: float
    auc: float | None
    calibration_error: float
    pass_at_1: float
    best_of_n: float


class TrainingMetrics(Metrics):
    examples: int
    steps: int
    loss: list[float]
    """The mean over each tenth of the training."""
    validation: RewardModelMetrics | None = None


class SampleMetrics(Metrics):
    problems: int
    sampled: int
    distinct: int
    accuracy: float


class LabelMetrics(Metrics):
    """It also has the rest of the ledger. Given labels have no completions."""

    solutions: int
    steps: int
    completions: int | None = None
    paper_completions: int | None = None
    oracle_agreement: float | None = None


class VerifyMetrics(Metrics):
    validation: Verification
    test: Verification


class AuditMetrics(Metrics):
    """The stage's audit.json has all the metrics."""

    passed: bool
    verdict: str
    auc: float | None = None
    exploits: list[str] = Field(default_factory=list)


class PpoMetrics(Metrics):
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


class RolloutMetrics(Metrics):
    rollouts: int
    right: int


class EvaluateMetrics(Metrics):
    validation: dict[str, float] = Field(default_factory=dict)
    test: dict[str, float] = Field(default_factory=dict)
    """Each model's greedy accuracy, by its name."""
    gain: Gain | None = None


class Validation(Metrics):
    """The metrics on the validation problems. Choose settings by these."""

    greedy: dict[str, float] = Field(default_factory=dict)
    verification: Verification | None = None


class Round(Metrics):
    """A figure is None, or empty, if its stage is not part of the run or has not finished."""

    sampling: SampleMetrics | None = None
    labeling: LabelMetrics | None = None
    reward_models: dict[str, RewardModelMetrics | None] = Field(default_factory=dict)
    verification: Verification | None = None
    validation: Validation = Validation()
    audit: AuditMetrics | None = None
    ppo: PpoMetrics | None = None
    rft: RolloutMetrics | None = None


class FurtherTest(Metrics):
    """The metrics on one of a recipe's further test sets. The verifiers are the first round's."""

    problems: int
    greedy: dict[str, float] = Field(default_factory=dict)
    verification: Verification | None = None


class Run(Round):
    """A run's results. The fields that it shares with a round are those of the first round."""

    folder: Path
    policy: str
    """The policy's name in `greedy`."""
    greedy: dict[str, float] = Field(default_factory=dict)
    """Test accuracy. The starting model is called `sft`, even if the recipe did not fine-tune it."""
    gain: Gain | None = None
    policy_verification: Verification | None = None
    rounds: list[Round] = Field(default_factory=list)
    """Each round's figures, if there are several."""
    retrained: Round | None = None
    """With `retrain`, the figures of the reward models that `policy_verification` uses."""
    tests: dict[str, FurtherTest] = Field(default_factory=dict)
    problems: dict[str, int] = Field(default_factory=dict)
    stages: dict[str, Any] = Field(default_factory=dict)
    """What each of the user's own stages returned."""
    seconds: dict[str, float]
    """The time of each finished stage."""
    warnings: list[str]

    @cached_property
    def recipe(self) -> Recipe:
        """The saved recipe. Reading it imports none of the functions that it names."""
        with user_code.only_reading():
            return load_recipe(self.folder / CONFIG_FILE)

    @cached_property
    def _plan(self) -> "Plan":
        """The built-in stages alone, since a user's stage is a class that would have to be imported."""
        from mshep_rl.pipeline.plan import Plan  # The plan's stages import their metrics from this module.

        with user_code.only_reading():
            return Plan(self.recipe.model_copy(update={"stages": {}}))

    @property
    def model(self) -> str:
        """The folder or the name of the final policy."""
        return Job(self.folder, self.folder).locate(self._plan.policy)

    @property
    def scorers(self) -> dict[str, str]:
        """The last round's `prm` and `orm`, as `load_scorer` takes them."""
        job = Job(self.folder, self.folder)
        return {kind: job.locate(source) for kind, source in self._plan.scorers.items()}


def load_run(out: str | Path) -> Run:
    """Returns the results of the stages that have finished in a run folder."""
    folder = Path(out).expanduser().resolve()
    if not ((folder / RESULTS_FILE).is_file() and (folder / CONFIG_FILE).is_file()):
        raise ConfigError(f"{out} is not a run folder")
    try:
        return Run(**redacted(json.loads((folder / RESULTS_FILE).read_bytes())), folder=folder)
    except (json.JSONDecodeError, ValidationError) as error:
        raise ConfigError(f"{folder / RESULTS_FILE} is damaged: {error}") from None


def collect(receipts: dict[str, Receipt], recipe: Recipe) -> dict[str, Any]:
    """Returns what results.json holds."""
    reports = {name: receipt["report"] for name, receipt in receipts.items()}
    results = {"policy": recipe.policy, "gain": None, **_round(reports, 1)}
    if evaluated := reports.get("evaluate"):
        results |= {"greedy": evaluated["test"], "gain": evaluated.get("gain")}
        results["validation"] = {"greedy": evaluated["validation"], **results["validation"]}
    results |= _named(reports, problems="data", policy_verification="verify_policy")
    if not recipe.sft:
        results["fine_tuned"] = False
    if recipe.verify_model:
        results["verify_model"] = recipe.verify_model
    if recipe.rounds > 1:
        results["rounds"] = [_round(reports, number) for number in range(1, recipe.rounds + 1)]
    if recipe.retrain:
        results["retrained"] = _round(reports, recipe.rounds + 1)
    if recipe.test_sets and "test_sets" in reports:
        found = _named(reports, problems="test_sets", greedy="evaluate_test_sets", verification="verify_test_sets")
        results["tests"] = {name: {key: own[name] for key, own in found.items()} for name in recipe.test_sets}
    if recipe.stages:
        results["stages"] = {name: reports[name] for name in recipe.stages if name in reports}
    results["seconds"] = {name: receipt["seconds"] for name, receipt in receipts.items()}
    results["warnings"] = [f"{name}: {text}" for name, receipt in receipts.items() for text in receipt["warnings"]]
    return dict(redacted(results))  # An earlier release's receipt has the secrets of PPO's command.


def _round(reports: dict[str, Any], number: int) -> dict[str, Any]:
    names = ("sample", "label", "prm", "orm", "verify", "audit", "ppo", "rollouts")
    own = {name: reports[in_round(name, number)] for name in names if in_round(name, number) in reports}
    figures = _named(own, sampling="sample", labeling="label", audit="audit", ppo="ppo", rft="rollouts")
    figures["reward_models"] = {kind: own[kind].get("validation") for kind in ("prm", "orm") if kind in own}
    figures["validation"] = {}
    if "verify" in own:
        figures["verification"] = own["verify"]["test"]
        figures["validation"]["verification"] = own["verify"]["validation"]
    return figures


def _named(reports: dict[str, Any], **stages: str) -> dict[str, Any]:
    return {key: reports[stage] for key, stage in stages.items() if stage in reports}
