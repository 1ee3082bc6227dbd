"""The stages of RFT, the paper's baseline: fine-tuning on a model's own right answers, from PPO's prompts and budget.

The answers come from plain sampling in `RolloutsStage`, or from beam search in `SearchStage`.
"""

from dataclasses import replace
from typing import ClassVar, Literal

from mshep_rl.data import iter_solutions, write_records
from mshep_rl.errors import RunError
from mshep_rl.evaluation.search import Search, search_work
from mshep_rl.generation import Engine, Sampling, deduplicate
from mshep_rl.generation.engine import Generators
from mshep_rl.generation.sampling import Ask, candidates_work
from mshep_rl.models import load_tokenizer
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.budget import Budget, choose_prompts
from mshep_rl.pipeline.results import RolloutMetrics, TrainingMetrics
from mshep_rl.pipeline.stage import PROMPT_KEYS, Job, Output, Preview, Source, Stage, Tokens, given
from mshep_rl.pipeline.stages.generating import (
    check_generator,
    generation_footprint,
    generation_gpus,
    remove_work_files,
    run_in_stage,
)
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.pipeline.stages.training import TrainingStage
from mshep_rl.records import Problem, Solution, by_problem, distinct_problems
from mshep_rl.steps.split import refuse_looking_ahead
from mshep_rl.training import Training
from mshep_rl.training.fit import load_for_training

RIGHT = "right.jsonl"


class RolloutsStage(Stage):
    """Samples answers to PPO's prompts as PPO would, and keeps the right ones."""

    model: Source
    problems: Output
    ppo: Budget
    earlier_rounds: int
    keep: Literal["all"] | None = None
    """`all` keeps the wrong answers too, as a trial must, since its model may have no right one."""
    batch_size: int | None
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("batch_size", "workers")

    def run(self, job: Job) -> RolloutMetrics:
        # A problem's draws come from one seed, so one that has several turns is asked once for all of them.
        turns_of_each = sorted(by_problem(_prompts(self, job)), key=len)
        asks = [Ask(turns[-1], n=self.ppo.samples * len(turns)) for turns in turns_of_each]
        generators = Generators([job.locate(self.model)], self.task, self.engine, self.workers)
        rollouts = run_in_stage(candidates_work(generators, asks, self.sampling, self.own_seed, "rollouts"), job)
        return _write_the_right_ones(self, rollouts, job)

    @property
    def sampling(self) -> Sampling:
        return Sampling(
            temperature=self.ppo.temperature,
            top_p=self.ppo.top_p,
            max_new_tokens=self.ppo.max_new_tokens,
            batch_size=self.batch_size,
        )

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(model=self.model)

    def check(self, preview: Preview) -> None:
        check_generator(preview, self.model, self.task, "ppo.flags.rollout.max_new_tokens", self.ppo.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        return {"problems": self.ppo.prompts, "completions": self.ppo.prompts * self.ppo.samples}

    def footprint(self, preview: Preview) -> Footprint:
        records = preview.sizes[self.name].get("completions", 0)
        return generation_footprint(preview, self.model, self.engine, self.workers, self.sampling, records)

    def tokens(self, preview: Preview) -> Tokens:
        _, response = preview.lengths(self.task, self.model, self.name, self.ppo.max_new_tokens)
        return Tokens(generated=preview.sizes[self.name]["completions"] * response)

    def gpus(self) -> dict[str, int]:
        return generation_gpus(self.engine, self.workers)


class SearchStage(ScoringStage):
    """Answers PPO's prompts by beam search under the PRM, in place of ReST-MCTS*'s tree, and keeps the right ones."""

    problems: Output
    ppo: Budget
    earlier_rounds: int
    keep: Literal["all"] | None = None
    """`all` keeps the wrong answers too, as a trial must, since its model may have no right one."""
    search: Search
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("workers",)

    def run(self, job: Job) -> RolloutMetrics:
        generators = Generators([job.locate(self.model)], self.task, self.engine, self.workers)
        problems = distinct_problems(_prompts(self, job))
        work = search_work(generators, self.scoring(job, "prm"), problems, self.search, self.own_seed)
        return _write_the_right_ones(self, run_in_stage(work, job, name="search"), job)

    def check(self, preview: Preview) -> None:
        self.check_scorers(preview)
        refuse_looking_ahead(self.task.step_rule, "beam search")
        check_generator(preview, self.model, self.task, "search.max_new_tokens", self.search.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        return {"problems": self.ppo.prompts, "completions": self.ppo.prompts * self.search.beams}

    def footprint(self, preview: Preview) -> Footprint:
        records = preview.sizes[self.name].get("completions", 0)
        engine = self.engine.with_gpu_share(0.5)
        drawing = generation_footprint(preview, self.model, engine, self.workers, self.search, records)
        scoring = sum(self.scoring_memory(preview))
        if engine.backend == "transformers":
            return replace(drawing, gpu=drawing.gpu + scoring)
        beside_the_prm = scoring + engine.vllm["gpu_memory_utilization"] * preview.gpu_memory
        return replace(drawing, gpu=max(drawing.gpu, beside_the_prm))

    def tokens(self, preview: Preview) -> Tokens:
        prompt, response = preview.lengths(self.task, self.model, self.name, self.search.max_new_tokens)
        branches = preview.sizes[self.name]["completions"] * self.search.branches
        return Tokens(generated=branches * response, scored=branches * (prompt + response))

    def gpus(self) -> dict[str, int]:
        return generation_gpus(self.engine, self.workers)


def _prompts(stage: RolloutsStage | SearchStage, job: Job) -> list[Problem]:
    """Returns the prompts that PPO would get in this round."""
    tokenizer = load_tokenizer(job.locate(stage.model))
    return choose_prompts(job.problems(stage.problems), stage.ppo, stage.task, tokenizer, stage.earlier_rounds)


def _write_the_right_ones(stage: RolloutsStage | SearchStage, rollouts: list[Solution], job: Job) -> RolloutMetrics:
    keeps_all = stage.keep == "all"
    right = deduplicate(rollout for rollout in rollouts if rollout.correct or (keeps_all and rollout.text))
    if not right:
        raise RunError(f"none of the {len(rollouts)} rollouts is right, so RFT has nothing to train on")
    write_records(job.out / RIGHT, right)
    remove_work_files(job)
    return RolloutMetrics(rollouts=len(rollouts), right=len(right))


class RftStage(TrainingStage):
    """Fine-tunes the model on the answers that were kept."""

    model: Source
    solutions: Output
    rft: Training

    section: ClassVar[str] = "rft"

    @property
    def base(self) -> Source:
        return self.model

    @property
    def task_keys(self) -> tuple[str, ...]:
        return PROMPT_KEYS

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(model=self.model)

    def size(self, preview: Preview) -> dict[str, int]:
        """Returns the most that there can be, since only right solutions are trained on."""
        solutions = preview.sizes[self.solutions.stage]["completions"]
        return {"solutions": solutions} | self.updates(solutions)

    def run(self, job: Job) -> TrainingMetrics:
        from mshep_rl.training.sft import fine_tune

        right = iter_solutions(job.locate(self.solutions))
        problems = (row if row.is_episode else row.model_copy(update={"solution": row.text}) for row in right)
        model, tokenizer = load_for_training(job.locate(self.model), self.rft)
        return TrainingMetrics(**fine_tune(model, tokenizer, problems, self.task, self.rft, self.own_seed, job.out))
