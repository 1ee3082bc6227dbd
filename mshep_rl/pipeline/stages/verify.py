"""Compares voting and best-of-N on a model's new candidates."""

import logging
from contextlib import closing

from mshep_rl import verification
from mshep_rl.data import write_records
from mshep_rl.generation import Engine, load_generator, sample_solutions
from mshep_rl.pipeline.figures import Verification, VerifyFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Verify
from mshep_rl.pipeline.stage import Job, Output
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.verification.metrics import with_weights

logger = logging.getLogger(__name__)


class VerifyStage(ScoringStage):
    problems: dict[str, Output]
    """The `test` problems, and for a model that PPO has yet to train, the `validation` problems too."""
    verify: Verify
    engine: Engine

    def check(self, preview: Preview) -> None:
        self.check_scorers()
        self.task.render("", preview.tokenizer(self.model))
        preview.check_room(self.model, "verify.max_new_tokens", self.verify.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = sum(len(preview.problems(file)) for file in self.problems.values())
        return {"problems": problems, "completions": problems * self.verify.n}

    def run(self, job: Job) -> VerifyFigures | Verification:
        candidates = {}
        # vLLM holds the whole GPU until it is closed, so the scorers come after.
        with closing(load_generator(job.locate(self.model), self.task, self.engine)) as generator:
            for split, file in self.problems.items():
                problems, what = job.problems(file), f"{split} candidates"
                candidates[split] = sample_solutions(
                    generator, problems, self.verify.n, self.verify, self.own_seed, what
                )
        for kind, source in self.scorers.items():
            with closing(load_scorer(job.locate(source), kind, cpu_dtype=self.cpu_dtype)) as scorer:
                for split, rows in candidates.items():
                    candidates[split] = scorer.score_solutions(rows, f"{split} {kind.upper()} scores")
        figures, kinds = {}, list(self.scorers)
        for split, rows in candidates.items():
            write_records(job.out / f"{split}.jsonl", rows)
            pools = verification.pools_of(with_weights(rows, kinds), self.task, kinds)
            figures[split] = Verification.model_validate({"n": self.verify.n, **verification.verify(pools)})
        if "validation" not in figures:
            return figures["test"]
        warn_of_weak_scorers(figures["validation"].model_dump(exclude_none=True))
        return VerifyFigures(**figures)


def warn_of_weak_scorers(validation: dict[str, float]) -> None:
    for name in ("prm", "orm"):
        if name in validation and validation[name] <= validation["self_consistency"]:
            logger.warning(
                f"The {name.upper()} has not beaten majority voting on the validation problems (best of "
                f"{validation['n']}: {validation[name]:.1%}, vote: {validation['self_consistency']:.1%}), so do not "
                f"trust its scores or a reward made from them. If this run trains it, give it more data or more "
                f"{name}.steps."
            )
