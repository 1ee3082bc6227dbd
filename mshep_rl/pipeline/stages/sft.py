"""Fine-tunes the model on the worked solutions."""

from collections.abc import Callable, Iterable

from mshep_rl.data import iter_problems
from mshep_rl.errors import DataError
from mshep_rl.lab.sizes import WIDTHS
from mshep_rl.pipeline.figures import TrainingFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import PROMPT_KEYS, Job, Output, Source, given
from mshep_rl.pipeline.stages.training import TrainingStage
from mshep_rl.records import Problem, distinct, wordings
from mshep_rl.training import Training
from mshep_rl.training.zero import load_for_training


class SftStage(TrainingStage):
    model: str
    problems: Output
    sft: Training
    unseen: Output | None = None
    """Problems that it must not be fine-tuned on."""
    unseen_count: int | None = None
    """Only the first so many of those count. None is all of them."""

    @property
    def training(self) -> Training:
        return self.sft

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
        if unsolved := [row for row in problems if not row.solution]:
            raise DataError(
                f"{len(unsolved)} training problems have no worked `solution` to fine-tune on, such as "
                f"{unsolved[0].problem[:60]!r}. If the model is tuned already, set sft=null"
            )
        sample = problems[:: 1 + len(problems) // 1000]
        if 2 * sum(self.task.final_answer(str(row.solution), cut_off=False) is None for row in sample) > len(sample):
            raise DataError(
                f"most worked solutions do not state their answer as task.answer_form={self.task.answer_form} asks"
            )

    def size(self, preview: Preview) -> dict[str, int]:
        problems = len(list(self._allowed(preview.problems(self.problems), preview.problems)))
        return {"problems": problems} | self.updates(problems)

    def run(self, job: Job) -> TrainingFigures:
        from mshep_rl.lab.model import most_operations, new_model
        from mshep_rl.training.sft import fine_tune

        problems = self._allowed(iter_problems(job.locate(self.problems)), job.problems)
        if self.model in WIDTHS:
            problems = list(problems)
            model, tokenizer = new_model(self.own_seed, most_operations(problems), self.model)
        else:
            model, tokenizer = load_for_training(job.locate(self.model), self.sft)
        return TrainingFigures(**fine_tune(model, tokenizer, problems, self.task, self.sft, self.own_seed, job.out))

    def _allowed(self, problems: Iterable[Problem], read: Callable[[Output], list[Problem]]) -> Iterable[Problem]:
        if not self.unseen:
            return problems
        left_out = wordings(*distinct(read(self.unseen))[: self.unseen_count])
        return (row for row in problems if not wordings(row) & left_out)
