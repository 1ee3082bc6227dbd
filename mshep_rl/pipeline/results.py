"""A run's results.json: the metrics that each stage reports, and the `Run` that gathers them.

Every field here is a key of that file. Shares and accuracies run from 0 to 1.
"""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field

from mshep_rl.config import RawConfig, user_code
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.recipe import CONFIG_FILE, Recipe, load_recipe
from mshep_rl.pipeline.stage import Job, in_round
from mshep_rl.runtime.credentials import redacted

if TYPE_CHECKING:
    from mshep_rl.pipeline.plan import Plan

RESULTS_FILE = "results.json"

Report = Any
"""What a stage's `run` returned, as JSON values. A user's stage may return anything."""


class Metrics(BaseModel):
    """A part of results.json. It keeps the keys that it does not declare, as further attributes."""

    model_config = ConfigDict(extra="allow", frozen=True)

    def as_json(self) -> RawConfig:
        """Returns the keys that it was given, as results.json holds them."""
        return self.model_dump(mode="json", exclude_unset=True)


class SampleMetrics(Metrics):
    problems: int
    sampled: int
    distinct: int
    accuracy: float
    generated_tokens: int | None = None
    """The tokens of all the samples. Earlier releases did not count them."""


class LabelMetrics(Metrics):
    """The size and the cost of a labelling, with the rest of its ledger. Given labels have no cost."""

    solutions: int
    steps: int
    completions: int | None = None
    paper_completions: int | None = None
    oracle_agreement: float | None = None
    problems: int | None = None
    generated_tokens: int | None = None
    seconds: float | None = None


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
    """The mean loss over each tenth of the training."""
    validation: RewardModelMetrics | None = None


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


class VerifyMetrics(Metrics):
    validation: Verification
    test: Verification


class AuditMetrics(Metrics):
    """The audit's verdict. The stage's audit.json has all that it measured."""

    passed: bool
    verdict: str
    auc: float | None = None
    exploits: list[str] = Field(default_factory=list)
    blind_spots: list[str] | None = None
    """None if the audit did not look for any."""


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
    """The tokens of the rollouts, and of any Monte-Carlo values."""
    validation_curve: list[tuple[int, float]] = Field(default_factory=list)
    """Iterations, each with the greedy accuracy on some validation problems after it."""


class RolloutMetrics(Metrics):
    """The solutions that were drawn for RFT, and how many of them were right."""

    rollouts: int
    right: int


class Gain(Metrics):
    """The policy's test accuracy minus the starting model's, with a 95% interval that is paired by problem."""

    mean: float
    interval: tuple[float, float] | None


class EvaluateMetrics(Metrics):
    """Each model's greedy accuracy, by its name."""

    validation: dict[str, float] = Field(default_factory=dict)
    test: dict[str, float] = Field(default_factory=dict)
    gain: Gain | None = None


class Validation(Metrics):
    """The metrics on the validation problems. Choose settings by these."""

    greedy: dict[str, float] = Field(default_factory=dict)
    verification: Verification | None = None


class FurtherTest(Metrics):
    """The metrics on one of a recipe's further test sets. The verifiers are the first round's."""

    problems: int
    greedy: dict[str, float] = Field(default_factory=dict)
    verification: Verification | None = None


class Round(Metrics):
    """The metrics of one round. A field is None, or empty, if its stage is not part of the run or has not finished."""

    sampling: SampleMetrics | None = None
    labeling: LabelMetrics | None = None
    reward_models: dict[str, RewardModelMetrics | None] = Field(default_factory=dict)
    verification: Verification | None = None
    validation: Validation = Validation()
    audit: AuditMetrics | None = None
    ppo: PpoMetrics | None = None
    rft: RolloutMetrics | None = None


class Run(Round):
    """A run's results. The fields that it shares with a round are those of the first round."""

    folder: Path
    policy: str
    """The policy's name in `greedy`."""
    greedy: dict[str, float] = Field(default_factory=dict)
    """Each model's test accuracy. The starting model is called `sft`, even if the recipe did not fine-tune it."""
    gain: Gain | None = None
    fine_tuned: bool = True
    """Whether the recipe fine-tuned the starting model."""
    verify_model: str | None = None
    """The model that wrote the candidates of `verification`, if it is not the starting model."""
    policy_verification: Verification | None = None
    rounds: list[Round] = Field(default_factory=list)
    """Each round's metrics, if there are several."""
    retrained: Round | None = None
    """With `retrain`, the metrics of the reward models that `policy_verification` uses."""
    tests: dict[str, FurtherTest] = Field(default_factory=dict)
    problems: dict[str, int] = Field(default_factory=dict)
    """The number of problems in each split."""
    stages: dict[str, Report] = Field(default_factory=dict)
    """What each of the user's own stages returned."""
    seconds: dict[str, float]
    """The time of each finished stage."""
    warnings: list[str]

    def as_json(self) -> RawConfig:
        return {key: value for key, value in super().as_json().items() if key != "folder"}

    @property
    def every_round(self) -> list[Round]:
        """Each round's metrics, even if there is only one."""
        return self.rounds or [self]

    @cached_property
    def recipe(self) -> Recipe:
        """The saved recipe. Reading it imports none of the functions that it names."""
        with user_code.only_reading():
            return load_recipe(self.folder / CONFIG_FILE)

    @property
    def model(self) -> str:
        """The folder or the name of the final policy."""
        return Job(self.folder, self.folder).locate(self._plan.policy)

    @property
    def scorers(self) -> dict[str, str]:
        """The last round's `prm` and `orm`, as `load_scorer` takes them."""
        job = Job(self.folder, self.folder)
        return {kind: job.locate(source) for kind, source in self._plan.scorers.items()}

    @cached_property
    def _plan(self) -> "Plan":
        """The plan of the built-in stages alone, since a user's stage is a class that would have to be imported."""
        from mshep_rl.pipeline.plan import Plan  # The plan's stages import their metrics from this module.

        with user_code.only_reading():
            return Plan(self.recipe.model_copy(update={"stages": {}}))


def load_run(out: str | Path) -> Run:
    """Returns the results of the stages that have finished in a run folder.

    Args:
        out: The run folder. None of the code that its recipe names is run.

    Example:
        run = mshep_rl.load_run("runs/lab")
        print(run.greedy[run.policy], run.model)
    """
    folder = Path(out).expanduser().resolve()
    if not ((folder / RESULTS_FILE).is_file() and (folder / CONFIG_FILE).is_file()):
        raise ConfigError(f"{out} is not a run folder")
    return read_run(folder)


def read_run(folder: Path) -> Run:
    """Reads a folder's results.json, without the secrets that an earlier release saved in it."""
    file = folder / RESULTS_FILE
    try:
        return Run(**redacted(json.loads(file.read_bytes())), folder=folder)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{file} is damaged: {error}") from None


class Outcome(BaseModel):
    """What a stage's worker leaves for the results."""

    model_config = ConfigDict(extra="allow", frozen=True)

    report: Report = None
    warnings: list[str] = Field(default_factory=list)
    seconds: float = 0.0
    working_seconds: float = 0.0
    """The part of `seconds` that grows with the amount of work."""
    device: str | None = None
    """What it ran on. Earlier releases did not record that."""


def collect(outcomes: Mapping[str, Outcome], recipe: Recipe) -> RawConfig:
    """Arranges the finished stages' reports as results.json holds them. `Run` describes that layout."""
    reports = {name: outcome.report for name, outcome in outcomes.items()}
    results = {"policy": recipe.policy, "gain": None, **_collect_round(reports, 1)}
    if "evaluate" in reports:
        evaluated = reports["evaluate"]
        results |= {"greedy": evaluated["test"], "gain": evaluated.get("gain")}
        results["validation"] = {"greedy": evaluated["validation"], **results["validation"]}
    results |= _pick(reports, problems="data", policy_verification="verify_policy")
    if not recipe.sft:
        results["fine_tuned"] = False
    if recipe.verify_model:
        results["verify_model"] = recipe.verify_model
    if recipe.rounds > 1:
        results["rounds"] = [_collect_round(reports, number) for number in range(1, recipe.rounds + 1)]
    if recipe.retrain:
        results["retrained"] = _collect_round(reports, recipe.rounds + 1)
    if recipe.test_sets and "test_sets" in reports:
        parts = _pick(reports, problems="test_sets", greedy="evaluate_test_sets", verification="verify_test_sets")
        results["tests"] = {name: {key: part[name] for key, part in parts.items()} for name in recipe.test_sets}
    if recipe.stages:
        results["stages"] = {name: reports[name] for name in recipe.stages if name in reports}
    results["seconds"] = {name: outcome.seconds for name, outcome in outcomes.items()}
    results["warnings"] = [f"{name}: {text}" for name, outcome in outcomes.items() for text in outcome.warnings]
    return dict(redacted(results))  # An earlier release's stage record has the secrets of PPO's command.


def _collect_round(all_reports: Mapping[str, Report], number: int) -> RawConfig:
    names = ("sample", "label", "prm", "orm", "verify", "audit", "ppo", "rollouts")
    reports = _pick(all_reports, **{name: in_round(name, number) for name in names})
    metrics = _pick(reports, sampling="sample", labeling="label", audit="audit", ppo="ppo", rft="rollouts")
    metrics["reward_models"] = {kind: reports[kind].get("validation") for kind in ("prm", "orm") if kind in reports}
    metrics["validation"] = {}
    if "verify" in reports:
        metrics["verification"] = reports["verify"]["test"]
        metrics["validation"]["verification"] = reports["verify"]["validation"]
    return metrics


def _pick(reports: Mapping[str, Report], **stages: str) -> dict[str, Report]:
    """Returns each named stage's report under its keyword. A stage that has not finished is left out."""
    return {key: reports[stage] for key, stage in stages.items() if stage in reports}
