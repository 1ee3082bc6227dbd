"""The stages that measure a model: `verify` compares voting and best-of-N, and `evaluate` gives greedy accuracy."""

import logging
from dataclasses import replace
from typing import ClassVar

from mshep_rl.data import write_json, write_records
from mshep_rl.data.resumable import in_shards
from mshep_rl.evaluation.greedy import accuracy, greedy_work
from mshep_rl.evaluation.intervals import paired_gain
from mshep_rl.evaluation.verification import accuracy_curve, pools_of, verify
from mshep_rl.generation import Engine
from mshep_rl.generation.engine import Generators
from mshep_rl.generation.sampling import Ask, candidates_work
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.results import EvaluateMetrics, Verification, VerifyMetrics
from mshep_rl.pipeline.sections import Evaluate, Verify
from mshep_rl.pipeline.stage import Job, Output, Preview, Source, Stage, Tokens
from mshep_rl.pipeline.stages.generating import (
    by_split,
    check_generator,
    generation_footprint,
    generation_gpus,
    remove_work_files,
    run_in_stage,
)
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.records import Problem, Solution
from mshep_rl.scoring.solutions import pool_scoring_work

logger = logging.getLogger(__name__)

CURVE_FILE = "against_n.json"
"""The test accuracy against N under a user's checker. Its votes need the checker, which a report does not run."""
CURVE_DRAWS = 5


class VerifyStage(ScoringStage):
    """Draws and scores new candidates, and measures how often each verifier chooses a right one."""

    problems: dict[str, Output]
    """The problems by split: `test`, with `validation` before PPO has trained the model, or else further test sets."""
    verify: Verify
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("workers",)

    def run(self, job: Job) -> VerifyMetrics | Verification | dict[str, Verification]:
        problems = {split: job.problems(file) for split, file in self.problems.items()}
        candidates = self._scored_candidates(job, [problem for own in problems.values() for problem in own])
        # The card decides, since the rows of a stage that an earlier release began do not record their pooling.
        pooling = self.scoring(job, "prm").checked_card().pooling if "prm" in self.scorers else None
        metrics = {}
        for split, rows in by_split(candidates, problems, self.verify.n).items():
            write_records(job.out / f"{split}.jsonl", rows)
            pools = pools_of(rows, self.task, list(self.scorers), pooling)
            metrics[split] = Verification.model_validate({"n": self.verify.n, **verify(pools)})
            if split == "test" and self.task.has_own_grader:
                curve = accuracy_curve(pools, CURVE_DRAWS)
                write_json(job.out / CURVE_FILE, {"curve": [point.as_json() for point in curve]})
        remove_work_files(job)
        if "test" not in metrics:
            return metrics
        if "validation" not in metrics:
            return metrics["test"]
        warn_of_a_weak_orm(metrics["validation"])
        return VerifyMetrics(**metrics)

    def _scored_candidates(self, job: Job, problems: list[Problem]) -> list[Solution]:
        """Draws all candidates before it loads a scorer, since vLLM holds the whole GPU until it is closed."""
        generators = Generators([job.locate(self.model)], self.task, self.engine, self.workers)
        asks = [Ask(problem, self.verify.n) for problem in problems]
        candidates = run_in_stage(candidates_work(generators, asks, self.verify, self.own_seed, "candidates"), job)
        for kind in self.scorers:
            pools = list(in_shards(candidates, self.verify.n))
            work = pool_scoring_work(self.scoring(job, kind), pools, self.workers, f"{kind.upper()} scores")
            candidates = run_in_stage(work, job)
        return candidates

    def check(self, preview: Preview) -> None:
        self.check_scorers(preview)
        check_generator(preview, self.model, self.task, "verify.max_new_tokens", self.verify.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = sum(len(preview.problems(file)) for file in self.problems.values())
        return {"problems": problems, "completions": problems * self.verify.n}

    def footprint(self, preview: Preview) -> Footprint:
        records = preview.sizes[self.name].get("completions", 0)
        drawing = generation_footprint(preview, self.model, self.engine, self.workers, self.verify, records)
        work_files = 1 + len(self.scorers)
        return replace(
            drawing, gpu=max([drawing.gpu, *self.scoring_memory(preview)]), checkpoints=drawing.disk * work_files
        )

    def tokens(self, preview: Preview) -> Tokens:
        prompt, response = preview.lengths(self.task, self.model, self.name, self.verify.max_new_tokens)
        candidates = preview.sizes[self.name]["completions"]
        return Tokens(generated=candidates * response, scored=candidates * len(self.scorers) * (prompt + response))

    def gpus(self) -> dict[str, int]:
        return generation_gpus(self.engine, self.workers)


def warn_of_a_weak_orm(validation: Verification) -> None:
    """Warns of an ORM that has not beaten majority voting. The verdict on the PRM is the audit's."""
    if validation.orm is not None and validation.orm <= validation.self_consistency:
        logger.warning(
            f"The ORM has not beaten majority voting on the validation problems (best of {validation.n}: "
            f"{validation.orm:.1%}, vote: {validation.self_consistency:.1%}), so do not trust its scores or a reward "
            "made from them. If this run trains it, give it more data or more orm.steps."
        )


class EvaluateStage(Stage):
    """Measures each model's greedy accuracy, and the policy's gain over the starting model, problem by problem."""

    models: dict[str, Source]
    """The models by their names in the results. The policy comes last."""
    problems: dict[str, Output]
    """The problems by split."""
    evaluate: Evaluate
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("seed", "workers")

    def run(self, job: Job) -> EvaluateMetrics:
        problems = {split: job.problems(file) for split, file in self.problems.items()}
        all_problems = [problem for own in problems.values() for problem in own]
        accuracies: dict[str, dict[str, float]] = {split: {} for split in problems}
        right_on_test = []
        for name, model in self.models.items():
            generators = Generators([job.locate(model)], self.task, self.engine, self.workers)
            work = greedy_work(generators, all_problems, self.evaluate, what=f"answers of {name}")
            for split, answers in by_split(run_in_stage(work, job), problems, n=1).items():
                write_records(job.out / f"{name}_{split}.jsonl", answers)
                accuracies[split][name] = accuracy(answers)
                if split == "test":
                    right_on_test.append([bool(answer.correct) for answer in answers])
        remove_work_files(job)
        if len(right_on_test) < 2:
            return EvaluateMetrics.model_validate(accuracies)
        gain = paired_gain(after=right_on_test[1], before=right_on_test[0])
        return EvaluateMetrics.model_validate({**accuracies, "gain": gain.model_dump(exclude={"values"})})

    @property
    def user_files(self) -> dict[str, list[str]]:
        return {f"models.{name}": [model] for name, model in self.models.items() if isinstance(model, str)}

    def check(self, preview: Preview) -> None:
        for model in self.models.values():
            check_generator(preview, model, self.task, "evaluate.max_new_tokens", self.evaluate.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        problems = sum(len(preview.problems(file)) for file in self.problems.values())
        return {"problems": problems, "completions": problems * len(self.models)}

    def footprint(self, preview: Preview) -> Footprint:
        *_, policy = self.models.values()
        records = preview.sizes[self.name].get("completions", 0)
        return generation_footprint(preview, policy, self.engine, self.workers, self.evaluate.sampling, records)

    def tokens(self, preview: Preview) -> Tokens:
        *_, policy = self.models.values()
        _, response = preview.lengths(self.task, policy, self.name, self.evaluate.max_new_tokens)
        return Tokens(generated=preview.sizes[self.name]["completions"] * response)

    def gpus(self) -> dict[str, int]:
        return generation_gpus(self.engine, self.workers)
