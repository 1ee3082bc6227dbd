"""The two stages that write step labels: one labels the sampled solutions, and one takes given labels."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from statistics import fmean
from typing import ClassVar

from pydantic import Field

from mshep_rl.data import Columns, Reading, iter_problems, iter_solutions, local_file, write_records
from mshep_rl.data.formats.math_shepherd import NUMBERING
from mshep_rl.data.sources import is_readable_twice
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import Engine, Generators
from mshep_rl.grading.extract import CALCULATOR_NOTE
from mshep_rl.labeling.cost import most_completions
from mshep_rl.labeling.interface import OwnGenerator
from mshep_rl.labeling.references import with_worked_solutions
from mshep_rl.labeling.run import label_to_file
from mshep_rl.labeling.settings import Label
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.results import LabelMetrics
from mshep_rl.pipeline.stage import TASK_RULES, Job, Output, Preview, Source, Stage, Tokens, given
from mshep_rl.pipeline.stages.generating import USUAL_STEPS, check_generator, generation_footprint, generation_gpus
from mshep_rl.records import PER_STEP_FIELDS, Solution, wordings

LABELS = "labels.jsonl"

_MEASURED_PROBLEMS = 1000
"""The worked solutions of so many training problems show how many steps a solution has."""
_POSSIBLE_STEP_COUNTS = range(2, 65)
"""The lengths that a dry run allows for where there are no worked solutions."""
_SAVINGS = {"fast": 10, "adaptive": 15}
"""About how many times fewer completions than the paper these strategies draw. docs/results.md has the measurements."""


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
        if not any(method.gives_counts for method in self.label.methods_in_use):
            return size

        step_counts = self._step_counts(preview)
        lengths = set(step_counts or _POSSIBLE_STEP_COUNTS)
        most = {steps: most_completions(solutions_each, steps, self.label) for steps in lengths}
        if step_counts:
            return size | {"completions": round(problems * fmean(most[steps] for steps in step_counts))}
        per_step = max(completions / (steps - 1) for steps, completions in most.items())
        return size | {"completions_per_step": math.ceil(problems * per_step)}

    def footprint(self, preview: Preview) -> Footprint:
        if self.engine.url or not self.label.needs_completer:
            return Footprint()
        records = preview.sizes[self.name].get("solutions", 0)
        return generation_footprint(preview, self.completer, self.engine, self.workers, self.label, records)

    def tokens(self, preview: Preview) -> Tokens:
        """Takes a completion to be half a solution. A search draws far fewer than `size` allows for."""
        prompt, response = preview.lengths(self.task, self.solutions, self.solutions.stage, self.label.max_new_tokens)
        solutions = preview.sizes[self.name]["solutions"]
        if not any(method.gives_counts for method in self.label.methods_in_use):
            return Tokens(scored=solutions * (prompt + response))
        prefixes = solutions * (fmean(self._step_counts(preview) or [USUAL_STEPS]) - 1)
        return Tokens(generated=prefixes * self.label.n / _SAVINGS.get(self.label.strategy, 1) * response / 2)

    def _step_counts(self, preview: Preview) -> list[int]:
        training = preview.splits()["train"][:_MEASURED_PROBLEMS]
        return [len(self.task.split(problem.solution)) for problem in training if problem.solution]

    def _check_own_generator(self, preview: Preview, name: str, generator: OwnGenerator) -> None:
        model = generator.model or self.completer
        preview.check_policy(model)
        preview.check_room(model, f"label.{name}.max_new_tokens", generator.max_new_tokens)
        if generator.task.chat and not preview.tokenizer(model).chat_template:
            raise ConfigError(f"the {name} has no chat template: set label.{name}.model, or label.{name}.chat=false")


class GivenLabelsStage(Stage):
    """Writes labels.jsonl from the given labels, without the solutions to held-out problems."""

    labels: str
    held_out: tuple[Output, ...]
    """The problems on which the reward models will be measured. Solutions to them are dropped."""
    skip_bad_rows: bool
    most_rows: int | None = None
    further_tests: dict[str, str] = Field(default_factory=dict)
    """The sources of further test sets, whose problems are held out too."""

    may_change: ClassVar[tuple[str, ...]] = ("further_tests",)

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(labels=self.labels)

    def check(self, preview: Preview) -> None:
        path = local_file(self.labels)
        if path and not is_readable_twice(path):
            raise ConfigError(f"given.labels: no such file: {path}")
        next(self._read())

    def size(self, preview: Preview) -> dict[str, int]:
        return {"solutions": sum(1 for _ in self._read())}

    def run(self, job: Job) -> LabelMetrics:
        held_out = wordings(*(row for file in self.held_out for row in job.problems(file)))
        reading = Reading(Columns(), skip_bad_rows=self.skip_bad_rows, answers_as_given=self.task.has_own_grader)
        for source in self.further_tests.values():
            held_out |= wordings(*iter_problems(source, reading=reading))
        counts = Counter(solutions=0, steps=0, held_out=0)

        def kept() -> Iterator[Solution]:
            for row in self._read():
                if wordings(row) & held_out:
                    counts["held_out"] += 1
                else:
                    counts.update(solutions=1, steps=len(row.steps))
                    yield row

        write_records(job.out / LABELS, kept())
        return LabelMetrics.model_validate(counts)

    def _read(self) -> Iterator[Solution]:
        reading = Reading(skip_bad_rows=self.skip_bad_rows, answers_as_given=self.task.has_own_grader)
        for row in islice(iter_solutions(self.labels, reading=reading), self.most_rows):
            if row.labels is None and not row.too_long:
                raise DataError(f"given.labels: a solution in {self.labels} to {row.problem[:60]!r} has no step labels")
            yield row if self.task.step_rule == "marker" else as_the_policy_writes(row)


def as_the_policy_writes(row: Solution) -> Solution:
    """Returns a row of Math-Shepherd's data without its step numbers and calculator notes, and its answer as a step.

    Otherwise a PRM would be trained on one form of solution, and then score another. Any other row stays as it is.
    """
    is_numbered = bool(row.labels and NUMBERING.match(row.steps[0]))
    has_only_hard_labels = not (row.sources or row.ratings or row.soft_labels)
    if not (is_numbered and has_only_hard_labels):
        return row
    steps = [CALCULATOR_NOTE.sub("", NUMBERING.sub("", step)) or step for step in row.steps]
    work, stated, answer = steps[-1].rpartition("The answer is")
    if not work.strip():
        return row.model_copy(update={"steps": steps})
    changes = {"steps": [*steps[:-1], work.rstrip(), stated + answer]}
    for name in PER_STEP_FIELDS:
        values = getattr(row, name)
        if values:  # Both parts of the last step take its value.
            changes[name] = [*values, values[-1]]
    return row.model_copy(update=changes)
