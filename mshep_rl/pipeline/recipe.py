"""Reads a recipe from YAML or from Python, and refuses one whose keys do not fit together."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

from pydantic import BaseModel, Field, model_validator

from mshep_rl import config
from mshep_rl.config import RawConfig, earlier_defaults, user_code
from mshep_rl.errors import ConfigError
from mshep_rl.evaluation.search import Search
from mshep_rl.generation import Engine
from mshep_rl.generation.sampling import Sample
from mshep_rl.lab.model import WIDTHS
from mshep_rl.labeling.settings import Label
from mshep_rl.models import CpuDtype
from mshep_rl.pipeline.sections import Data, Evaluate, FurtherModel, Given, Ppo, Verify
from mshep_rl.records import Pooling
from mshep_rl.scoring.card import CARD_FILE, Card, Kind, load_card
from mshep_rl.shaping.settings import ScoreKind
from mshep_rl.tasks import Task
from mshep_rl.training import OrmTraining, PrmTraining, Training

CONFIG_FILE = "config.yaml"
"""The file in a run folder that has the recipe of its latest run."""
STAGE_RECIPE_FILE = "recipe.yaml"
"""The file in a stage's folder that has the recipe which the stage ran under."""
_FUNCTIONS_FOLDER = ".functions"
"""Where a run folder keeps the pickled functions of a script or a notebook."""

SplitUse = Literal["sft", "ppo", "verify"]
Override = str | tuple[str, object]
"""`KEY=VALUE`, or a pair of the two."""

_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$")]
_HasDtype = TypeVar("_HasDtype", bound=Engine | Training)


class Recipe(config.Config):
    """The settings of every stage of one run."""

    format_version: Literal[1] = 1
    """The version of this format."""
    libraries: dict[str, str] = Field(default_factory=dict)
    """The versions that a run folder's config.yaml records. They are not an input."""
    defaults: Literal[1, 2] = 2
    """Which defaults hold. A run that an earlier release began goes on with 1, so that nothing is done again."""
    note: str = ""
    """What a reader must know about the results. It is printed under the table."""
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
    """The labelling of the sampled solutions' steps."""
    prm: PrmTraining | None = PrmTraining()
    """The PRM's training. None trains no PRM, and labels no steps."""
    orm: OrmTraining | None = OrmTraining()
    """The ORM's training. None trains no ORM."""
    verify: Verify = Verify()
    """The sampling of the candidates on which voting and best-of-N are compared."""
    verify_model: str | None = None
    """With `method: sft`, another model to write the candidates of `verify`."""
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
    stages: dict[str, RawConfig | None] = Field(default_factory=dict)
    """Stages of your own, by name. Each has a `type`, which is its `module:Class`, and that class's fields."""
    trial: bool = False
    """`--trial` sets it. RFT then trains on wrong answers too, and only the first rows of `given.labels` are read."""

    @model_validator(mode="before")
    @classmethod
    def _follow_the_samples_length(cls, keys: object) -> object:
        """Gives `sample`'s higher token limit to each later stage that sets none, since a cut-off response is wrong."""
        if not isinstance(keys, dict) or keys.get("defaults") == 1 or not isinstance(keys.get("sample"), dict):
            return keys
        limit = keys["sample"].get("max_new_tokens")
        if not isinstance(limit, int) or limit <= Sample().max_new_tokens:
            return keys
        keys = dict(keys)
        for name in ("label", "verify", "evaluate"):
            section = keys.get(name, {})
            if isinstance(section, dict):
                keys[name] = {"max_new_tokens": limit} | section
        return keys

    @model_validator(mode="after")
    def _keys_fit_together(self) -> "Recipe":
        errors = [*_stage_errors(self), *_labeling_errors(self), *_model_errors(self), *_ppo_errors(self)]
        if errors:
            raise ValueError("; ".join(errors))
        return self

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
        if self.ppo.shaping.turns:
            return "turn_ppo" if self.ppo.shaping.pays_each_turn else "summed_ppo"
        return "orm_ppo" if self.ppo.shaping.needs_orm else "outcome_ppo"

    @property
    def reward_models(self) -> tuple[Kind, ...]:
        """The kinds of scorer that the run has, trained or given."""
        return tuple(kind for kind in get_args(Kind) if getattr(self, kind) or kind in self.given.scorers)

    @property
    def trained_reward_models(self) -> tuple[Kind, ...]:
        return tuple(kind for kind in self.reward_models if kind not in self.given.scorers)

    @property
    def used_reward_models(self) -> list[Kind]:
        """The kinds of scorer that the policy learns by."""
        if self.method == "ppo":
            return self.ppo.reward_models
        return ["prm"] if self.method == "rft" and self.search else []

    @property
    def pooling(self) -> Pooling:
        """How its PRM's step scores rank solutions. Of given PRMs, only a folder that we trained is asked."""
        if self.given.prm:
            card = _local_card(self.given.prm)
            return card.pooling if card else "min"
        return self.prm.pooling if self.prm else "min"

    @property
    def trainings(self) -> dict[str, Training]:
        """The settings of each training that the run has, by their keys."""
        trainings: dict[str, Training] = {"sft": self.sft} if self.sft else {}
        trainings |= {kind: getattr(self, kind) for kind in self.trained_reward_models}
        if self.method == "rft":
            trainings["rft"] = self.rft
        return trainings

    @property
    def test_sets(self) -> dict[str, str]:
        """The source of each further test set that has not been dropped."""
        return {name: source for name, source in self.tests.items() if source}

    def split_for(self, use: SplitUse) -> str:
        """Returns the name of the data stage's file that SFT, PPO or verification reads."""
        if use == "verify":
            return "verify" if self.data.verify_source else "test"
        if use == "ppo" and self.data.ppo_source:
            return "ppo"
        return "sft" if self.data.sft_source else "train"

    def on_cpu(self, settings: _HasDtype) -> _HasDtype:
        """Returns an engine's or a training's settings, with the recipe's `cpu_dtype` unless they have their own."""
        if settings.cpu_dtype or self.cpu_dtype == "float32":
            return settings
        return cast(_HasDtype, settings.model_copy(update={"cpu_dtype": self.cpu_dtype}))

    def as_saved(self) -> RawConfig:
        """Returns every key with its value, but the shaping as it was written: the launcher reports its defaults."""
        tree = self.model_dump(mode="json", by_alias=True)
        tree["ppo"]["shaping"] = self.ppo.shaping.as_written()
        return tree


def load_recipe(
    name: str | Path | Mapping[str, object], overrides: Sequence[Override] = (), out: Path | None = None
) -> Recipe:
    """Returns the recipe that a name in `recipes/`, a YAML file or a dict holds, with the overrides applied.

    If `out` is a run folder that an earlier release began, the recipe gets that release's defaults.
    """
    tree = _read(name, overrides, default_shaping="default", overrides_by_file={})
    if earlier_defaults.apply_to_run(tree, out):
        tree = _read(name, overrides, earlier_defaults.DEFAULT_SHAPING, earlier_defaults.shipped_recipes())
        tree = earlier_defaults.filled_in(tree)
    card = _local_card(config.flatten(tree).get("given.prm"))
    tree = earlier_defaults.with_step_version(tree, out, card.trained_step_version if card else None)
    return config.validate(Recipe, tree, "the recipe" if isinstance(name, Mapping) else name)


def _local_card(prm: object) -> Card | None:
    """Returns the card of a PRM that is a folder on this machine."""
    return load_card(prm) if isinstance(prm, str) and (Path(prm).expanduser() / CARD_FILE).is_file() else None


def load_python_recipe(
    recipe: str | Path | Mapping[str, Any] | Recipe, overrides: Mapping[str, Any] | Sequence[str], folder: Path
) -> Recipe:
    """Loads a recipe whose values may be Python objects. A function that cannot be imported is saved in `folder`."""
    changes = overrides.items() if isinstance(overrides, Mapping) else map(config.parse_setting, overrides)
    source = recipe if isinstance(recipe, str | Path) else _as_yaml_value(recipe, folder)
    return load_recipe(source, [(key, _as_yaml_value(value, folder)) for key, value in changes], folder)


def _as_yaml_value(value: Any, folder: Path) -> Any:
    """Returns the value as YAML could hold it, since each stage reads the recipe in a process of its own."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if isinstance(value, Mapping):
        return {key: _as_yaml_value(inner, folder) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_yaml_value(inner, folder) for inner in value]
    if isinstance(value, Path):
        return str(value)
    if user_code.is_function_name(value) and value.startswith("__main__:"):
        value = user_code.find(value)
    if callable(value) or hasattr(value, "score"):
        return user_code.name_for_other_processes(value, folder / _FUNCTIONS_FOLDER)
    return value


def _read(
    name: str | Path | Mapping[str, object],
    overrides: Sequence[Override],
    default_shaping: str,
    overrides_by_file: Mapping[Path, RawConfig],
) -> RawConfig:
    expand = partial(_expand, default_shaping=default_shaping)
    tree = config.read_extending(name, "recipes", expand, overrides_by_file=overrides_by_file)
    for setting in overrides:
        tree = expand(config.override(tree, setting))
    return tree


def _expand(tree: RawConfig, default_shaping: str) -> RawConfig:
    """Replaces the names of a task and of a shaping config by their contents, so that overrides reach inside."""
    if isinstance(tree.get("task"), str):
        tree["task"] = config.read_yaml(config.find(tree["task"], "envs"))
    ppo = tree.get("ppo")
    if not isinstance(ppo, dict):
        return tree
    if isinstance(ppo.get("shaping"), str):
        shaping = default_shaping if ppo["shaping"] == "default" else ppo["shaping"]
        ppo["shaping"] = config.read_yaml(config.find(shaping, "recipes/shaping"))
    for key in ("flags", "gpu_flags"):
        if isinstance(ppo.get(key), dict):  # A file may spell a flag with its dots.
            for flag, value in config.flatten(ppo.pop(key)).items():
                config.assign(ppo, f"{key}.{flag}", value)
    return tree


def _stage_errors(recipe: Recipe) -> Iterator[str]:
    if not (recipe.task.train and recipe.task.test):
        yield "a recipe needs task.train and task.test"
    for name, training in recipe.trainings.items():
        try:
            training.passes(recipe.ranks, f"{name}.")
        except ConfigError as error:
            yield str(error)
    if recipe.rounds > 1 and recipe.method == "sft":
        yield "rounds needs a method that trains a policy: ppo or rft"
    if recipe.engine.url or (recipe.sample.engine and recipe.sample.engine.url):
        yield "a server cannot run the models that this run makes: give it as label.engine.url"
    if recipe.search and recipe.method == "rft" and "prm" not in recipe.reward_models:
        yield "search needs the keys of `prm`, or given.prm"
    if recipe.search and recipe.method == "ppo":
        yield "search finds solutions to fine-tune on, so it needs method=rft"
    if recipe.search and recipe.task.environment:
        yield "search cannot play in an environment: leave it out"
    if recipe.retrain and not (recipe.verify_policy and recipe.method != "sft"):
        yield "retrain needs verify_policy, and a method that trains a policy: ppo or rft"
    if recipe.retrain and (recipe.given.labels or not recipe.trained_reward_models):
        yield "retrain needs a reward model that this run trains from its own samples"
    taken = recipe.tests.keys() & {"validation", "test", "gain"}
    if taken:
        yield f"tests.{min(taken)} needs another name"


def _labeling_errors(recipe: Recipe) -> Iterator[str]:
    label, prm = recipe.label, recipe.prm
    is_served = label.engine and label.engine.url
    if is_served and label.needs_model and not label.completer:
        yield "label.engine.url needs label.completer, the served model's name"
    if is_served and label.completer in recipe.models:
        yield "a server cannot run a completer that this run makes: remove label.engine.url"
    if label.needs_scores:
        yield "label.adaptive.guided needs scores: run `mshep score` and `mshep label`, and set given.labels"
    if prm and recipe.task.environment and prm.encoding.new_readout().reads_step_text:
        yield f"prm.encoding.readout={prm.encoding.readout} would score the observations as the policy's own text"
    if not prm or recipe.given.labels:
        return
    if prm.labels == "soft" and not label.gives_soft_labels:
        yield "prm.labels=soft needs label.strategy=paper: a count that stops early is not a soft label"
    if prm.needs_counts and not label.gives_counts:
        yield f"prm.labels={prm.labels} needs the counts of label.method=monte_carlo"


def _model_errors(recipe: Recipe) -> Iterator[str]:
    if not recipe.sft and recipe.model in WIDTHS:
        yield "the lab's model is untrained, so it needs sft"
    for name, further in recipe.models.items():
        if further.model in WIDTHS and recipe.model not in WIDTHS:
            yield f"models.{name}.model is the lab's, but `model` is not: set it to a model for your task"
        if further.unseen and not recipe.sft:
            yield f"models.{name}.unseen needs sft"
    for model in (recipe.reward_base, recipe.verify_model, recipe.label.completer):
        if model in WIDTHS and model not in recipe.models and not Path(model).is_dir():
            yield f"{model} is untrained: give it as models.NAME.model, and use NAME in its place"
    if recipe.verify_model and recipe.method != "sft":
        yield "verify_model needs method=sft: before a policy is trained, its own candidates must be verified"


def _ppo_errors(recipe: Recipe) -> Iterator[str]:
    if recipe.method != "ppo":
        return
    ppo = recipe.ppo
    for kind in ppo.reward_models:
        if kind not in recipe.reward_models:
            yield f"ppo.shaping uses the {kind.upper()}'s scores, so it needs the keys of `{kind}`, or given.{kind}"
    if recipe.task.environment and not config.flatten(ppo.flags).get("data.max_len"):
        yield "an environment needs ppo.flags.data.max_len, the most tokens in an episode"
    if ppo.oracle and not recipe.task.oracle_judges_steps:
        yield "ppo.oracle needs a built-in task, with its `oracle` and the step rule line"
    if ppo.oracle and not ppo.shaping.needs_prm:
        yield "ppo.oracle needs step rewards in ppo.shaping"
    try:
        ppo.shaping.check_scores(_score_kind(recipe))
    except ConfigError as error:
        yield f"ppo.shaping: {error}"
    if ppo.completions and (ppo.oracle or not ppo.shaping.needs_prm):
        yield "ppo.completions needs step rewards, as ppo.shaping=monte-carlo has, and no ppo.oracle"


def _score_kind(recipe: Recipe) -> ScoreKind | None:
    """Returns the kind of step score that PPO is given, or None if only the stage that loads a given PRM can tell."""
    if recipe.ppo.completions:
        return "advantages"
    if recipe.ppo.oracle:
        return "probabilities"
    if recipe.given.prm:
        return "log_ratios" if recipe.pooling == "sum" else None
    return recipe.prm.score_kind if recipe.prm else None
