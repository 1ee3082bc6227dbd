"""The stages that train a model: SFT, the PRM and the ORM, with what they and RFT have in common."""

import math
from collections.abc import Callable, Iterable
from typing import ClassVar

from mshep_rl.data import iter_problems, iter_solutions
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.lab.model import WIDTHS
from mshep_rl.models.footprint import CUDA_CONTEXT, PROCESS, Footprint
from mshep_rl.pipeline.results import TrainingMetrics
from mshep_rl.pipeline.stage import PROMPT_KEYS, USUAL_TOKENS, Job, Output, Preview, Source, Stage, Tokens, given
from mshep_rl.records import Problem, distinct_problems, wordings
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.training.fit import load_for_training
from mshep_rl.training.reward_model import train_reward_model
from mshep_rl.training.settings import OrmTraining, PrmTraining, RewardTraining, Training

_CHECKPOINT_BYTES_A_PARAMETER = 14
_SOLUTIONS_CHECKED = 1000


class TrainingStage(Stage):
    """A stage that trains the model `base` with the settings `training`, on one rank or several."""

    ranks: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("ranks",)
    section: ClassVar[str]
    """The recipe's key for its settings, and the field that holds them."""
    has_all_logits: ClassVar[bool] = True
    """Whether its loss takes the logits of the whole vocabulary."""

    @property
    def base(self) -> Source:
        """The model that it starts from."""
        raise NotImplementedError

    @property
    def training(self) -> Training:
        """Its settings."""
        settings: Training = getattr(self, self.section)
        return settings

    @property
    def torchrun_ranks(self) -> int | None:
        return self.ranks if self.ranks > 1 or self.training.zero_stage else None

    def gpus(self) -> dict[str, int]:
        return {"ranks": self.ranks}

    def footprint(self, preview: Preview) -> Footprint:
        size, settings = preview.model_size(self.base), self.training
        micro_batch, _ = settings.passes(self.ranks)
        tokens = micro_batch * min(settings.max_length or USUAL_TOKENS, size.context)
        activations = size.activations(tokens, settings.gradient_checkpointing, self.has_all_logits)
        weights = size.parameters * (2 if preview.gpu and settings.zero_stage else 4)
        state: float = weights
        checkpoints: float = 0
        if not settings.lora_rank:
            state = size.training_state(settings.zero_stage, self.ranks, preview.gpu)
            updates = preview.sizes[self.name].get("updates", math.inf)
            # The last checkpoint is removed only once the next is whole.
            kept = min(2, (updates - 1) // settings.checkpoint_steps)
            checkpoints = kept * _CHECKPOINT_BYTES_A_PARAMETER * size.parameters
        if not preview.gpu:
            return Footprint(0, self.ranks * (state + 2 * activations + PROCESS), weights, checkpoints)
        copies = 1 if settings.zero_stage == 3 else self.ranks
        host = max(copies * weights, checkpoints / 2) + self.ranks * PROCESS
        return Footprint(state + activations + CUDA_CONTEXT, host, weights, checkpoints)

    def tokens(self, preview: Preview) -> Tokens:
        writer = self.inputs[-1].stage  # The examples come after the model.
        length = sum(preview.lengths(self.task, self.base, writer, self.training.max_length or USUAL_TOKENS))
        return Tokens(trained_on=preview.sizes[self.name].get("updates", 0) * self.training.batch_size * length)

    def updates(self, examples: int | None) -> dict[str, int]:
        """Returns the optimizer steps for so many examples, as a part of a stage's size, if they can be known."""
        if examples is None and not self.training.steps:
            return {}
        return {"updates": self.training.steps_for(examples or 0)}


class SftStage(TrainingStage):
    """Fine-tunes the model on the problems' worked solutions."""

    model: str
    problems: Output
    sft: Training
    unseen: Output | None = None
    """Problems that it must not be fine-tuned on."""
    unseen_count: int | None = None
    """How many of those problems count, from the first. None is all of them."""

    section: ClassVar[str] = "sft"

    @property
    def base(self) -> Source:
        return self.model

    @property
    def task_keys(self) -> tuple[str, ...]:
        return PROMPT_KEYS

    @property
    def user_files(self) -> dict[str, list[str]]:
        return {} if self.model in WIDTHS else given(model=self.model)

    def check(self, preview: Preview) -> None:
        with preview.refusals.gathering():
            preview.check_policy(self.model)
            self.task.render("", preview.tokenizer(self.model))
        problems = list(self._allowed(preview.problems(self.problems), preview.problems))
        if not problems:
            raise DataError(
                f"the stage {self.name} has no problem left to fine-tune on, since all of them are labelled: "
                "lower label.problems, or set data.sft_source"
            )
        unsolved = [row for row in problems if not row.solution]
        if unsolved:
            raise DataError(
                f"{len(unsolved)} training problems have no worked `solution` to fine-tune on, such as "
                f"{unsolved[0].problem[:60]!r}. If the model is tuned already, set sft=null"
            )
        if self.task.environment:
            return
        sample = problems[:: 1 + len(problems) // _SOLUTIONS_CHECKED]
        unanswered = sum(self.task.final_answer(str(row.solution), cut_off=False) is None for row in sample)
        if 2 * unanswered > len(sample):
            raise DataError(
                f"most worked solutions do not state their answer as task.answer_form={self.task.answer_form} asks"
            )

    def size(self, preview: Preview) -> dict[str, int]:
        problems = len(list(self._allowed(preview.problems(self.problems), preview.problems)))
        return {"problems": problems} | self.updates(problems)

    def run(self, job: Job) -> TrainingMetrics:
        from mshep_rl.lab.model import most_operations, new_model
        from mshep_rl.training.sft import fine_tune

        problems = self._allowed(iter_problems(job.locate(self.problems)), job.problems)
        if self.model in WIDTHS:
            problems = list(problems)
            model, tokenizer = new_model(self.own_seed, most_operations(problems), self.model)
        else:
            model, tokenizer = load_for_training(job.locate(self.model), self.sft)
        report = fine_tune(model, tokenizer, problems, self.task, self.sft, self.own_seed, job.out)
        return TrainingMetrics(**report)

    def _allowed(self, problems: Iterable[Problem], read: Callable[[Output], list[Problem]]) -> Iterable[Problem]:
        """Returns the problems without those that must stay unseen, which `read` reads."""
        if not self.unseen:
            return problems
        left_out = wordings(*distinct_problems(read(self.unseen))[: self.unseen_count])
        return (row for row in problems if not wordings(row) & left_out)


class RewardModelStage(TrainingStage):
    """Trains the PRM or the ORM."""

    reward_base: Source
    solutions: Output

    has_all_logits: ClassVar[bool] = False

    @property
    def training(self) -> RewardTraining:
        settings: RewardTraining = getattr(self, self.section)
        return settings

    @property
    def base(self) -> Source:
        return self.reward_base

    @property
    def user_files(self) -> dict[str, list[str]]:
        return given(reward_base=self.reward_base)

    def check(self, preview: Preview) -> None:
        preview.check_weights(self.reward_base)
        tokenizer = preview.tokenizer(self.reward_base)
        self.task.render("", tokenizer)
        try:
            Encoder(self.training.encoding, tokenizer)
        except ConfigError as error:
            raise ConfigError(f"{self.training.kind}.{error}") from None

    def size(self, preview: Preview) -> dict[str, int]:
        """Returns upper bounds, since duplicates and held-out problems are not trained on."""
        before = preview.sizes[self.solutions.stage]
        solutions = before.get("solutions", before.get("completions"))
        size = {"solutions": solutions} if solutions else {}
        return size | self.updates(solutions)

    def run(self, job: Job) -> TrainingMetrics:
        base = job.locate(self.reward_base)
        solutions = iter_solutions(job.locate(self.solutions))
        report = train_reward_model(base, solutions, self.task, self.training, self.own_seed, job.out, warn=False)
        return TrainingMetrics(**report)


class PrmStage(RewardModelStage):
    prm: PrmTraining

    section: ClassVar[str] = "prm"


class OrmStage(RewardModelStage):
    orm: OrmTraining

    section: ClassVar[str] = "orm"
