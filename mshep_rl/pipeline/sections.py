"""The sections of a recipe that only the pipeline reads."""

from typing import Annotated

from pydantic import Field, PositiveInt

from mshep_rl import config
from mshep_rl.config import RawConfig
from mshep_rl.data import Columns
from mshep_rl.evaluation.greedy import Greedy
from mshep_rl.generation import Sampling
from mshep_rl.ppo.rollout import MONTE_CARLO
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import ORACLE
from mshep_rl.shaping import Shaping
from mshep_rl.tasks import Task


class Data(config.Config):
    """Which problems a run uses, and how they are read."""

    sft_source: str | None = None
    """The worked solutions for SFT. None is `task.train`."""
    ppo_source: str | None = None
    """The prompts of PPO and RFT. None is SFT's problems."""
    verify_source: str | None = None
    """The test problems on which verifiers are compared. None is `task.test`."""
    train_problems: PositiveInt | None = None
    """How many training problems to use. None is all of them."""
    validation_problems: PositiveInt = 500
    """How many validation problems to use, or to hold out of the training problems."""
    test_problems: PositiveInt | None = None
    """How many test problems to use. None is all of them."""
    columns: Columns | None = None
    """Which columns hold the fields, in the task's sources. None recognises each row by its keys."""
    validation_columns: Columns | None = None
    """The columns of the validation source, if they differ. `{}` recognises its rows by their keys."""
    test_columns: Columns | None = None
    """The columns of the test source, if they differ. `{}` recognises its rows by their keys."""
    skip_bad_rows: bool = False
    """Report a broken row, or one with no gold answer, and go on. MATH's training set has two."""

    def sources(self, task: Task) -> dict[str, str]:
        """Returns where each of the data stage's files comes from, by the recipe's key that names it."""
        named = {
            "task.train": task.train,
            "task.validation": task.validation,
            "task.test": task.test,
            "data.sft_source": self.sft_source,
            "data.ppo_source": self.ppo_source,
            "data.verify_source": self.verify_source,
        }
        return {key: source for key, source in named.items() if source}


class Given(config.Config):
    """What exists already, in place of the stages that would make it."""

    labels: str | None = None
    """A source of solutions with step labels, in place of sampling and labelling."""
    prm: str | None = None
    """A scorer of any kind, in place of training a PRM."""
    orm: str | None = None
    """A scorer of any kind, in place of training an ORM."""

    @property
    def scorers(self) -> dict[Kind, str]:
        named: dict[Kind, str | None] = {"prm": self.prm, "orm": self.orm}
        return {kind: name for kind, name in named.items() if name}


class FurtherModel(config.Config):
    """A model that a run fine-tunes beside its policy."""

    model: str | None = None
    """What it is fine-tuned from. None is the recipe's `model`."""
    unseen: bool = False
    """Leave out of its fine-tuning the problems whose solutions are labelled, and their rephrasings."""


class Verify(Sampling):
    """The sampling of the candidates on which voting and best-of-N are compared."""

    n: config.SampleCount = 16
    """Candidates for each problem."""


class Ppo(config.Config):
    """The length, the rewards and the OpenRLHF flags of a run's PPO."""

    iterations: config.Count
    """Batches of rollouts to train on, in each round."""
    shaping: Shaping
    """The rewards: a name in `recipes/shaping/`, a YAML file, or the keys themselves."""
    flags: RawConfig = Field(default_factory=dict)
    """OpenRLHF's own flags, nested at their dots."""
    gpu_flags: RawConfig = Field(default_factory=dict)
    """Further flags, which are passed only where there is a GPU."""
    reward_gpus: config.ProcessCount | None = None
    """GPUs for the reward models alone. None puts them on each engine's GPU if colocated, or else on the first."""
    oracle: bool = False
    """Use the verdicts of a built-in task's oracle in place of the PRM's scores, to see what a perfect PRM gains."""
    completions: config.SampleCount | None = None
    """Use Monte-Carlo values in place of the PRM's scores, each from so many completions by the current policy."""
    seed: int | None = None
    """PPO's own seed, so that several runs can start from the same reward models. None is the recipe's."""
    validation_problems: Annotated[int, Field(ge=0)] = 128
    """How many validation problems are answered greedily at every tenth of the iterations, for the report's curve."""

    @property
    def stand_in(self) -> str | None:
        """The launcher's name for what takes the PRM's place, if anything does."""
        if self.oracle:
            return ORACLE
        return MONTE_CARLO if self.completions else None

    @property
    def reward_models(self) -> list[Kind]:
        """The run's scorers that give rewards."""
        return [kind for kind in self.shaping.reward_models if not (kind == "prm" and self.stand_in)]

    @property
    def identity(self) -> RawConfig:
        """The settings that the policy depends on. Logs, checkpoints and GPU memory shares may change midway."""
        free = {"logger": True, "ckpt": {"save_steps", "max_num", "max_mem"}, "vllm": {"gpu_memory_utilization"}}
        left_out: RawConfig = {"reward_gpus": True, "validation_problems": True, "flags": free, "gpu_flags": free}
        return self.model_dump(by_alias=True, exclude=left_out) | {"shaping": self.shaping_identity}

    @property
    def shaping_identity(self) -> RawConfig:
        """The shaping's values, under the estimator that the shaping or the flags name."""
        flags = config.flatten(self.flags) | config.flatten(self.gpu_flags)
        return self.shaping.identity_under(self.shaping.advantage.estimator or flags.get("algo.advantage.estimator"))


class Evaluate(Greedy):
    """The greedy answers that measure a run's accuracy."""

    sft: bool = True
    """Whether the starting model is evaluated beside the policy. In an ablation, one arm can do that for all."""
