"""results.json: gathered from the receipts of the finished stages, and read back with types."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.figures import (
    AuditFigures,
    Figures,
    Gain,
    LabelFigures,
    PpoFigures,
    RewardModelFigures,
    RolloutFigures,
    SampleFigures,
    Verification,
)
from mshep_rl.pipeline.plan import Plan, in_round
from mshep_rl.pipeline.receipts import Receipt
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.run_folder import CONFIG_FILE, RESULTS_FILE
from mshep_rl.pipeline.stage import Job
from mshep_rl.runtime.credentials import redacted


class Validation(Figures):
    """The figures on the validation problems. Choose settings by these."""

    greedy: dict[str, float] = Field(default_factory=dict)
    verification: Verification | None = None


class Round(Figures):
    """A figure is None, or empty, if its stage is not part of the run or has not finished."""

    sampling: SampleFigures | None = None
    labeling: LabelFigures | None = None
    reward_models: dict[str, RewardModelFigures | None] = Field(default_factory=dict)
    verification: Verification | None = None
    validation: Validation = Validation()
    audit: AuditFigures | None = None
    ppo: PpoFigures | None = None
    rft: RolloutFigures | None = None


class FurtherTest(Figures):
    """The figures on one of a recipe's further test sets. The verifiers are the first round's."""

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
    def _plan(self) -> Plan:
        """The built-in stages alone, since a user's stage is a class that would have to be imported."""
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
