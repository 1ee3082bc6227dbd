"""Turns a recipe into its stages, in order. This is the only place that knows how they connect."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mshep_rl.data import read_problems
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.pipeline.sections import FurtherModel
from mshep_rl.pipeline.stage import Output, Source, Stage, in_round
from mshep_rl.pipeline.stages.audit import AuditStage, audited_part
from mshep_rl.pipeline.stages.data import DataStage
from mshep_rl.pipeline.stages.evaluate import EvaluateStage
from mshep_rl.pipeline.stages.further_tests import FurtherTestsStage
from mshep_rl.pipeline.stages.given_labels import GivenLabelsStage
from mshep_rl.pipeline.stages.label import LABELS, LabelStage
from mshep_rl.pipeline.stages.ppo import PpoStage
from mshep_rl.pipeline.stages.reward_model import OrmStage, PrmStage
from mshep_rl.pipeline.stages.rft import RIGHT, RftStage, RolloutsStage
from mshep_rl.pipeline.stages.sample import SOLUTIONS, SampleStage
from mshep_rl.pipeline.stages.search import SearchStage
from mshep_rl.pipeline.stages.sft import SftStage
from mshep_rl.pipeline.stages.verify import VerifyStage
from mshep_rl.pipeline.users_stage import users_stage
from mshep_rl.records import Problem
from mshep_rl.scoring.card import Kind

TRIAL_LABELS = 256
"""The rows of `given.labels` that a trial reads."""

AnyStage = TypeVar("AnyStage", bound=Stage)


def plan(recipe: Recipe) -> list[Stage]:
    return Plan(recipe).stages


def until(planned: list[Stage], last: str | None) -> list[Stage]:
    names = [stage.name for stage in planned]
    if last is not None and last not in names:
        raise ConfigError(f"--until {last}: the stages are {', '.join(names)}")
    return planned[: names.index(last) + 1] if last else planned


def worth_running(planned: list[Stage], finished: Collection[str]) -> list[Stage]:
    """Leaves out a stage that only advises, if the stages that it would advise have all finished without it."""
    wanted = []
    for number, stage in enumerate(planned, 1):
        later = [other.name for other in planned[number:] if not other.only_advises]
        if not (
            stage.only_advises and stage.name not in finished and later and all(name in finished for name in later)
        ):
            wanted.append(stage)
    return wanted


class Plan:
    """A recipe's stages, with the policy and the scorers that they end in."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._round, self._engine = recipe, 1, recipe.on_cpu(recipe.engine)
        self.stages: list[Stage] = []
        self._data = self._add(
            DataStage,
            "data",
            data=recipe.data,
            further_tests=recipe.test_sets,
            task_has_a_checker=recipe.task.checker is not None,
        )
        start = self._fine_tune("sft", FurtherModel())
        self.policy: Source = start
        self.scorers: dict[Kind, Source] = {
            kind: name for kind in recipe.reward_models if (name := getattr(recipe.given, kind))
        }
        first_scorers: dict[Kind, Source] = {}
        for self._round in range(1, recipe.rounds + 1):
            trained = self._train_reward_models(self._kinds_to_train())
            self.scorers = {
                kind: source for kind in recipe.reward_models if (source := trained.get(kind) or self.scorers.get(kind))
            }
            first_scorers = first_scorers or self.scorers
            verified = []
            if trained or (self.scorers and self._round == 1):
                model = self._model(recipe.verify_model) or self.policy
                verified.append(self._verify("verify", model, "validation", "test").name)
                if "prm" in self.scorers:
                    verified.append(self._audit(self.stages[-1].output / "validation.jsonl").name)
            if recipe.method == "ppo":
                self.policy = self._ppo(after=verified)
            elif recipe.method == "rft":
                self.policy = self._rft()
        if recipe.retrain:
            self._round += 1
            self.scorers = self.scorers | self._train_reward_models(list(recipe.trained_reward_models))
        self._round = 1
        self._evaluate("evaluate", start, {split: self._data.file(split) for split in ("validation", "test")})
        if recipe.verify_policy and recipe.method != "sft":
            self._verify("verify_policy", self.policy, "test")
        self._tests = self._further_tests(start, first_scorers) if recipe.test_sets else None
        for name, keys in recipe.stages.items():
            if keys is not None:
                self.stages.append(users_stage(name, keys, recipe, [stage.name for stage in self.stages]))

    def preview(self, root: Path, finished: set[str], dry_run: bool = False) -> Preview:
        """Returns what the stages may look at in their checks. Finished splits are read from the run folder."""
        read = partial(_saved_splits, root / self._data.name) if self._data.name in finished else self._data.read_splits
        preview = Preview(self._recipe.model, read, self._recipe.split_for("sft"), dry_run)
        preview.origins = {stage.output: stage.model for stage in self.stages if isinstance(stage, SftStage)}
        if tests := self._tests:
            for name, file in tests.files.items():
                saved = partial(read_problems, root / file.path)
                preview.readers[file] = saved if tests.name in finished else partial(tests.read, name)
        return preview

    def _add(self, kind: type[AnyStage], name: str, **fields: Any) -> AnyStage:
        stage = kind(name=in_round(name, self._round), task=self._recipe.task, seed=self._recipe.seed, **fields)
        self.stages.append(stage)
        return stage

    def _problems(self, use: str) -> Output:
        return self._data.file(self._recipe.split_for(use))

    def _fine_tune(self, name: str, further: FurtherModel) -> Source:
        """Every round shares the stage. A recipe with no `sft` takes the model as it is."""
        recipe = self._recipe
        if not recipe.sft:
            return further.model or recipe.model
        labelled_problems = min(filter(None, (recipe.sample.problems, recipe.label.problems)), default=None)
        stage = SftStage(
            name=name,
            task=recipe.task,
            seed=recipe.seed,
            model=further.model or recipe.model,
            problems=self._problems("sft"),
            sft=recipe.on_cpu(recipe.sft),
            ranks=recipe.ranks,
            unseen=self._data.file("train") if further.unseen else None,
            unseen_count=labelled_problems if further.unseen else None,
        )
        if stage not in self.stages:
            self.stages.append(stage)
        return stage.output

    def _model(self, name: str | None) -> Source | None:
        """Returns the model that a key names. One of the recipe's further models is fine-tuned first."""
        if name in self._recipe.models:
            return self._fine_tune(f"sft_{name}", self._recipe.models[name])
        return name

    def _kinds_to_train(self) -> list[Kind]:
        """A later round trains anew only the reward models that the policy learns by, and only on new labels."""
        recipe = self._recipe
        if self._round == 1:
            return list(recipe.trained_reward_models)
        if recipe.given.labels:
            return []
        return [kind for kind in recipe.trained_reward_models if kind in recipe.used_reward_models]

    def _train_reward_models(self, kinds: list[Kind]) -> dict[Kind, Output]:
        if not kinds:
            return {}
        recipe = self._recipe
        solutions = self._given_labels() if recipe.given.labels else self._sample()
        common = {"reward_base": self._model(recipe.reward_base) or self.policy, "ranks": recipe.ranks}
        trained: dict[Kind, Output] = {}
        if "prm" in kinds and recipe.prm:
            labelled = solutions if recipe.given.labels or recipe.prm.is_implicit else self._label(solutions)
            trained["prm"] = self._add(
                PrmStage, "prm", solutions=labelled, prm=recipe.on_cpu(recipe.prm), **common
            ).output
        if "orm" in kinds and recipe.orm:
            trained["orm"] = self._add(
                OrmStage, "orm", solutions=solutions, orm=recipe.on_cpu(recipe.orm), **common
            ).output
        return trained

    def _sample(self) -> Output:
        recipe = self._recipe
        stage = self._add(
            SampleStage,
            "sample",
            model=self.policy,
            problems=self._data.file("train"),
            sample=recipe.sample,
            engine=recipe.on_cpu(recipe.sample.engine or recipe.engine),
            workers=recipe.workers,
        )
        return stage.output / SOLUTIONS

    def _label(self, solutions: Output) -> Output:
        recipe = self._recipe
        takes_the_training_problems = recipe.label.needs_references and not recipe.label.references
        completer, label = self._model(recipe.label.completer), recipe.label
        if label.completer in recipe.models:  # The name stands for that model, and for no file.
            label = label.model_copy(update={"completer": None})
        stage = self._add(
            LabelStage,
            "label",
            solutions=solutions,
            completer=completer or self.policy,
            label=label,
            references=self._data.file("train") if takes_the_training_problems else None,
            engine=recipe.on_cpu(recipe.label.engine or recipe.engine),
            workers=recipe.workers,
        )
        return stage.output / LABELS

    def _given_labels(self) -> Output:
        recipe = self._recipe
        held_out = self._data.file("validation"), self._data.file("test"), self._problems("verify")
        stage = self._add(
            GivenLabelsStage,
            "label",
            labels=recipe.given.labels,
            held_out=held_out,
            further_tests=recipe.test_sets,
            skip_bad_rows=recipe.data.skip_bad_rows,
            most_rows=TRIAL_LABELS if recipe.trial else None,
        )
        return stage.output / LABELS

    def _verify(self, name: str, model: Source, *splits: str) -> Stage:
        files = {"validation": self._data.file("validation"), "test": self._problems("verify")}
        return self._verify_on(name, model, self.scorers, {split: files[split] for split in splits})

    def _verify_on(self, name: str, model: Source, scorers: dict[Kind, Source], problems: dict[str, Output]) -> Stage:
        return self._add(
            VerifyStage,
            name,
            model=model,
            scorers=scorers,
            problems=problems,
            verify=self._recipe.verify,
            engine=self._engine,
            workers=self._recipe.workers,
            cpu_dtype=self._recipe.cpu_dtype,
        )

    def _audit(self, candidates: Output) -> Stage:
        recipe, ppo = self._recipe, self._recipe.ppo
        is_paid = recipe.method == "ppo" and "prm" in ppo.reward_models
        return self._add(
            AuditStage,
            "audit",
            model=self.policy,
            scorers={kind: self.scorers[kind] for kind in ppo.reward_models} if is_paid else {},
            candidates=candidates,
            shaping=audited_part(ppo.shaping) if is_paid else None,
            pooling=recipe.pooling,
            stops_ppo=is_paid and not recipe.ignore_audit,
            cpu_dtype=recipe.cpu_dtype,
        )

    def _ppo(self, after: list[str]) -> Output:
        """PPO waits for verification and the audit, so that their warnings come before its cost."""
        recipe = self._recipe
        return self._add(
            PpoStage,
            "ppo",
            model=self.policy,
            scorers={kind: self.scorers[kind] for kind in recipe.ppo.reward_models},
            problems=self._problems("ppo"),
            validation=self._data.file("validation"),
            ppo=recipe.ppo,
            earlier_rounds=self._round - 1,
            cpu_dtype=recipe.cpu_dtype,
            after=after,
        ).output

    def _rft(self) -> Output:
        recipe = self._recipe
        fields: dict[str, Any] = {
            "model": self.policy,
            "problems": self._problems("ppo"),
            "ppo": budget(recipe.ppo),
            "earlier_rounds": self._round - 1,
            "engine": self._engine,
            "workers": recipe.workers,
            "keep": "all" if recipe.trial else None,
        }
        rollouts: Stage
        if recipe.search:
            fields |= {"scorers": {"prm": self.scorers["prm"]}, "cpu_dtype": recipe.cpu_dtype}
            rollouts = self._add(SearchStage, "rollouts", search=recipe.search, **fields)
        else:
            rollouts = self._add(RolloutsStage, "rollouts", batch_size=recipe.sample.batch_size, **fields)
        right, settings = rollouts.output / RIGHT, recipe.on_cpu(recipe.rft)
        return self._add(RftStage, "rft", model=self.policy, solutions=right, rft=settings, ranks=recipe.ranks).output

    def _evaluate(self, name: str, start: Source, problems: dict[str, Output]) -> None:
        recipe = self._recipe
        models = {"sft": start} if recipe.evaluate.sft else {}
        models[recipe.policy] = self.policy
        self._add(
            EvaluateStage,
            name,
            models=models,
            problems=problems,
            evaluate=recipe.evaluate,
            engine=self._engine,
            workers=recipe.workers,
        )

    def _further_tests(self, start: Source, scorers: dict[Kind, Source]) -> FurtherTestsStage:
        """Repeats the stages `evaluate` and `verify` on each of the recipe's further test sets."""
        recipe = self._recipe
        splits = {"train", "validation", recipe.split_for("sft"), recipe.split_for("ppo")}
        learnt_from = {split: self._data.file(split) for split in sorted(splits)}
        if recipe.given.labels and recipe.trained_reward_models:
            learnt_from["given.labels"] = Output(path="label") / LABELS
        tests = self._add(
            FurtherTestsStage,
            "test_sets",
            tests=recipe.test_sets,
            learnt_from=learnt_from,
            most_problems=recipe.data.test_problems,
            skip_bad_rows=recipe.data.skip_bad_rows,
            task_has_a_checker=recipe.task.checker is not None,
        )
        self._evaluate("evaluate_test_sets", start, tests.files)
        if scorers:
            self._verify_on("verify_test_sets", self._model(recipe.verify_model) or start, scorers, tests.files)
        return tests


def _saved_splits(folder: Path) -> dict[str, list[Problem]]:
    return {file.stem: read_problems(file) for file in sorted(folder.glob("*.jsonl"))}
