"""Measures each model's greedy accuracy, and the policy's gain over the starting model, problem by problem."""

from contextlib import closing
from typing import Any, ClassVar

from mshep_rl import verification
from mshep_rl.data import write_records
from mshep_rl.generation import Engine, Sampling, load_generator, sample_solutions
from mshep_rl.intervals import paired
from mshep_rl.pipeline.figures import EvaluateFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Evaluate
from mshep_rl.pipeline.stage import Job, Output, Source, Stage


class EvaluateStage(Stage):
    models: dict[str, Source]
    """The models by their names in the results. The policy comes last."""
    problems: dict[str, Output]
    evaluate: Evaluate
    engine: Engine

    may_change: ClassVar[tuple[str, ...]] = ("seed",)

    @property
    def user_files(self) -> dict[str, list[str]]:
        return {f"models.{name}": [model] for name, model in self.models.items() if isinstance(model, str)}

    def check(self, preview: Preview) -> None:
        for model in self.models.values():
            self.task.render("", preview.tokenizer(model))
            preview.check_room(model, "evaluate.max_new_tokens", self.evaluate.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = sum(len(preview.problems(file)) for file in self.problems.values())
        return {"problems": problems, "completions": problems * len(self.models)}

    def run(self, job: Job) -> EvaluateFigures:
        greedy = Sampling(temperature=0, **self.evaluate.model_dump(exclude={"sft"}))
        figures: dict[str, Any] = {split: {} for split in self.problems}
        right_on_test = []
        for name, model in self.models.items():
            with closing(load_generator(job.locate(model), self.task, self.engine)) as generator:
                for split, file in self.problems.items():
                    answers = sample_solutions(
                        generator, job.problems(file), 1, greedy, what=f"{split} answers of {name}"
                    )
                    write_records(job.out / f"{name}_{split}.jsonl", answers)
                    figures[split][name] = verification.accuracy(answers)
                    if split == "test":
                        right_on_test.append([bool(answer.correct) for answer in answers])
        if len(right_on_test) == 2:
            figures["gain"] = paired(right_on_test[1], right_on_test[0])
        return EvaluateFigures(**figures)
