"""Compares voting and best-of-N on a model's new candidates."""

import logging
from dataclasses import replace

from mshep_rl import evaluation
from mshep_rl.data import write_json, write_records
from mshep_rl.evaluation.metrics import with_weights
from mshep_rl.generation.generators import Generators
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline import candidates
from mshep_rl.pipeline.figures import Verification, VerifyFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Verify
from mshep_rl.pipeline.stage import Job, Output
from mshep_rl.pipeline.stages.generating import GeneratingStage
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.scoring.loading import describe_scorer

logger = logging.getLogger(__name__)

CURVE_FILE = "against_n.json"
"""Under a user's checker: the test accuracy against N. Its votes need the checker, which a report does not run."""
CURVE_DRAWS = 5


class VerifyStage(ScoringStage, GeneratingStage):
    problems: dict[str, Output]
    """The `test` problems, and for a model that PPO has yet to train, the `validation` problems too.

    Or else the further test sets, by their names.
    """
    verify: Verify

    def check(self, preview: Preview) -> None:
        self.check_scorers(preview)
        self.check_model(preview, self.model, "verify.max_new_tokens", self.verify.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = sum(len(preview.problems(file)) for file in self.problems.values())
        return {"problems": problems, "completions": problems * self.verify.n}

    def footprint(self, preview: Preview) -> Footprint:
        settings, records = self.verify, preview.sizes[self.name].get("completions", 0)
        drawing = self.generation_footprint(preview, self.model, settings.batch_size, settings.max_new_tokens, records)
        return replace(drawing, checkpoints=drawing.disk * (1 + len(self.scorers)))

    def run(self, job: Job) -> VerifyFigures | Verification | dict[str, Verification]:
        problems = {split: job.problems(file) for split, file in self.problems.items()}
        asked = [(problem, self.verify.n) for own in problems.values() for problem in own]
        source = Generators([job.locate(self.model)], self.task, self.engine, self.workers)
        drawn = candidates.draw(source, asked, self.verify, self.own_seed, job.out, "candidates")
        for kind, scorer in self.scorers.items():  # vLLM holds the whole GPU until it is closed, so these come after.
            drawn = candidates.score(job.locate(scorer), kind, self.task, self.cpu_dtype, self.workers, drawn, job.out)
        figures, kinds = {}, list(self.scorers)
        pooling = describe_scorer(job.locate(self.scorers["prm"])).pooling if "prm" in kinds else "min"
        for split, rows in candidates.by_split(drawn, problems).items():
            write_records(job.out / f"{split}.jsonl", rows)
            pools = evaluation.pools_of(with_weights(rows, kinds, pooling), self.task, kinds, pooling)
            figures[split] = Verification.model_validate({"n": self.verify.n, **evaluation.verify(pools)})
            if split == "test" and self.task.checker:
                write_json(job.out / CURVE_FILE, {"curve": evaluation.accuracy_against_n(pools, CURVE_DRAWS)})
        candidates.remove_work(job.out)
        if "test" not in figures:
            return figures
        if "validation" not in figures:
            return figures["test"]
        warn_of_a_weak_orm(figures["validation"])
        return VerifyFigures(**figures)


def warn_of_a_weak_orm(validation: Verification) -> None:
    """The audit gives the verdict on the PRM."""
    if validation.orm is not None and validation.orm <= validation.self_consistency:
        logger.warning(
            f"The ORM has not beaten majority voting on the validation problems (best of {validation.n}: "
            f"{validation.orm:.1%}, vote: {validation.self_consistency:.1%}), so do not trust its scores or a reward "
            "made from them. If this run trains it, give it more data or more orm.steps."
        )
