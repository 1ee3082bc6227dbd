"""A recipe: the settings of every stage of one run."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, cast

from pydantic import Field, PositiveInt, model_validator

from mshep_rl import config
from mshep_rl.data import Columns
from mshep_rl.generation import Engine, Sampling
from mshep_rl.labeling import Labeling
from mshep_rl.models import CpuDtype
from mshep_rl.scoring.card import Kind
from mshep_rl.shaping import Shaping
from mshep_rl.tasks import Task
from mshep_rl.training import OrmTraining, PrmTraining, Training

LAB_MODEL = "lab"

_HasDtype = TypeVar("_HasDtype", bound=Engine | Training)


class Data(config.Config):
    """How many problems of each split to use (None is all of them), and which columns hold them."""

    sft_source: str | None = None
    """The worked solutions for SFT. None is `task.train`."""
    ppo_source: str | None = None
    """The prompts of PPO and RFT. None is SFT's problems."""
    verify_source: str | None = None
    """The test problems on which verifiers are compared. None is `task.test`."""
    train_problems: PositiveInt | None = None
    validation_problems: PositiveInt = 500
    test_problems: PositiveInt | None = None
    columns: Columns | None = None
    """For every source. None knows a row by its keys."""
    validation_columns: Columns | None = None
    test_columns: Columns | None = None
    """In place of `columns`, for a source that is laid out otherwise. `{}` knows its rows by their keys."""
    skip_bad_rows: bool = False
    """Report a broken row, or one with no gold answer, and go on. MATH's training set has two."""


class Given(config.Config):
    """What others have made, in place of the stages that would make it."""

    labels: str | None = None
    """A source of solutions with step labels."""
    prm: str | None = None
    orm: str | None = None


class Sample(Sampling):
    problems: PositiveInt | None = None
    n: PositiveInt = 15
    """From each model."""
    models: tuple[str, ...] = ()
    """Further models to sample from, for a mixed pool."""
    engine: Engine | None = None
    """In place of the recipe's."""


class Label(Labeling):
    problems: PositiveInt | None = None
    """Label the solutions of only the first so many problems. The ORM, which needs no step labels, gets all."""
    completer: str | None = None
    """None is the SFT model."""
    engine: Engine | None = None
    """In place of the recipe's."""


class Verify(Sampling):
    n: PositiveInt = 16


class Ppo(config.Config):
    iterations: PositiveInt
    shaping: Shaping
    flags: dict[str, Any] = Field(default_factory=dict)
    """OpenRLHF's own flags, nested at their dots."""
    gpu_flags: dict[str, Any] = Field(default_factory=dict)
    """More of them, passed only where there is a GPU."""
    reward_gpus: PositiveInt | None = None
    """GPUs for the reward models alone. None has them share the first one."""
    oracle: bool = config.added_key(False)
    """Pay the verdicts of a built-in task's oracle in place of the PRM's scores, to see what a perfect PRM gains."""

    @property
    def reward_models(self) -> list[Kind]:
        """The models that must be served."""
        return [kind for kind in self.shaping.reward_models if not (kind == "prm" and self.oracle)]


class Greedy(config.Config):
    max_new_tokens: PositiveInt = 512
    batch_size: PositiveInt = 64


class Evaluate(Greedy):
    sft: bool = config.added_key(True)
    """Whether the SFT model is evaluated beside the policy. In an ablation, one arm can do that for all."""


class Recipe(config.Config):
    format_version: Literal[1] = 1
    libraries: dict[str, str] = Field(default_factory=dict)
    """What a run folder's config.yaml records. It is not an input, and lets that file be used as a recipe."""
    note: str = ""
    """What a reader must know about the figures. It is printed under the table."""
    seed: int = 0
    jobs: PositiveInt = 1
    """How many stages may run side by side. Only the ORM ever can, beside labelling and the PRM."""
    threads: PositiveInt | None = None
    """CPU threads for each process. None leaves it to torch and Ray."""
    workers: PositiveInt = 1
    """Ray actors that share the sampling and the labelling."""
    ranks: PositiveInt = 1
    """Processes, one a GPU, that share the training of the SFT and reward models."""
    cpu_dtype: CpuDtype = config.added_key("float32")
    """What every model computes in where there is no GPU. An engine or a training may set its own."""
    engine: Engine = Engine()
    task: Task
    model: str
    """A folder, a hub name, or `lab` for the lab's untrained model."""
    reward_base: str | None = None
    """What the reward models are trained from. None is the SFT model."""
    given: Given = Given()
    data: Data = Data()
    sft: Training = Training()
    sample: Sample = Sample()
    label: Label = Label()
    prm: PrmTraining = PrmTraining()
    orm: OrmTraining | None = OrmTraining()
    """None trains no ORM."""
    verify: Verify = Verify()
    method: Literal["ppo", "rft", "sft"] = "ppo"
    """What makes the policy from the SFT model: PPO, fine-tuning on its own right answers, or nothing."""
    ppo: Ppo
    rft: Training = Training()
    verify_policy: bool = False
    """Also compare the verifiers on the trained policy's candidates."""
    evaluate: Evaluate = Evaluate()

    @model_validator(mode="after")
    def _stages_fit_together(self) -> "Recipe":
        if not (self.task.train and self.task.test):
            raise ValueError("a recipe needs task.train and task.test")
        for name in ("sft", *self.trained_judges, *["rft"] * (self.method == "rft")):
            getattr(self, name).passes(self.ranks, f"{name}.")
        if self.method == "ppo" and self.ppo.shaping.needs_orm and "orm" not in self.judges:
            raise ValueError("ppo.shaping pays an ORM's score, so it needs the keys of `orm`, or given.orm")
        if self.method == "ppo" and self.ppo.oracle:
            if not self.task.oracle_judges_steps:
                raise ValueError("ppo.oracle needs a built-in task, with its `oracle` and the step rule line")
            if not self.ppo.shaping.needs_prm:
                raise ValueError("ppo.oracle needs step rewards in ppo.shaping")
        if self.engine.url or (self.sample.engine and self.sample.engine.url):
            raise ValueError("a server cannot run the SFT model that this run makes: give it as label.engine.url")
        if self.label.engine and self.label.engine.url and not self.label.completer:
            raise ValueError("label.engine.url needs label.completer, the served model's name")
        if self.prm.labels == "soft" and self.label.strategy != "paper" and not self.given.labels:
            raise ValueError("prm.labels=soft needs label.strategy=paper: a count that stops early is not a soft label")
        return self

    @property
    def judges(self) -> tuple[Kind, ...]:
        """The reward models that the run has."""
        return ("prm", "orm") if self.orm or self.given.orm else ("prm",)

    @property
    def trained_judges(self) -> tuple[Kind, ...]:
        return tuple(kind for kind in self.judges if not getattr(self.given, kind))

    @property
    def sources(self) -> dict[str, str]:
        """Where each of the data stage's files comes from, by the key that names it."""
        named = {f"task.{split}": getattr(self.task, split) for split in ("train", "validation", "test")}
        named |= {f"data.{use}_source": getattr(self.data, f"{use}_source") for use in ("sft", "ppo", "verify")}
        return {key: source for key, source in named.items() if source}

    def on_cpu(self, settings: _HasDtype) -> _HasDtype:
        """Returns an engine's or a training's settings, with the recipe's `cpu_dtype` unless they have their own."""
        if settings.cpu_dtype or self.cpu_dtype == "float32":
            return settings
        return cast(_HasDtype, settings.model_copy(update={"cpu_dtype": self.cpu_dtype}))

    def split_for(self, use: str) -> str:
        """The data stage's file that `sft`, `ppo` or `verify` reads."""
        if getattr(self.data, f"{use}_source"):
            return use
        return self.split_for("sft") if use == "ppo" else {"sft": "train", "verify": "test"}[use]

    @property
    def policy(self) -> str:
        """A policy that no step reward has touched must not be reported as step-PPO."""
        if self.method != "ppo":
            return self.method
        if self.ppo.oracle:
            return "oracle_ppo"
        return "step_ppo" if self.ppo.shaping.needs_prm else "orm_ppo" if self.ppo.shaping.needs_orm else "outcome_ppo"


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    tree = config.read_extending(name, "recipes", _expand)
    for setting in overrides:
        tree = _expand(config.override(tree, setting))
    return config.validate(Recipe, tree, name)


def _expand(tree: dict[str, Any]) -> dict[str, Any]:
    """Replaces the names of a task and of a shaping config by their contents, so that overrides reach inside."""
    if isinstance(tree.get("task"), str):
        tree["task"] = config.read_yaml(config.find(tree["task"], "envs"))
    if isinstance(ppo := tree.get("ppo"), dict):
        if isinstance(ppo.get("shaping"), str):
            ppo["shaping"] = config.read_yaml(config.find(ppo["shaping"], "recipes/shaping"))
        for key in ("flags", "gpu_flags"):
            if isinstance(ppo.get(key), dict):  # A file may spell a flag with its dots.
                for flag, value in config.flatten(ppo.pop(key)).items():
                    config.assign(ppo, f"{key}.{flag}", value)
    return tree
