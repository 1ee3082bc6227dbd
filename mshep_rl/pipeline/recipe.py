"""A recipe: the settings of every stage of one run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

from pydantic import Field, PositiveInt, model_validator

from mshep_rl import config
from mshep_rl.data import Columns
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Sampling
from mshep_rl.generation.interface import StopTexts
from mshep_rl.generation.to_file import Sample
from mshep_rl.labeling.settings import Label
from mshep_rl.models import CpuDtype
from mshep_rl.pipeline.preview import LAB_MODEL
from mshep_rl.ppo.rollout import MONTE_CARLO, ORACLE
from mshep_rl.scoring.card import CARD_FILE, Kind, load_card
from mshep_rl.shaping import Shaping
from mshep_rl.shaping.pooling import Pooling
from mshep_rl.tasks import Task
from mshep_rl.training import OrmTraining, PrmTraining, Training
from mshep_rl.verification.search import Search

_HasDtype = TypeVar("_HasDtype", bound=Engine | Training)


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
    oracle: bool = config.added_key(False)
    """Use the verdicts of a built-in task's oracle in place of the PRM's scores, to see what a perfect PRM gains."""
    completions: config.SampleCount | None = config.added_key(None)
    """Use Monte-Carlo values in place of the PRM's scores, each from so many completions by the current policy."""
    seed: int | None = config.added_key(None)
    """PPO's own seed, so that several runs can start from the same reward models. None is the recipe's."""
    validation_problems: Annotated[int, Field(ge=0)] = config.added_key(128)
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
        return self.model_dump(by_alias=True, exclude=left_out)


class Greedy(config.Config):
    max_new_tokens: config.Count = 512
    """The most tokens in an answer."""
    batch_size: config.Count = 64
    """Rows that transformers decodes at once."""
    stop: StopTexts = config.added_key(())
    """An answer ends before the first of these texts."""

    @property
    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude={"batch_size"})


class Evaluate(Greedy):
    sft: bool = config.added_key(True)
    """Whether the starting model is evaluated beside the policy. In an ablation, one arm can do that for all."""


class Recipe(config.Config):
    format_version: Literal[1] = 1
    """The version of this format."""
    libraries: dict[str, str] = Field(default_factory=dict)
    """The versions that a run folder's config.yaml records. They are not an input."""
    note: str = ""
    """What a reader must know about the figures. It is printed under the table."""
    seed: int = 0
    """The seed from which each stage derives its own."""
    jobs: config.ProcessCount = 1
    """How many stages may run side by side, as the ORM can beside the PRM. No two share a GPU."""
    threads: config.ProcessCount | None = None
    """CPU threads for each process. None leaves it to torch and Ray."""
    workers: config.ProcessCount = 1
    """Ray actors, one a GPU, that share the stages which generate: all but training and PPO."""
    ranks: config.ProcessCount = 1
    """Processes, one a GPU, that share the training of the SFT and reward models."""
    cpu_dtype: CpuDtype = config.added_key("float32")
    """What every model computes in where there is no GPU. An engine or a training may set its own."""
    engine: Engine = Engine()
    """What generates, in every stage but PPO."""
    task: Task
    """The task: a name in `envs/`, a YAML file, or the keys themselves."""
    model: str
    """A folder, a hub name, or `lab` for the lab's untrained model."""
    reward_base: str | None = None
    """What the reward models are trained from. None is the model that sampled their solutions."""
    given: Given = Given()
    """What exists already, in place of the stages that would make it."""
    data: Data = Data()
    """Which problems are used, and how they are read."""
    sft: Training | None = Training()
    """Fine-tuning on the worked solutions. None starts from `model` as it is, and needs only gold answers."""
    sample: Sample = Sample()
    """The sampling of the solutions that reward models learn from."""
    label: Label = Label()
    """The labelling of their steps."""
    prm: PrmTraining | None = PrmTraining()
    """The PRM's training. None trains no PRM, and labels no steps."""
    orm: OrmTraining | None = OrmTraining()
    """The ORM's training. None trains no ORM."""
    verify: Verify = Verify()
    """The sampling of the candidates on which voting and best-of-N are compared."""
    method: Literal["ppo", "rft", "sft"] = "ppo"
    """What makes the policy: PPO, fine-tuning on the model's own right answers, or nothing after SFT."""
    ppo: Ppo
    """PPO. Its rollouts are also RFT's budget."""
    rft: Training = Training()
    """RFT's training."""
    search: Search | None = config.added_key(None)
    """With `method: rft`, find the solutions by beam search under the PRM. None samples them."""
    rounds: Annotated[int, Field(gt=0, le=100)] = config.added_key(1)
    """How many times to label, train the reward models and run PPO, each time from the last policy."""
    verify_policy: bool = False
    """Also compare the verifiers on the trained policy's candidates."""
    evaluate: Evaluate = Evaluate()
    """The greedy answers that measure accuracy."""
    tests: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$")], str | None] = config.added_key({})
    """Further test sets: a source for each name. The models and the verifiers are measured on each. None drops one."""
    stages: dict[str, dict[str, Any] | None] = config.added_key({})
    """Stages of your own, by name. Each has a `type`, which is its `module:Class`, and that class's fields."""
    trial: bool = config.added_key(False)
    """`--trial` sets it. RFT then trains on wrong answers too, and only the first rows of `given.labels` are read."""

    @model_validator(mode="after")
    def _stages_fit_together(self) -> "Recipe":
        if reasons := [*self._misfits(), *(self._misfits_of_ppo() if self.method == "ppo" else ())]:
            raise ValueError("; ".join(reasons))
        return self

    def _misfits(self) -> Iterator[str]:
        if not (self.task.train and self.task.test):
            yield "a recipe needs task.train and task.test"
        if not self.sft and self.model == LAB_MODEL:
            yield "the lab's model is untrained, so it needs sft"
        for name, training in self.trainings.items():
            try:
                training.passes(self.ranks, f"{name}.")
            except ConfigError as error:
                yield str(error)
        if self.rounds > 1 and self.method == "sft":
            yield "rounds needs a method that trains a policy: ppo or rft"
        if self.engine.url or (self.sample.engine and self.sample.engine.url):
            yield "a server cannot run the models that this run makes: give it as label.engine.url"
        if self.label.engine and self.label.engine.url and self.label.needs_model and not self.label.completer:
            yield "label.engine.url needs label.completer, the served model's name"
        if self.prm and self.prm.labels == "soft" and not self.given.labels and not self.label.gives_soft_labels:
            yield "prm.labels=soft needs label.strategy=paper: a count that stops early is not a soft label"
        if self.prm and self.prm.labels == "beta" and not self.given.labels and self.label.methods[0] != "monte_carlo":
            yield "prm.labels=beta needs the counts of label.method=monte_carlo"
        if self.search and self.method == "rft" and "prm" not in self.reward_models:
            yield "search needs the keys of `prm`, or given.prm"
        if self.search and self.pooling not in ("min", self.search.pooling):
            yield f"this PRM ranks solutions by the pooling {self.pooling}: set search.pooling={self.pooling}"
        if self.search and self.method == "ppo":
            yield "search finds solutions to fine-tune on, so it needs method=rft"
        if self.label.strategy == "adaptive" and self.label.adaptive.guided:
            yield "label.adaptive.guided needs scores: run `mshep score` and `mshep label`, and set given.labels"
        if taken := sorted(self.tests.keys() & {"validation", "test", "gain"}):
            yield f"tests.{taken[0]} needs another name"

    def _misfits_of_ppo(self) -> Iterator[str]:
        for kind in self.ppo.reward_models:
            if kind not in self.reward_models:
                yield f"ppo.shaping uses the {kind.upper()}'s scores, so it needs the keys of `{kind}`, or given.{kind}"
        if self.ppo.oracle and not self.task.oracle_judges_steps:
            yield "ppo.oracle needs a built-in task, with its `oracle` and the step rule line"
        if self.ppo.oracle and not self.ppo.shaping.needs_prm:
            yield "ppo.oracle needs step rewards in ppo.shaping"
        pays_the_prm = self.method == "ppo" and "prm" in self.ppo.reward_models
        if pays_the_prm and self.pooling == "sum" and self.ppo.shaping.expects_probabilities:
            yield "an implicit PRM gives log-ratios, not probabilities: use ppo.shaping=implicit"
        if self.ppo.completions and (self.ppo.oracle or not self.ppo.shaping.needs_prm):
            yield "ppo.completions needs step rewards, as ppo.shaping=monte-carlo has, and no ppo.oracle"

    @property
    def pooling(self) -> Pooling:
        """How its PRM's step scores rank solutions. Of given ones, only a folder of ours is asked."""
        if self.given.prm and (Path(self.given.prm).expanduser() / CARD_FILE).is_file():
            return load_card(self.given.prm).pooling
        if not self.prm or self.given.prm:
            return "min"
        return "sum" if self.prm.is_implicit else self.prm.encoding.pooling

    @property
    def used_reward_models(self) -> list[Kind]:
        """The kinds of scorer that the policy learns by."""
        if self.method == "ppo":
            return self.ppo.reward_models
        return ["prm"] if self.method == "rft" and self.search else []

    @property
    def test_sets(self) -> dict[str, str]:
        return {name: source for name, source in self.tests.items() if source}

    @property
    def trainings(self) -> dict[str, Training]:
        """The settings of each training that the run has, by their keys."""
        names = ["sft", *self.trained_reward_models, *(["rft"] if self.method == "rft" else [])]
        return {name: training for name in names if (training := getattr(self, name))}

    @property
    def reward_models(self) -> tuple[Kind, ...]:
        """The kinds of scorer that the run has, trained or given."""
        return tuple(kind for kind in get_args(Kind) if getattr(self, kind) or getattr(self.given, kind))

    @property
    def trained_reward_models(self) -> tuple[Kind, ...]:
        return tuple(kind for kind in self.reward_models if not getattr(self.given, kind))

    @property
    def sources(self) -> dict[str, str]:
        return sources_of(self.task, self.data)

    def on_cpu(self, settings: _HasDtype) -> _HasDtype:
        """Returns an engine's or a training's settings, with the recipe's `cpu_dtype` unless they have their own."""
        if settings.cpu_dtype or self.cpu_dtype == "float32":
            return settings
        return cast(_HasDtype, settings.model_copy(update={"cpu_dtype": self.cpu_dtype}))

    def split_for(self, use: str) -> str:
        """Returns the name of the data stage's file that `sft`, `ppo` or `verify` reads."""
        if getattr(self.data, f"{use}_source"):
            return use
        return self.split_for("sft") if use == "ppo" else {"sft": "train", "verify": "test"}[use]

    @property
    def policy(self) -> str:
        """The policy's name in results. One that no step reward has touched must not be reported as step-PPO."""
        if self.method != "ppo":
            return self.method
        if self.ppo.oracle:
            return "oracle_ppo"
        if self.ppo.completions:
            return "monte_carlo_ppo"
        if self.ppo.shaping.needs_prm:
            return "step_ppo"
        return "orm_ppo" if self.ppo.shaping.needs_orm else "outcome_ppo"

    def as_saved(self) -> dict[str, Any]:
        """Returns every key with its value, but the shaping as it was written: the launcher reports its defaults."""
        tree = self.model_dump(mode="json", by_alias=True)
        tree["ppo"]["shaping"] = self.ppo.shaping.as_written()
        return tree


def sources_of(task: Task, data: Data) -> dict[str, str]:
    """Returns where each of the data stage's files comes from, by the key that names it."""
    named = {f"task.{split}": getattr(task, split) for split in ("train", "validation", "test")}
    named |= {f"data.{use}_source": getattr(data, f"{use}_source") for use in ("sft", "ppo", "verify")}
    return {key: source for key, source in named.items() if source}


def load_recipe(name: str | Path | Mapping[str, Any], overrides: Sequence[str | tuple[str, Any]] = ()) -> Recipe:
    """Returns the recipe that a name, a YAML file or a dict holds. An override is `KEY=VALUE`, or a pair of the two."""
    tree = config.read_extending(name, "recipes", _expand)
    for setting in overrides:
        tree = _expand(config.override(tree, setting))
    return config.validate(Recipe, tree, "the recipe" if isinstance(name, Mapping) else name)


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
