"""The sections of a recipe that only the pipeline reads."""

from typing import Annotated, Any

from pydantic import Field, PositiveInt

from mshep_rl import config
from mshep_rl.data import Columns
from mshep_rl.generation import Sampling
from mshep_rl.generation.interface import StopTexts
from mshep_rl.ppo.rollout import MONTE_CARLO
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import ORACLE
from mshep_rl.shaping import Shaping


class Data(config.Config):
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


class Given(config.Config):
    labels: str | None = None
    """A source of solutions with step labels, in place of sampling and labelling."""
    prm: str | None = None
    """A scorer of any kind, in place of training a PRM."""
    orm: str | None = None
    """A scorer of any kind, in place of training an ORM."""


class FurtherModel(config.Config):
    model: str | None = None
    """What it is fine-tuned from. None is the recipe's `model`."""
    unseen: bool = False
    """Leave out of its fine-tuning the problems whose solutions are labelled, and their rephrasings."""


class Verify(Sampling):
    n: config.SampleCount = 16
    """Candidates for each problem."""


class Ppo(config.Config):
    iterations: config.Count
    """Batches of rollouts to train on, in each round."""
    shaping: Shaping
    """The rewards: a name in `recipes/shaping/`, a YAML file, or the keys themselves."""
    flags: dict[str, Any] = Field(default_factory=dict)
    """OpenRLHF's own flags, nested at their dots."""
    gpu_flags: dict[str, Any] = Field(default_factory=dict)
    """Further flags, which are passed only where there is a GPU."""
    reward_gpus: config.ProcessCount | None = None
    """GPUs for the reward models alone. None has them share the first one."""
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
        return ORACLE if self.oracle else MONTE_CARLO if self.completions else None

    @property
    def reward_models(self) -> list[Kind]:
        """The run's scorers that give rewards."""
        return [kind for kind in self.shaping.reward_models if not (kind == "prm" and self.stand_in)]

    @property
    def identity(self) -> dict[str, Any]:
        """Logs, checkpoints and the sharing of GPU memory change nothing that it learns, so they may change midway."""
        free = {"logger": True, "ckpt": {"save_steps", "max_num", "max_mem"}, "vllm": {"gpu_memory_utilization"}}
        left_out: dict[str, Any] = {"reward_gpus": True, "validation_problems": True, "flags": free, "gpu_flags": free}
        return self.model_dump(by_alias=True, exclude=left_out) | {"shaping": self.shaping_identity}

    @property
    def shaping_identity(self) -> dict[str, Any]:
        flags = config.flatten(self.flags) | config.flatten(self.gpu_flags)
        return self.shaping.identity_under(self.shaping.advantage.estimator or flags.get("algo.advantage.estimator"))


class Greedy(config.Config):
    max_new_tokens: config.Count = 512
    """The most tokens in an answer."""
    batch_size: config.Count = 64
    """Rows that transformers decodes at once."""
    stop: StopTexts = ()
    """An answer ends before the first of these texts."""

    @property
    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude={"batch_size"})


class Evaluate(Greedy):
    sft: bool = True
    """Whether the starting model is evaluated beside the policy. In an ablation, one arm can do that for all."""
