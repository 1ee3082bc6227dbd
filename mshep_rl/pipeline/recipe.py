"""A recipe: the settings of every stage of one run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

from pydantic import Field, model_validator

from mshep_rl import config
from mshep_rl.config import earlier_defaults
from mshep_rl.errors import ConfigError
from mshep_rl.evaluation.search import Search
from mshep_rl.generation import Engine
from mshep_rl.generation.to_file import Sample
from mshep_rl.lab.sizes import WIDTHS
from mshep_rl.labeling.settings import MONTE_CARLO, Label
from mshep_rl.models import CpuDtype
from mshep_rl.pipeline.sections import Data, Evaluate, FurtherModel, Given, Greedy, Ppo, Verify
from mshep_rl.scoring.card import CARD_FILE, Kind, load_card
from mshep_rl.shaping.pooling import Pooling
from mshep_rl.shaping.settings import ScoreKind
from mshep_rl.tasks import Task
from mshep_rl.training import OrmTraining, PrmTraining, Training

__all__ = ["Data", "Evaluate", "Given", "Greedy", "Ppo", "Recipe", "Verify", "load_recipe", "sources_of"]

CONFIG_FILE = "config.yaml"

_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$")]
_HasDtype = TypeVar("_HasDtype", bound=Engine | Training)


class Recipe(config.Config):
    format_version: Literal[1] = 1
    """The version of this format."""
    libraries: dict[str, str] = Field(default_factory=dict)
    """The versions that a run folder's config.yaml records. They are not an input."""
    defaults: Literal[1, 2] = 2
    """Which defaults hold. A run that an earlier release began goes on with 1, so that nothing is done again."""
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
    cpu_dtype: CpuDtype = "float32"
    """What every model computes in where there is no GPU. An engine or a training may set its own."""
    engine: Engine = Engine()
    """What generates, in every stage but PPO."""
    task: Task
    """The task: a name in `envs/`, a YAML file, or the keys themselves."""
    model: str
    """A folder, a hub name, or `lab` or `lab:small` for an untrained model of the lab."""
    models: dict[_Name, FurtherModel] = Field(default_factory=dict)
    """Further models, fine-tuned as `sft` says. `reward_base`, `verify_model` and `label.completer` may name them."""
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
    verify_model: str | None = None
    """With `method: sft`, another model to write those candidates."""
    ignore_audit: bool = False
    """Go on to PPO even if the audit finds that the PRM cannot be trusted."""
    method: Literal["ppo", "rft", "sft"] = "ppo"
    """What makes the policy: PPO, fine-tuning on the model's own right answers, or nothing after SFT."""
    ppo: Ppo
    """PPO. Its rollouts are also RFT's budget."""
    rft: Training = Training()
    """RFT's training."""
    search: Search | None = None
    """With `method: rft`, find the solutions by beam search under the PRM. None samples them."""
    rounds: Annotated[int, Field(gt=0, le=100)] = 1
    """How many times to label, train the reward models and run PPO, each time from the last policy."""
    verify_policy: bool = False
    """Also compare the verifiers on the trained policy's candidates."""
    retrain: bool = False
    """Before `verify_policy`, train the reward models again, on the trained policy's own solutions."""
    evaluate: Evaluate = Evaluate()
    """The greedy answers that measure accuracy."""
    tests: dict[_Name, str | None] = Field(default_factory=dict)
    """Further test sets: a source for each name. The models and the verifiers are measured on each. None drops one."""
    stages: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Stages of your own, by name. Each has a `type`, which is its `module:Class`, and that class's fields."""
    trial: bool = False
    """`--trial` sets it. RFT then trains on wrong answers too, and only the first rows of `given.labels` are read."""

    @model_validator(mode="before")
    @classmethod
    def _room_for_solutions_as_long_as_the_sampled_ones(cls, keys: Any) -> Any:
        """A response that is cut off counts as wrong. So a later stage with no limit of its own follows `sample`."""
        if not isinstance(keys, dict) or keys.get("defaults") == 1 or not isinstance(keys.get("sample"), dict):
            return keys
        limit = keys["sample"].get("max_new_tokens")
        if isinstance(limit, int) and limit > Sample().max_new_tokens:
            for name in ("label", "verify", "evaluate"):
                if isinstance(section := keys.get(name, {}), dict):
                    keys = keys | {name: {"max_new_tokens": limit} | section}
        return keys

    @model_validator(mode="after")
    def _stages_fit_together(self) -> "Recipe":
        if reasons := [*self._misfits(), *self._misfits_of_models(), *self._misfits_of_ppo()]:
            raise ValueError("; ".join(reasons))
        return self

    def _misfits(self) -> Iterator[str]:
        if not (self.task.train and self.task.test):
            yield "a recipe needs task.train and task.test"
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
        if self.prm and self.prm.labels == "beta" and not self.given.labels and self.label.methods[0] != MONTE_CARLO:
            yield "prm.labels=beta needs the counts of label.method=monte_carlo"
        if self.search and self.method == "rft" and "prm" not in self.reward_models:
            yield "search needs the keys of `prm`, or given.prm"
        if self.search and self.method == "ppo":
            yield "search finds solutions to fine-tune on, so it needs method=rft"
        if self.label.strategy == "adaptive" and self.label.adaptive.guided:
            yield "label.adaptive.guided needs scores: run `mshep score` and `mshep label`, and set given.labels"
        if self.retrain and not (self.verify_policy and self.method != "sft"):
            yield "retrain needs verify_policy, and a method that trains a policy: ppo or rft"
        if self.retrain and (self.given.labels or not self.trained_reward_models):
            yield "retrain needs a reward model that this run trains from its own samples"
        if taken := sorted(self.tests.keys() & {"validation", "test", "gain"}):
            yield f"tests.{taken[0]} needs another name"

    def _misfits_of_models(self) -> Iterator[str]:
        if not self.sft and self.model in WIDTHS:
            yield "the lab's model is untrained, so it needs sft"
        for name, further in self.models.items():
            if further.model in WIDTHS and self.model not in WIDTHS:
                yield f"models.{name}.model is the lab's, but `model` is not: set it to a model for your task"
            if further.unseen and not self.sft:
                yield f"models.{name}.unseen needs sft"
        for name in filter(None, (self.reward_base, self.verify_model, self.label.completer)):
            if name in WIDTHS and name not in self.models and not Path(name).is_dir():
                yield f"{name} is untrained: give it as models.NAME.model, and use NAME in its place"
        if self.verify_model and self.method != "sft":
            yield "verify_model needs method=sft: before a policy is trained, its own candidates must be verified"
        if self.label.completer in self.models and self.label.engine and self.label.engine.url:
            yield "a server cannot run a completer that this run makes: remove label.engine.url"

    def _misfits_of_ppo(self) -> Iterator[str]:
        if self.method != "ppo":
            return
        for kind in self.ppo.reward_models:
            if kind not in self.reward_models:
                yield f"ppo.shaping uses the {kind.upper()}'s scores, so it needs the keys of `{kind}`, or given.{kind}"
        if self.ppo.oracle and not self.task.oracle_judges_steps:
            yield "ppo.oracle needs a built-in task, with its `oracle` and the step rule line"
        if self.ppo.oracle and not self.ppo.shaping.needs_prm:
            yield "ppo.oracle needs step rewards in ppo.shaping"
        try:
            self.ppo.shaping.check_scores(self._score_kind)
        except ConfigError as error:
            yield f"ppo.shaping: {error}"
        if self.ppo.completions and (self.ppo.oracle or not self.ppo.shaping.needs_prm):
            yield "ppo.completions needs step rewards, as ppo.shaping=monte-carlo has, and no ppo.oracle"

    @property
    def _score_kind(self) -> ScoreKind | None:
        """The kind of step score that PPO is given. That of a given PRM is checked with the stage that loads it."""
        if self.ppo.completions:
            return "advantages"
        if self.ppo.oracle:
            return "probabilities"
        if self.pooling == "sum":
            return "log_ratios"
        return "probabilities" if self.prm and not self.given.prm else None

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


def load_recipe(
    name: str | Path | Mapping[str, Any], overrides: Sequence[str | tuple[str, Any]] = (), out: Path | None = None
) -> Recipe:
    """Returns the recipe that a name, a YAML file or a dict holds. An override is `KEY=VALUE`, or a pair of the two.

    If `out` is a run folder that an earlier release began, the recipe gets that release's defaults.
    """
    tree = _read(name, overrides, "default", {})
    if earlier_defaults.apply_to_run(tree, out):
        tree = _read(name, overrides, earlier_defaults.DEFAULT_SHAPING, earlier_defaults.shipped_recipes())
        tree = earlier_defaults.filled_in(tree)
    return config.validate(Recipe, tree, "the recipe" if isinstance(name, Mapping) else name)


def _read(
    name: str | Path | Mapping[str, Any],
    overrides: Sequence[str | tuple[str, Any]],
    default_shaping: str,
    overrides_by_file: Mapping[Path, Mapping[str, Any]],
) -> dict[str, Any]:
    expand = partial(_expand, default_shaping=default_shaping)
    tree = config.read_extending(name, "recipes", expand, overrides_by_file=overrides_by_file)
    for setting in overrides:
        tree = expand(config.override(tree, setting))
    return tree


def _expand(tree: dict[str, Any], default_shaping: str) -> dict[str, Any]:
    """Replaces the names of a task and of a shaping config by their contents, so that overrides reach inside."""
    if isinstance(tree.get("task"), str):
        tree["task"] = config.read_yaml(config.find(tree["task"], "envs"))
    if isinstance(ppo := tree.get("ppo"), dict):
        if isinstance(ppo.get("shaping"), str):
            shaping = default_shaping if ppo["shaping"] == "default" else ppo["shaping"]
            ppo["shaping"] = config.read_yaml(config.find(shaping, "recipes/shaping"))
        for key in ("flags", "gpu_flags"):
            if isinstance(ppo.get(key), dict):  # A file may spell a flag with its dots.
                for flag, value in config.flatten(ppo.pop(key)).items():
                    config.assign(ppo, f"{key}.{flag}", value)
    return tree
