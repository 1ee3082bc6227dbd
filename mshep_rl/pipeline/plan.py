"""Turns a recipe into its stages, in order. This is the only place that knows how they connect."""

import inspect
import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from mshep_rl import config
from mshep_rl.config import RawConfig, user_code
from mshep_rl.data import read_problems
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.recipe import Recipe, SplitUse
from mshep_rl.pipeline.sections import FurtherModel
from mshep_rl.pipeline.stage import TRIAL_FOLDER, Output, Preview, Source, Stage, in_round
from mshep_rl.pipeline.stages.audit import AuditStage, audited_part
from mshep_rl.pipeline.stages.data import DataStage, FurtherTestsStage
from mshep_rl.pipeline.stages.evaluation import EvaluateStage, VerifyStage
from mshep_rl.pipeline.stages.label import LABELS, GivenLabelsStage, LabelStage
from mshep_rl.pipeline.stages.ppo import PpoStage
from mshep_rl.pipeline.stages.rft import RIGHT, RftStage, RolloutsStage, SearchStage
from mshep_rl.pipeline.stages.sample import SOLUTIONS, SampleStage
from mshep_rl.pipeline.stages.training import OrmStage, PrmStage, RewardModelStage, SftStage
from mshep_rl.records import Problem
from mshep_rl.scoring.card import Kind

TRIAL_LABELS = 256
"""The rows of `given.labels` that a trial reads."""

_RESERVED_NAMES = ("logs", "superseded", TRIAL_FOLDER, "commands", "sizes", "reasons", "estimates")
"""The other folders of a run, and the other keys of a dry run's JSON."""

AnyStage = TypeVar("AnyStage", bound=Stage)


def plan(recipe: Recipe) -> list[Stage]:
    """Returns the recipe's stages, in order."""
    return Plan(recipe).stages


def until(planned: list[Stage], last: str | None) -> list[Stage]:
    """Returns the stages up to the one named `last`, or all of them if that is None."""
    if last is None:
        return planned
    names = [stage.name for stage in planned]
    if last not in names:
        raise ConfigError(f"--until {last}: the stages are {', '.join(names)}")
    return planned[: names.index(last) + 1]


def worth_running(stages: list[Stage], finished: Collection[str], recipe: Recipe) -> list[Stage]:
    """Leaves out the audit of an earlier release's run, if the stages after it have all finished without it.

    The first release had no audit, and the PRM that its run was given may be gone by now.
    """
    if recipe.defaults != 1:
        return stages
    wanted = []
    for number, stage in enumerate(stages, 1):
        later = {other.name for other in stages[number:] if not isinstance(other, AuditStage)}
        comes_too_late = isinstance(stage, AuditStage) and later and later <= set(finished)
        if stage.name in finished or not comes_too_late:
            wanted.append(stage)
    return wanted


class Plan:
    """A recipe's stages, with the policy and the scorers that they end in.

    Each private method adds stages. Meanwhile, `policy` and `scorers` are the latest ones.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._round = 1
        self.stages: list[Stage] = []
        self._data = self._add(DataStage, "data", data=recipe.data)
        start = self._fine_tune("sft", FurtherModel())
        self.policy: Source = start
        self.scorers: dict[Kind, Source] = dict(recipe.given.scorers)

        self._add_round(recipe.trained_reward_models)
        first_scorers = self.scorers
        # A later round trains again only the reward models that the policy learns by, and only if its labels are new.
        retrained = [kind for kind in recipe.trained_reward_models if kind in recipe.used_reward_models]
        while self._round < recipe.rounds:
            self._round += 1
            self._add_round([] if recipe.given.labels else retrained)
        if recipe.retrain:
            self._round += 1
            self._train_reward_models(recipe.trained_reward_models)

        self._round = 1  # The remaining stages belong to no round, so their names get no number.
        self._evaluate("evaluate", start, {split: self._data.file(split) for split in ("validation", "test")})
        if recipe.verify_policy and recipe.method != "sft":
            self._verify("verify_policy", self.policy, self.scorers, {"test": self._problems("verify")})
        self._tests = self._further_tests(start, first_scorers) if recipe.test_sets else None
        for name, keys in recipe.stages.items():
            if keys is not None:
                self._add_users_stage(name, keys)

    def preview(self, root: Path, finished: set[str], dry_run: bool = False) -> Preview:
        """Returns what the stages may look at in their checks. Finished splits are read from the run folder."""
        saved_splits = partial(_saved_splits, root / self._data.name)
        read_splits = saved_splits if self._data.name in finished else self._data.read_splits
        preview = Preview(self._recipe.model, read_splits, self._recipe.split_for("sft"), dry_run)
        for stage in self.stages:
            if isinstance(stage, SftStage | RewardModelStage):
                preview.origins[stage.output] = preview.name_of(stage.base)
        if self._tests:
            for name, file in self._tests.files.items():
                if self._tests.name in finished:
                    preview.readers[file] = partial(read_problems, root / file.path)
                else:
                    preview.readers[file] = partial(self._tests.read, name)
        return preview

    def _add(self, kind: type[AnyStage], name: str, /, **fields: object) -> AnyStage:
        """Adds a stage. Beside `fields`, it gets each of the run's common settings that its class has a field for."""
        recipe = self._recipe
        common = {
            "name": in_round(name, self._round),
            "earlier_rounds": self._round - 1,
            "task": recipe.task,
            "task_has_a_checker": recipe.task.has_own_grader,
            "seed": recipe.seed,
            "engine": recipe.on_cpu(recipe.engine),
            "cpu_dtype": recipe.cpu_dtype,
            "workers": recipe.workers,
            "ranks": recipe.ranks,
            "further_tests": recipe.test_sets,
            "skip_bad_rows": recipe.data.skip_bad_rows,
        }
        stage = kind.model_validate({key: common[key] for key in kind.model_fields if key in common} | fields)
        if stage not in self.stages:  # A further model may be named several times.
            self.stages.append(stage)
        return stage

    def _problems(self, use: SplitUse) -> Output:
        return self._data.file(self._recipe.split_for(use))

    def _fine_tune(self, name: str, further: FurtherModel) -> Source:
        """Adds a model's SFT, which every round shares. A recipe with no `sft` takes the model as it is."""
        recipe = self._recipe
        model = further.model or recipe.model
        if not recipe.sft:
            return model
        limits = [limit for limit in (recipe.sample.problems, recipe.label.problems) if limit]
        return self._add(
            SftStage,
            name,
            name=name,  # It has no round's number.
            model=model,
            problems=self._problems("sft"),
            sft=recipe.on_cpu(recipe.sft),
            unseen=self._data.file("train") if further.unseen else None,
            unseen_count=min(limits, default=None) if further.unseen else None,
        ).output

    def _model(self, name: str | None) -> Source | None:
        """Returns the model that a key names. One of the recipe's further models is fine-tuned first."""
        if name in self._recipe.models:
            return self._fine_tune(f"sft_{name}", self._recipe.models[name])
        return name

    def _add_round(self, kinds_to_train: Sequence[Kind]) -> None:
        """Trains reward models, verifies and audits the scorers if any is new, and then trains the policy."""
        recipe = self._recipe
        self._train_reward_models(kinds_to_train)
        checks = []
        if kinds_to_train or (self.scorers and self._round == 1):
            model = self._model(recipe.verify_model) or self.policy
            problems = {"validation": self._data.file("validation"), "test": self._problems("verify")}
            verify = self._verify("verify", model, self.scorers, problems)
            checks.append(verify.name)
            if "prm" in self.scorers:
                checks.append(self._audit(verify.output / "validation.jsonl").name)
        if recipe.method == "ppo":
            self.policy = self._ppo(after=checks)
        elif recipe.method == "rft":
            self.policy = self._rft()

    def _train_reward_models(self, kinds: Sequence[Kind]) -> None:
        if not kinds:
            return
        recipe = self._recipe
        solutions = self._given_labels() if recipe.given.labels else self._sample()
        base = self._model(recipe.reward_base) or self.policy
        scorers = dict(self.scorers)
        if "prm" in kinds and recipe.prm:
            must_label = recipe.prm.needs_step_labels and not recipe.given.labels
            labelled = self._label(solutions) if must_label else solutions
            prm = self._add(PrmStage, "prm", reward_base=base, solutions=labelled, prm=recipe.on_cpu(recipe.prm))
            scorers["prm"] = prm.output
        if "orm" in kinds and recipe.orm:
            orm = self._add(OrmStage, "orm", reward_base=base, solutions=solutions, orm=recipe.on_cpu(recipe.orm))
            scorers["orm"] = orm.output
        self.scorers = {kind: scorers[kind] for kind in recipe.reward_models}  # The PRM always comes first.

    def _sample(self) -> Output:
        recipe, train = self._recipe, self._data.file("train")
        engine = recipe.on_cpu(recipe.sample.engine or recipe.engine)
        stage = self._add(SampleStage, "sample", model=self.policy, problems=train, sample=recipe.sample, engine=engine)
        return stage.output / SOLUTIONS

    def _label(self, solutions: Output) -> Output:
        recipe, label = self._recipe, self._recipe.label
        stage = self._add(
            LabelStage,
            "label",
            solutions=solutions,
            completer=self._model(label.completer) or self.policy,
            # A further model's name stands for that model, and for no file.
            label=label.model_copy(update={"completer": None}) if label.completer in recipe.models else label,
            references=self._data.file("train") if label.needs_references and not label.references else None,
            engine=recipe.on_cpu(label.engine or recipe.engine),
        )
        return stage.output / LABELS

    def _given_labels(self) -> Output:
        recipe = self._recipe
        held_out = (self._data.file("validation"), self._data.file("test"), self._problems("verify"))
        most_rows = TRIAL_LABELS if recipe.trial else None
        stage = self._add(GivenLabelsStage, "label", labels=recipe.given.labels, held_out=held_out, most_rows=most_rows)
        return stage.output / LABELS

    def _verify(self, name: str, model: Source, scorers: dict[Kind, Source], problems: dict[str, Output]) -> Stage:
        return self._add(VerifyStage, name, model=model, scorers=scorers, problems=problems, verify=self._recipe.verify)

    def _audit(self, candidates: Output) -> Stage:
        recipe, ppo = self._recipe, self._recipe.ppo
        ppo_uses_the_prm = recipe.method == "ppo" and "prm" in ppo.reward_models
        return self._add(
            AuditStage,
            "audit",
            model=self.policy,
            scorers={kind: self.scorers[kind] for kind in ppo.reward_models} if ppo_uses_the_prm else {},
            candidates=candidates,
            shaping=audited_part(ppo.shaping) if ppo_uses_the_prm else None,
            pooling=recipe.pooling,
            stops_ppo=ppo_uses_the_prm and not recipe.ignore_audit,
        )

    def _ppo(self, after: list[str]) -> Output:
        """Adds PPO. It waits for verification and the audit, so that their warnings come before its cost."""
        return self._add(
            PpoStage,
            "ppo",
            model=self.policy,
            scorers={kind: self.scorers[kind] for kind in self._recipe.ppo.reward_models},
            problems=self._problems("ppo"),
            validation=self._data.file("validation"),
            ppo=self._recipe.ppo,
            after=after,
        ).output

    def _rft(self) -> Output:
        """Adds the sampling or the search for right solutions, on PPO's budget, and the fine-tuning on them."""
        recipe = self._recipe
        keep = "all" if recipe.trial else None
        fields = {"model": self.policy, "problems": self._problems("ppo"), "ppo": budget(recipe.ppo), "keep": keep}
        rollouts: Stage
        if recipe.search:
            scorers = {"prm": self.scorers["prm"]}
            rollouts = self._add(SearchStage, "rollouts", search=recipe.search, scorers=scorers, **fields)
        else:
            rollouts = self._add(RolloutsStage, "rollouts", batch_size=recipe.sample.batch_size, **fields)
        right = rollouts.output / RIGHT
        return self._add(RftStage, "rft", model=self.policy, solutions=right, rft=recipe.on_cpu(recipe.rft)).output

    def _evaluate(self, name: str, start: Source, problems: dict[str, Output]) -> None:
        recipe = self._recipe
        models = {"sft": start} if recipe.evaluate.sft else {}
        models[recipe.policy] = self.policy
        self._add(EvaluateStage, name, models=models, problems=problems, evaluate=recipe.evaluate)

    def _further_tests(self, start: Source, scorers: dict[Kind, Source]) -> FurtherTestsStage:
        """Repeats the stages `evaluate` and `verify` on each of the recipe's further test sets."""
        recipe = self._recipe
        splits = {"train", "validation", recipe.split_for("sft"), recipe.split_for("ppo")}
        learnt = {split: self._data.file(split) for split in sorted(splits)}
        if recipe.given.labels and recipe.trained_reward_models:
            learnt["given.labels"] = Output(path="label") / LABELS
        most = recipe.data.test_problems
        tests = self._add(
            FurtherTestsStage, "test_sets", tests=recipe.test_sets, learnt_from=learnt, most_problems=most
        )
        self._evaluate("evaluate_test_sets", start, tests.files)
        if scorers:
            self._verify("verify_test_sets", self._model(recipe.verify_model) or start, scorers, tests.files)
        return tests

    def _add_users_stage(self, name: str, keys: RawConfig) -> None:
        where, earlier = f"stages.{name}", [stage.name for stage in self.stages]
        if not re.fullmatch(r"[a-z]\w*", name, re.ASCII) or name in (*earlier, *_RESERVED_NAMES):
            raise ConfigError(f"{where}: a stage needs a new name, of letters, digits and underscores")
        type_name = keys.get("type")
        kind = user_code.find(str(type_name)) if user_code.is_function_name(type_name) else None
        if not (inspect.isclass(kind) and issubclass(kind, Stage)) or kind.run is Stage.run:
            raise ConfigError(f"{where}.type must be the module:Class of a mshep_rl.Stage that has a `run`")
        common = {"name": name, "task": self._recipe.task, "seed": self._recipe.seed}
        stage = config.validate(kind, keys | common, where)
        unknown = sorted({*stage.needs, *stage.after} - set(earlier))
        if unknown:
            raise ConfigError(f"{where} needs the stage {unknown[0]}, but those before it are {', '.join(earlier)}")
        self.stages.append(stage)


def _saved_splits(folder: Path) -> dict[str, list[Problem]]:
    return {file.stem: read_problems(file) for file in sorted(folder.glob("*.jsonl"))}
