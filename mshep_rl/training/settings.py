"""The settings of each kind of training."""

import math
from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mshep_rl import config
from mshep_rl.config import Config, Count, RawConfig
from mshep_rl.edits import BreakingEdit
from mshep_rl.errors import ConfigError
from mshep_rl.models import CpuDtype
from mshep_rl.records import Pooling
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.readouts import LABEL_KINDS, READOUTS, LabelKindName
from mshep_rl.scoring.readouts.interface import HARD_LABELS, LabelKind
from mshep_rl.shaping.settings import ScoreKind

_AdamBeta = Annotated[float, Field(ge=0, lt=1)]

TRAINED_KINDS = ["prm", "orm", *(readout.name for readout in READOUTS if readout.name and readout.learns_from_outcomes)]
"""What `train-rm` can make. A readout's name is short for a PRM with that readout."""


class Training(Config):
    """Training uses AdamW, with a linear warm-up, a constant stretch and a linear decay to 0."""

    lr: PositiveFloat = 1e-6
    """The peak learning rate."""
    batch_size: Count = 16
    """Examples for one optimizer step, over all ranks."""
    micro_batch_size: Count | None = None
    """Examples in one forward pass. None is a rank's whole share of the batch."""
    epochs: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """Passes over the examples."""
    steps: Annotated[int, Field(gt=0, le=10_000_000)] | None = None
    """Optimizer steps. With neither this nor `epochs`, training takes one epoch."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the learning rate rises to its peak."""
    decay_share: float = Field(0.3, ge=0, le=1)
    """The last share of the steps, over which the learning rate falls to 0."""
    betas: tuple[_AdamBeta, _AdamBeta] = (0.9, 0.98)
    """AdamW's betas."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's weight decay."""
    max_length: PositiveInt | None = None
    """Tokens in an example. None is the model's context."""
    zero_stage: Literal[0, 1, 2, 3] = 0
    """Above 0, DeepSpeed runs the training."""
    lora_rank: NonNegativeInt = 0
    """Above 0, only LoRA adapters on the linear layers are trained. They are merged into the saved weights."""
    gradient_checkpointing: bool = False
    """Whether to recompute activations in the backward pass, to save memory."""
    checkpoint_steps: PositiveInt = 500
    """Steps between checkpoints. The same command resumes from the last one."""
    cpu_dtype: CpuDtype | None = None
    """What the forward pass computes in on a CPU. The weights stay in float32. None is the recipe's, or float32."""

    @model_validator(mode="after")
    def _check_keys_agree(self) -> "Training":
        if self.epochs and self.steps:
            raise ValueError("epochs and steps are both set: make one of them null")
        if self.lora_rank and self.zero_stage == 3:
            raise ValueError("LoRA cannot be merged into the sharded weights of zero_stage=3: use 2")
        return self

    @property
    def identity(self) -> RawConfig:
        """The settings that the trained weights depend on. The others may change in mid-training."""
        return self.model_dump(exclude={"checkpoint_steps", "gradient_checkpointing"})

    def steps_for(self, examples: int) -> int:
        """Returns the optimizer steps of a whole training on so many examples."""
        steps_an_epoch = math.ceil(examples / self.batch_size)
        return self.steps or math.ceil((self.epochs or 1) * steps_an_epoch)

    def length_limit(self, context: int) -> int:
        """Returns the most tokens in an example, for a model with this context."""
        return min(self.max_length or context, context)

    def passes(self, ranks: int, section: str = "") -> tuple[int, int]:
        """Returns the examples in one forward pass, and the passes that each rank makes for one optimizer step.

        It refuses a batch that does not divide into passes, and puts `section` before the key's name.
        """
        micro_batch = self.micro_batch_size or max(self.batch_size // ranks, 1)
        over_all_ranks = micro_batch * ranks
        passes, rest = divmod(self.batch_size, over_all_ranks)
        if rest:
            nearest = [str(count * over_all_ranks) for count in (passes, passes + 1) if count]
            raise ConfigError(
                f"{section}batch_size={self.batch_size} must be a multiple of {ranks} ranks × {micro_batch} a pass: "
                f"use {' or '.join(nearest)}"
            )
        return micro_batch, passes


class RewardTraining(Training):
    """The settings that a PRM's and an ORM's training share."""

    kind: ClassVar[Kind]

    encoding: Encoding = Encoding()
    """How the model reads a solution."""
    validation_share: float = Field(0.05, ge=0, lt=1)
    """The share of the problems that is held out for validation, up to 1,000 of them."""
    by_problem: bool = False
    """Whether to shuffle whole problems, so that a batch contrasts one problem's solutions. The paper does not."""

    @model_validator(mode="after")
    def _check_encoding_suits_labels(self) -> "RewardTraining":
        for other in LABEL_KINDS.values():
            for key in other.encoding_defaults:
                if other is not self.label_kind and getattr(self.encoding, key) is not None:
                    raise ValueError(f"encoding.{key} is for a PRM with labels={other.name}")
        readout = self.trained_encoding.new_readout()
        if self.label_kind not in readout.label_kinds:
            taken = " or ".join(kind.name for kind in readout.label_kinds)
            raise ValueError(f"encoding.readout={readout.name} cannot take labels={self.label_kind.name}: use {taken}")
        readout.check(self.kind)
        return self

    @property
    def label_kind(self) -> LabelKind:
        """The kind of label that it trains on. An outcome is a hard label."""
        return HARD_LABELS

    @property
    def trained_encoding(self) -> Encoding:
        """The encoding that the model is trained and saved with: `encoding`, with what its kind of label adds."""
        defaults = self.label_kind.encoding_defaults
        unset = {key: value for key, value in defaults.items() if getattr(self.encoding, key) is None}
        encoding: Encoding = self.encoding.model_copy(update=unset)
        return encoding

    @property
    def needs_step_labels(self) -> bool:
        """Whether it learns from step labels, and not from outcomes."""
        return False


class PrmTraining(RewardTraining):
    """The settings of a PRM's training."""

    kind: ClassVar[Kind] = "prm"

    labels: LabelKindName = "hard"
    """Which labels to train on. `three` takes PRM800K's ratings, and `beta` the counts of hits and rollouts."""
    until_first_bad: bool = False
    """Whether to drop the steps after a solution's first bad one. The paper does not."""
    inferred: bool = True
    """Whether to train on the labels that `fast` inferred. If not, those steps are read but have no loss."""
    broken_steps: dict[BreakingEdit, Annotated[float, Field(gt=0, le=100)]] | None = None
    """Copies to add of each right solution, with one step broken and labelled bad, as in `{wrong_number: 0.5}`."""

    @model_validator(mode="after")
    def _check_broken_steps_have_labels(self) -> "PrmTraining":
        if self.broken_steps and not self.needs_step_labels:
            raise ValueError(f"broken_steps adds step labels, which encoding.readout={self.encoding.readout} ignores")
        return self

    @model_validator(mode="after")
    def _check_pooled_steps_are_trained(self) -> "PrmTraining":
        if self.encoding.pooling in ("last", "mean") and self.until_first_bad:
            raise ValueError(
                f"encoding.pooling={self.encoding.pooling} ranks by steps that until_first_bad leaves untrained"
            )
        return self

    @property
    def label_kind(self) -> LabelKind:
        return LABEL_KINDS[self.labels]

    @property
    def needs_step_labels(self) -> bool:
        return not self.trained_encoding.new_readout().learns_from_outcomes

    @property
    def needs_counts(self) -> bool:
        """Whether it needs the hits and rollouts that only Monte-Carlo labelling records."""
        return self.label_kind.needs_counts

    @property
    def pooling(self) -> Pooling:
        """How the trained PRM's step scores rank solutions."""
        return self.trained_encoding.solution_pooling

    @property
    def score_kind(self) -> ScoreKind:
        """What the trained PRM's scores are."""
        return self.trained_encoding.new_readout().score_kind


class OrmTraining(RewardTraining):
    """The settings of an ORM's training."""

    kind: ClassVar[Kind] = "orm"

    every_step: bool = False
    """Whether to train on the outcome at the end of every step, not only the last. The paper does not."""
    curriculum_share: float = Field(0.0, ge=0, lt=1)
    """The first share of the steps, which sees only the shortest problems. The paper has no curriculum."""


def reward_training(kind: str, keys: RawConfig) -> PrmTraining | OrmTraining:
    """Returns the validated settings for one of `TRAINED_KINDS`."""
    if kind not in TRAINED_KINDS:
        raise ConfigError(f"kind is {kind!r}: use {' or '.join(TRAINED_KINDS)}")
    if kind == "orm":
        return config.validate(OrmTraining, keys, kind)
    if kind != "prm":
        keys = config.override(keys, ("encoding.readout", kind))
    return config.validate(PrmTraining, keys, kind)
