"""RFT, the paper's baseline: fine-tuning on a model's own right answers, from PPO's prompts and budget."""

from collections import Counter
from typing import ClassVar, Literal

from mshep_rl.data import iter_solutions, write_records
from mshep_rl.errors import RunError
from mshep_rl.generation import Sampling, deduplicate
from mshep_rl.generation.generators import Generators
from mshep_rl.models import load_tokenizer
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline import candidates
from mshep_rl.pipeline.budget import Budget, choose_prompts
from mshep_rl.pipeline.figures import RolloutFigures, TrainingFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import PROMPT_KEYS, Job, Output, Source, given
from mshep_rl.pipeline.stages.generating import GeneratingStage
from mshep_rl.pipeline.stages.training import TrainingStage
from mshep_rl.records import Problem, Solution
from mshep_rl.training import Training
from mshep_rl.training.zero import load_for_training

RIGHT = "right.jsonl"


class SolvingStage(GeneratingStage):
    """It answers PPO's prompts, and keeps the right answers for RFT."""

    model: Source
    problems: Output
    ppo: Budget
    earlier_rounds: int
    keep: Literal["all"] | None = None
    """A trial keeps the wrong answers too, since its model may have no right one."""

    def prompts(self, job: Job) -> list[Problem]:
        tokenizer = load_tokenizer(job.locate(self.model))
        return choose_prompts(job.problems(self.problems), self.ppo, self.task, tokenizer, self.earlier_rounds)

    def keep_the_right_ones(self, sampled: list[Solution], job: Job) -> RolloutFigures:
        if not (right := deduplicate(row for row in sampled if row.correct or (self.keep == "all" and row.text))):
            raise RunError(f"none of the {len(sampled)} rollouts is right, so RFT has nothing to train on")
        write_records(job.out / RIGHT, right)
        candidates.remove_work(job.out)
        return RolloutFigures(rollouts=len(sampled), right=len(right))


class RolloutsStage(SolvingStage):
    batch_size: int

    may_change: ClassVar[tuple[str, ...]] = ("batch_size", "workers")

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(model=self.model)

    def check(self, preview: Preview) -> None:
        self.check_model(preview, self.model, "ppo.flags.rollout.max_new_tokens", self.ppo.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        return {"problems": self.ppo.prompts, "completions": self.ppo.prompts * self.ppo.samples}

    def footprint(self, preview: Preview) -> Footprint:
        records = preview.sizes[self.name].get("completions", 0)
        return self.generation_footprint(preview, self.model, self.batch_size, self.ppo.max_new_tokens, records)

    def run(self, job: Job) -> RolloutFigures:
        model, prompts = job.locate(self.model), self.prompts(job)
        drawing = self.ppo.model_dump(include={"temperature", "top_p", "max_new_tokens"})
        sampling = Sampling(batch_size=self.batch_size, **drawing)
        turns, problems = Counter(problem.id for problem in prompts), {problem.id: problem for problem in prompts}
        # A problem's draws come from one seed, so one that has several turns is asked once for all of them.
        asked = [(problems[key], self.ppo.samples * turns[key]) for key in sorted(turns, key=turns.__getitem__)]
        source = Generators([model], self.task, self.engine, self.workers)
        pools = candidates.draw(source, asked, sampling, self.own_seed, job.out, "rollouts")
        return self.keep_the_right_ones([solution for pool in pools for solution in pool], job)


class RftStage(TrainingStage):
    model: Source
    solutions: Output
    rft: Training

    @property
    def training(self) -> Training:
        return self.rft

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
        """The counts are the most that there can be, since only right solutions are trained on."""
        solutions = preview.sizes[self.solutions.stage]["completions"]
        return {"solutions": solutions} | self.updates(solutions)

    def run(self, job: Job) -> TrainingFigures:
        from mshep_rl.training.sft import fine_tune

        right = iter_solutions(job.locate(self.solutions))
        problems = (Problem(id=row.id, problem=row.problem, answer=row.answer, solution=row.text) for row in right)
        model, tokenizer = load_for_training(job.locate(self.model), self.rft)
        return TrainingFigures(**fine_tune(model, tokenizer, problems, self.task, self.rft, self.own_seed, job.out))
