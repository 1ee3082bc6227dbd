"""Trains the PRM or the ORM."""

from typing import ClassVar

from mshep_rl.data import iter_solutions
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.figures import TrainingFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import Job, Output, Source, given
from mshep_rl.pipeline.stages.training import TrainingStage
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.training import OrmTraining, PrmTraining


class RewardModelStage(TrainingStage):
    reward_base: Source
    solutions: Output

    has_all_logits: ClassVar[bool] = False

    @property
    def training(self) -> PrmTraining | OrmTraining:
        raise NotImplementedError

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
            raise ConfigError(f"{'prm' if isinstance(self.training, PrmTraining) else 'orm'}.{error}") from None

    def size(self, preview: Preview) -> dict[str, int]:
        """The counts are the most that there can be, since duplicates and held-out problems are not trained on."""
        before = preview.sizes[self.solutions.stage]
        solutions = before.get("solutions", before.get("completions"))
        return ({"solutions": solutions} if solutions else {}) | self.updates(solutions)

    def run(self, job: Job) -> TrainingFigures:
        from mshep_rl.training.reward_model import train_reward_model

        base, solutions = job.locate(self.reward_base), iter_solutions(job.locate(self.solutions))
        report = train_reward_model(base, solutions, self.task, self.training, self.own_seed, job.out, warn=False)
        return TrainingFigures(**report)


class PrmStage(RewardModelStage):
    prm: PrmTraining

    @property
    def training(self) -> PrmTraining:
        return self.prm


class OrmStage(RewardModelStage):
    orm: OrmTraining

    @property
    def training(self) -> OrmTraining:
        return self.orm
