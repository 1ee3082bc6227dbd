"""The stage that samples and grades the solutions which the reward models learn from, and removes duplicates."""

from dataclasses import replace
from typing import ClassVar

from mshep_rl.generation import Engine, Generators
from mshep_rl.generation.sampling import Sample, sample_to_file
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.results import SampleMetrics
from mshep_rl.pipeline.stage import Job, Output, Preview, Source, Stage, Tokens, given
from mshep_rl.pipeline.stages.generating import check_generator, generation_footprint, generation_gpus
from mshep_rl.records import distinct_problems

SOLUTIONS = "solutions.jsonl"


class SampleStage(Stage):
    """Writes solutions.jsonl."""

    model: Source
    problems: Output
    sample: Sample
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("workers",)

    def run(self, job: Job) -> SampleMetrics:
        generators = Generators([job.locate(self.model), *self.sample.models], self.task, self.engine, self.workers)
        problems = job.problems(self.problems)
        counts = sample_to_file(generators, problems, self.sample, self.own_seed, job.out / SOLUTIONS)
        accuracy = counts["correct"] / counts["sampled"]
        return SampleMetrics.model_validate({**counts, "distinct": counts["written"], "accuracy": accuracy})

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(model=self.model) | {"sample.models": list(self.sample.models)}

    def check(self, preview: Preview) -> None:
        for model in (self.model, *self.sample.models):
            check_generator(preview, model, self.task, "sample.max_new_tokens", self.sample.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = len(distinct_problems(preview.problems(self.problems))[: self.sample.problems])
        models = 1 + len(self.sample.models)
        return {"problems": problems, "completions": problems * self.sample.n * models}

    def footprint(self, preview: Preview) -> Footprint:
        records = preview.sizes[self.name].get("completions", 0)
        each = [
            generation_footprint(preview, model, self.engine, self.workers, self.sample, records)
            for model in (self.model, *self.sample.models)
        ]
        return replace(each[0], gpu=len(each) * max(own.gpu for own in each))  # They get equal shares of a GPU.

    def tokens(self, preview: Preview) -> Tokens:
        _, response = preview.lengths(self.task, self.model, self.name, self.sample.max_new_tokens)
        return Tokens(generated=preview.sizes[self.name]["completions"] * response)

    def gpus(self) -> dict[str, int]:
        return generation_gpus(self.engine, self.workers)
