"""Finds RFT's solutions by beam search under the PRM, as ReST-MCTS* does by tree search."""

from mshep_rl.evaluation.search import Search
from mshep_rl.generation.generators import Generators
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline import candidates
from mshep_rl.pipeline.figures import RolloutFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Job
from mshep_rl.pipeline.stages.rft import SolvingStage
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.records import distinct
from mshep_rl.steps.rules import refuse_looking_ahead


class SearchStage(ScoringStage, SolvingStage):
    search: Search

    def check(self, preview: Preview) -> None:
        self.check_scorers(preview)
        refuse_looking_ahead(self.task.step_rule, "beam search")
        self.check_model(preview, self.model, "search.max_new_tokens", self.search.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        return {"problems": self.ppo.prompts, "completions": self.ppo.prompts * self.search.beams}

    def footprint(self, preview: Preview) -> Footprint:
        settings, records = self.search, preview.sizes[self.name].get("completions", 0)
        return self.generation_footprint(preview, self.model, settings.batch_size, settings.max_new_tokens, records)

    def run(self, job: Job) -> RolloutFigures:
        model, prm = job.locate(self.model), job.locate(self.scorers["prm"])
        source = Generators([model], self.task, self.engine, self.workers)
        problems = distinct(self.prompts(job))
        paths = candidates.search(source, prm, self.cpu_dtype, problems, self.search, self.own_seed, job.out)
        return self.keep_the_right_ones(paths, job)
