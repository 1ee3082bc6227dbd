"""Samples and grades the solutions that the reward models learn from, and removes duplicates."""

from mshep_rl.generation.generators import Generators
from mshep_rl.generation.to_file import Sample, sample_to_file
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.figures import SampleFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Job, Output, Source, given
from mshep_rl.pipeline.stages.generating import GeneratingStage
from mshep_rl.records import distinct

SOLUTIONS = "solutions.jsonl"


class SampleStage(GeneratingStage):
    model: Source
    problems: Output
    sample: Sample

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(model=self.model) | {"sample.models": list(self.sample.models)}

    def check(self, preview: Preview) -> None:
        for model in (self.model, *self.sample.models):
            self.check_model(preview, model, "sample.max_new_tokens", self.sample.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = len(distinct(preview.problems(self.problems))[: self.sample.problems])
        return {"problems": problems, "completions": problems * self.sample.n * (1 + len(self.sample.models))}

    def footprint(self, preview: Preview) -> Footprint:
        settings, records = self.sample, preview.sizes[self.name].get("completions", 0)
        return self.generation_footprint(preview, self.model, settings.batch_size, settings.max_new_tokens, records)

    def run(self, job: Job) -> SampleFigures:
        generators = Generators([job.locate(self.model), *self.sample.models], self.task, self.engine, self.workers)
        counts = sample_to_file(
            generators, job.problems(self.problems), self.sample, self.own_seed, job.out / SOLUTIONS
        )
        return SampleFigures(**counts, distinct=counts["written"], accuracy=counts["correct"] / counts["sampled"])
