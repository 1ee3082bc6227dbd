"""The settings of each kind of training."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mshep_rl.config import Config, Count
from mshep_rl.errors import ConfigError
from mshep_rl.models import CpuDtype
from mshep_rl.records import Pooling
from mshep_rl.scoring.encoding import Encoding

Beta = Annotated[float, Field(ge=0, lt=1)]


class Training(Config):
    """AdamW, with a linear warm-up, a constant stretch and a linear decay to 0."""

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
    betas: tuple[Beta, Beta] = (0.9, 0.98)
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
    """Recompute activations in the backward pass, to save memory."""
    checkpoint_steps: PositiveInt = 500
    """Steps between checkpoints. The same command resumes from the last one."""
    cpu_dtype: CpuDtype | None = None
    """What the forward pass computes in on a CPU. The weights stay in float32. None is the recipe's, or float32."""

    @model_validator(mode="after")
    def _fit_together(self) -> "Training":
        if self.epochs and self.steps:
            raise ValueError("epochs and steps are both set: make one of them null")
        if self.lora_rank and self.zero_stage == 3:
            raise ValueError("LoRA cannot be merged into the sharded weights of zero_stage=3: use 2")
        return self

    @property
    def identity(self) -> dict[str, Any]:
        """What the trained weights depend on. The rest may change in mid-training."""
        return self.model_dump(exclude={"checkpoint_steps", "gradient_checkpointing"})

    def passes(self, ranks: int, section: str = "") -> tuple[int, int]:
        """The examples in one forward pass, and the passes that each rank makes for one optimizer step."""
        micro = self.micro_batch_size or max(self.batch_size // ranks, 1)
        if rest := self.batch_size % (micro * ranks):
            nearest = filter(None, (self.batch_size - rest, self.batch_size - rest + micro * ranks))
            raise ConfigError(
                f"{section}batch_size={self.batch_size} must be a multiple of {ranks} ranks × {micro} a pass: "
                f"use {' or '.join(map(str, nearest))}"
            )
        return micro, self.batch_size // (micro * ranks)


class RewardTraining(Training):
    encoding: Encoding = Encoding()
    """How the model reads a solution."""
    validation_share: float = Field(0.05, ge=0, lt=1)
    """The share of the problems that is held out for validation, up to 1,000 of them."""
    by_problem: bool = False
    """Shuffle whole problems, so that a batch contrasts one problem's solutions. The paper does not."""

    @property
    def is_implicit(self) -> bool:
        return self.encoding.readout == "implicit"

    @property
    def needs_step_labels(self) -> bool:
        return isinstance(self, PrmTraining) and not self.is_implicit


class PrmTraining(RewardTraining):
    labels: Literal["hard", "soft", "three", "beta"] = "hard"
    """Which labels to train on. `three` takes PRM800K's ratings, and `beta` the counts of hits and rollouts."""
    until_first_bad: bool = False
    """Drop the steps after a solution's first bad one. The paper does not."""
    inferred: bool = True
    """Whether to train on the labels that `fast` inferred. Without, those steps are read but have no loss."""

    @property
    def needs_counts(self) -> bool:
        return self.labels == "beta"

    @property
    def pooling(self) -> Pooling:
        return "sum" if self.is_implicit else self.encoding.pooling

    @property
    def score_kind(self) -> Literal["probabilities", "log_ratios"]:
        return "log_ratios" if self.is_implicit else "probabilities"

    @model_validator(mode="after")
    def _the_encoding_fits_the_labels(self) -> "PrmTraining":
        if self.encoding.neutral and self.labels != "three":
            raise ValueError("encoding.neutral needs labels=three")
        if self.encoding.readout == "likelihood" and self.labels == "three":
            raise ValueError("encoding.readout=likelihood has two classes, so it cannot take labels=three")
        if self.encoding.readout == "likelihood" and self.labels == "beta":
            raise ValueError("labels=beta needs encoding.readout=labels")
        if self.encoding.pooling in ("last", "mean") and self.until_first_bad:
            raise ValueError(
                f"encoding.pooling={self.encoding.pooling} ranks by steps that until_first_bad leaves untrained"
            )
        if self.encoding.caution is not None and self.labels != "beta":
            raise ValueError("encoding.caution needs labels=beta")
        if self.is_implicit and self.labels != "hard":
            raise ValueError(f"encoding.readout=implicit learns from outcomes, so it cannot take labels={self.labels}")
        return self


class OrmTraining(RewardTraining):
    every_step: bool = False
    """Train on the outcome at the end of every step, not only the last. The paper does not."""
    curriculum_share: float = Field(0.0, ge=0, lt=1)
    """This first share of the steps sees only the shortest problems. The paper has no curriculum."""

    @model_validator(mode="after")
    def _reads_label_tokens(self) -> "OrmTraining":
        if self.encoding.readout != "labels":
            raise ValueError(f"encoding.readout={self.encoding.readout} scores steps, so it is for a PRM alone")
        if self.encoding.caution is not None:
            raise ValueError("encoding.caution is for a PRM with labels=beta")
        return self
