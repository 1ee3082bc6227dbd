"""RFT, the paper's baseline: fine-tuning on a model's own right answers, from PPO's prompts and budget."""

from collections import Counter
from contextlib import closing
from typing import ClassVar

from mshep_rl.data import read_solutions, write_records
from mshep_rl.errors import RunError
from mshep_rl.generation import Engine, Sampling, deduplicate, load_generator, sample_solutions
from mshep_rl.models import load_model, load_tokenizer
from mshep_rl.pipeline.budget import Budget, choose_prompts
from mshep_rl.pipeline.figures import RolloutFigures, TrainingFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Job, Output, Source, Stage, given
from mshep_rl.pipeline.stages.training import TrainingStage
from mshep_rl.records import Problem, Solution
from mshep_rl.training import Training

RIGHT = "right.jsonl"


class RolloutsStage(Stage):
    model: Source
    problems: Output
    ppo: Budget
    earlier_rounds: int
    engine: Engine
    batch_size: int

    may_change: ClassVar[tuple[str, ...]] = ("batch_size",)

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(model=self.model)

    def check(self, preview: Preview) -> None:
        self.task.render("", preview.tokenizer(self.model))
        preview.check_room(self.model, "ppo.flags.rollout.max_new_tokens", self.ppo.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        return {"problems": self.ppo.prompts, "completions": self.ppo.prompts * self.ppo.samples}

    def run(self, job: Job) -> RolloutFigures:
        model = job.locate(self.model)
        prompts = choose_prompts(
            job.problems(self.problems), self.ppo, self.task, load_tokenizer(model), self.earlier_rounds
        )
        drawing = self.ppo.model_dump(include={"temperature", "top_p", "max_new_tokens"})
        sampling = Sampling(batch_size=self.batch_size, **drawing)
        turns, problems = Counter(problem.id for problem in prompts), {problem.id: problem for problem in prompts}
        sampled: list[Solution] = []
        with closing(load_generator(model, self.task, self.engine)) as generator:
            for repeats in sorted(set(turns.values())):  # A problem's draws come from one seed, so it is asked once.
                chosen = [problem for problem in problems.values() if turns[problem.id] == repeats]
                n = self.ppo.samples * repeats
                sampled += sample_solutions(generator, chosen, n, sampling, self.own_seed, "rollouts")
        if not (right := deduplicate(solution for solution in sampled if solution.correct)):
            raise RunError(f"none of the {len(sampled)} rollouts is right, so RFT has nothing to train on")
        write_records(job.out / RIGHT, right)
        return RolloutFigures(rollouts=len(sampled), right=len(right))


class RftStage(TrainingStage):
    model: Source
    solutions: Output
    rft: Training

    @property
    def training(self) -> Training:
        return self.rft

    @property
    def task_keys(self) -> tuple[str, ...]:
        return "prompt", "chat"

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(model=self.model)

    def size(self, preview: Preview) -> dict[str, int]:
        """The counts are the most that there can be, since only right solutions are trained on."""
        solutions = preview.sizes[self.solutions.stage]["completions"]
        return {"solutions": solutions} | self.updates(solutions)

    def run(self, job: Job) -> TrainingFigures:
        from mshep_rl.training.sft import fine_tune

        right = read_solutions(job.locate(self.solutions))
        problems = [Problem(id=row.id, problem=row.problem, answer=row.answer, solution=row.text) for row in right]
        model, tokenizer = load_model(job.locate(self.model), training=True)
        return TrainingFigures(**fine_tune(model, tokenizer, problems, self.task, self.rft, self.own_seed, job.out))
