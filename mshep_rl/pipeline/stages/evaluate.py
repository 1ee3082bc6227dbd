"""Measures each model's greedy accuracy, and the policy's gain over the starting model, problem by problem."""

from typing import Any, ClassVar

from mshep_rl import evaluation
from mshep_rl.data import write_records
from mshep_rl.evaluation.intervals import paired
from mshep_rl.generation import Sampling
from mshep_rl.generation.generators import Generators
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline import candidates
from mshep_rl.pipeline.figures import EvaluateFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Evaluate
from mshep_rl.pipeline.stage import Job, Output, Source
from mshep_rl.pipeline.stages.generating import GeneratingStage


class EvaluateStage(GeneratingStage):
    models: dict[str, Source]
    """The models by their names in the results. The policy comes last."""
    problems: dict[str, Output]
    evaluate: Evaluate

    may_change: ClassVar[tuple[str, ...]] = ("seed", "workers")

    @property
    def user_files(self) -> dict[str, list[str]]:
        return {f"models.{name}": [model] for name, model in self.models.items() if isinstance(model, str)}

    def check(self, preview: Preview) -> None:
        for model in self.models.values():
            self.check_model(preview, model, "evaluate.max_new_tokens", self.evaluate.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = sum(len(preview.problems(file)) for file in self.problems.values())
        return {"problems": problems, "completions": problems * len(self.models)}

    def footprint(self, preview: Preview) -> Footprint:
        *_, policy = self.models.values()
        settings, records = self.evaluate, preview.sizes[self.name].get("completions", 0)
        return self.generation_footprint(preview, policy, settings.batch_size, settings.max_new_tokens, records)

    def run(self, job: Job) -> EvaluateFigures:
        greedy = Sampling(temperature=0, **self.evaluate.model_dump(exclude={"sft"}))
        figures: dict[str, Any] = {split: {} for split in self.problems}
        right_on_test = []
        problems = {split: job.problems(file) for split, file in self.problems.items()}
        asked = [(problem, 1) for own in problems.values() for problem in own]
        for name, model in self.models.items():
            source = Generators([job.locate(model)], self.task, self.engine, self.workers)
            pools = candidates.draw(source, asked, greedy, 0, job.out, f"answers of {name}")
            for split, answers in candidates.by_split(pools, problems).items():
                write_records(job.out / f"{name}_{split}.jsonl", answers)
                figures[split][name] = evaluation.accuracy(answers)
                if split == "test":
                    right_on_test.append([bool(answer.correct) for answer in answers])
        candidates.remove_work(job.out)
        if len(right_on_test) == 2:
            figures["gain"] = paired(right_on_test[1], right_on_test[0])
        return EvaluateFigures(**figures)
