"""The stage that labels the steps of the sampled solutions."""

import math
from statistics import fmean
from typing import ClassVar

from mshep_rl.data import iter_problems, iter_solutions
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import Engine
from mshep_rl.generation.engine import Generators
from mshep_rl.labeling.cost import most_completions, upper_bound
from mshep_rl.labeling.interface import OwnGenerator
from mshep_rl.labeling.references import with_worked_solutions
from mshep_rl.labeling.run import label_to_file
from mshep_rl.labeling.settings import Label
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.results import LabelMetrics
from mshep_rl.pipeline.stage import TASK_RULES, Job, Output, Preview, Source, Stage, given
from mshep_rl.pipeline.stages.generating import check_generator, generation_footprint, generation_gpus

LABELS = "labels.jsonl"

_MEASURED_PROBLEMS = 1000
"""The worked solutions of so many training problems show how many steps a solution has."""
_POSSIBLE_STEP_COUNTS = range(2, 65)
"""The lengths that a dry run allows for where there are no worked solutions."""


class LabelStage(Stage):
    """Writes labels.jsonl, by the method that `label` names."""

    solutions: Output
    completer: Source
    label: Label
    references: Output | None = None
    """The training problems, for a method that needs worked solutions and is given none."""
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("workers",)

    def run(self, job: Job) -> LabelMetrics:
        if self.engine.url:
            completer = Generators([str(self.completer)], self.task, self.engine)
        else:
            completer = Generators([job.locate(self.completer)], self.task, self.engine, self.workers)
        solutions = iter_solutions(job.locate(self.solutions))
        if self.references:
            solutions = with_worked_solutions(solutions, job.problems(self.references))
        report = label_to_file(completer, solutions, self.label, self.own_seed, job.out / LABELS)
        if report["dropped_solutions"] == report["solutions"]:
            raise DataError(
                f"all {report['solutions']} solutions were left out, so a PRM has nothing to learn from. Of their "
                f"{report['problems']} problems, {report['unsolved_problems']} were never solved. Use a stronger "
                "model or easier problems, or keep those with label.adaptive.skip_unsolved=false"
            )
        return LabelMetrics.model_validate(report)

    @property
    def task_keys(self) -> tuple[str, ...]:
        return *TASK_RULES, "oracle"

    @property
    def user_files(self) -> dict[str, list[str]]:
        files = {f"label.{key}": [model] for key, model in self.label.own_models.items()}
        if self.label.references:
            files["label.references"] = [self.label.references]
        if self.label.completer:
            return files | {"completer": [], "label.completer": [self.label.completer]}
        return files | given(completer=self.completer)

    @property
    def functions(self) -> list[str]:
        return self.label.functions

    def gpus(self) -> dict[str, int]:
        """Returns the completer's GPUs, unless a method's own generator needs more."""
        most = generation_gpus(self.engine, self.workers)
        for name, generator in self.label.own_generators.items():
            engine = generator.engine
            if engine and not engine.url and engine.gpus > sum(most.values()):
                most = {f"label.{name}.engine": engine.gpus}
        return most

    def check(self, preview: Preview) -> None:
        label = self.label
        for method in label.methods_in_use:
            method.check(self.task)
        if label.needs_completer and not self.engine.url:
            check_generator(preview, self.completer, self.task, "label.max_new_tokens", label.max_new_tokens)
        for name, generator in label.own_generators.items():
            if not (generator.engine or self.engine).url:
                self._check_own_generator(preview, name, generator)
        if label.references:
            next(iter_problems(label.references), None)

    def size(self, preview: Preview) -> dict[str, int]:
        """Returns the most that there can be, taking a problem's solutions to be as long as its worked one."""
        sampled = preview.sizes[self.solutions.stage]
        if not sampled:
            return {}
        problems = min(sampled["problems"], self.label.problems or sampled["problems"])
        solutions_each = sampled["completions"] // sampled["problems"]
        size = {"problems": problems, "solutions": problems * solutions_each}
        if upper_bound([], self.label) is None:
            return size

        training = preview.splits()["train"][:_MEASURED_PROBLEMS]
        step_counts = [len(self.task.split(problem.solution)) for problem in training if problem.solution]
        if step_counts:
            completions = fmean(most_completions(solutions_each, step_counts, self.label))
            return size | {"completions": round(problems * completions)}
        bounds = most_completions(solutions_each, _POSSIBLE_STEP_COUNTS, self.label)
        per_step = max(bound / (steps - 1) for steps, bound in zip(_POSSIBLE_STEP_COUNTS, bounds, strict=True))
        return size | {"completions_per_step": math.ceil(problems * per_step)}

    def footprint(self, preview: Preview) -> Footprint:
        if self.engine.url or not self.label.needs_completer:
            return Footprint()
        records = preview.sizes[self.name].get("solutions", 0)
        return generation_footprint(preview, self.completer, self.engine, self.workers, self.label, records)

    def _check_own_generator(self, preview: Preview, name: str, generator: OwnGenerator) -> None:
        model = generator.model or self.completer
        preview.check_policy(model)
        preview.check_room(model, f"label.{name}.max_new_tokens", generator.max_new_tokens)
        if generator.task.chat and not preview.tokenizer(model).chat_template:
            raise ConfigError(f"the {name} has no chat template: set label.{name}.model, or label.{name}.chat=false")
