"""An ablation: arms × seeds of one recipe. Each is an ordinary run folder, and takes stages from its siblings."""

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from mshep_rl import config
from mshep_rl.config import earlier_defaults
from mshep_rl.data import write_json
from mshep_rl.errors import ConfigError, MshepError
from mshep_rl.experiments.comparison import compare
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.plan import plan, until, worth_running
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.runner import StageState
from mshep_rl.runtime import credentials, machine
from mshep_rl.runtime.files import locked

logger = logging.getLogger(__name__)

ABLATION_FILE = "ablation.yaml"
_SHAPING = "ppo.shaping"


class Ablation(config.Config):
    format_version: Literal[1] = 1
    """The version of this format."""
    recipe: str
    """The recipe that every arm changes: a name or a YAML file."""
    seeds: list[int] = Field([0, 1, 2], min_length=1)
    """Each arm runs once for each of these."""
    draws: config.Count | None = None
    """How many times the stages before PPO are run. The seeds take turns among those. None is once for each seed."""
    jobs: config.ProcessCount = 1
    """How many seeds run side by side. With a GPU, they take turns."""
    target: float = Field(0.8, gt=0, le=1)
    """The accuracy for which the rollouts needed are reported."""
    baseline: str | None = None
    """The arm that the others are set against, seed by seed. None is the first."""
    shared: dict[str, Any] = Field(default_factory=dict)
    """Recipe keys, spelled with their dots, for every arm."""
    arms: dict[Annotated[str, Field(pattern=r"^\w[\w+-]*$")], dict[str, Any] | None] = Field(min_length=1)
    """For each arm, its own recipe keys. None leaves the arm out."""

    @model_validator(mode="after")
    def _names_fit(self) -> "Ablation":
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice")
        if not self.names or self.baseline not in (None, *self.arms):
            raise ValueError(f"baseline must be one of the arms, of which one at least must be left: {self.names}")
        if any("seed" in (keys or {}) for keys in (self.shared, *self.arms.values())):
            raise ValueError("set `seeds`, not a recipe's `seed`")
        return self

    @property
    def names(self) -> list[str]:
        return [name for name, keys in self.arms.items() if keys is not None]

    @property
    def seeds_by_draw(self) -> list[list[int]]:
        """The seeds of one draw run in turn, so that its stages are made only once."""
        groups: dict[int, list[int]] = {}
        for seed in self.seeds:
            groups.setdefault(seed % self.draws if self.draws else seed, []).append(seed)
        return list(groups.values())

    def recipe_for(self, arm: str, seed: int) -> Recipe:
        shared, own = list(_dotted(self.shared)), [*_dotted(self.arms[arm] or {}), ("seed", seed)]
        if self.draws:
            own += [("seed", seed % self.draws), ("ppo.seed", seed)]
        recipe = self._load(arm, [*shared, *own])
        inside = [key for key, _ in shared if key.startswith(f"{_SHAPING}.")]
        if inside and _SHAPING in dict(own):
            chosen = self._load(arm, [*(pair for pair in shared if pair[0] not in inside), *own]).policy
            if chosen != recipe.policy:
                raise ConfigError(
                    f"{', '.join(inside)} would turn the arm {arm} from {chosen} into {recipe.policy}: "
                    f"set it for the arms that it is meant for, as arms.NAME.{inside[0]}"
                )
        return recipe

    def _load(self, arm: str, keys: Sequence[tuple[str, Any]]) -> Recipe:
        # A shared key inside the task or the shaping must outlast an arm's choice of which one.
        keys = sorted(keys, key=lambda pair: pair[0] not in ("task", _SHAPING))
        with _naming(arm):
            return load_recipe(self.recipe, keys)


def _dotted(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A mapping sets its own keys and leaves their siblings, but a shaping config is whole."""
    for key, value in tree.items():
        if isinstance(value, dict) and value and prefix + key != _SHAPING:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _spelled_alike(tree: dict[str, Any]) -> dict[str, Any]:
    """Recipe keys get their dots, so that a later setting replaces an earlier one however each is spelled."""

    def flat(keys: Any) -> Any:
        return dict(_dotted(keys)) if isinstance(keys, dict) else keys

    if "shared" in tree:
        tree["shared"] = flat(tree["shared"])
    if isinstance(tree.get("arms"), dict):
        tree["arms"] = {arm: flat(keys) for arm, keys in tree["arms"].items()}
    return tree


def load_ablation(name: str, overrides: Sequence[str] = ()) -> Ablation:
    """An override that names no key of the ablation is a recipe's, for every arm."""
    tree = config.read_extending(name, "recipes/ablations", prepare=_spelled_alike)
    for setting in overrides:
        key, parsed = config.parse_setting(setting)
        # A recipe's key keeps its dots: nested, one inside `ppo.shaping` would stand for the whole config.
        match key.split("."):
            case ["arms", arm, *inner] if inner:
                keys = _mapping(tree, "arms", arm)
            case ["shared", *inner] if inner:
                keys = _mapping(tree, "shared")
            case [first, *_] if first in Ablation.model_fields:
                tree = config.override(tree, setting)
                continue
            case inner:
                keys = _mapping(tree, "shared")
        keys.pop(".".join(inner), None)  # Later keys win, so it must move to the end.
        keys[".".join(inner)] = parsed
    return config.validate(Ablation, tree, name)


def _mapping(tree: dict[str, Any], *path: str) -> dict[str, Any]:
    """The mapping at `path`, made if need be, and copied in case a YAML anchor shares it."""
    for key in path:
        if not isinstance(inner := tree.get(key) or {}, dict):
            raise ConfigError(f"{key} must be a mapping, not {inner!r}")
        tree[key] = dict(inner)
        tree = tree[key]
    return tree


def folder_of(root: Path, arm: str, seed: int) -> Path:
    return root / arm / f"seed-{seed}"


def _siblings(root: Path, reuse: Sequence[Path]) -> list[Path]:
    return [*reuse, *(run for folder in (root, *reuse) for run in sorted(folder.glob("*/seed-*")))]


def arm_recipe(ablation: Ablation, arm: str, seed: int, root: Path, reuse: Sequence[Path] = ()) -> Recipe:
    """Returns the arm's recipe without the reward models that it does not use.

    If they are all trained and verified already, here or in a sibling, it keeps them, since that costs nothing.
    """
    recipe = ablation.recipe_for(arm, seed)
    if recipe.method == "sft" or recipe.verify_policy or recipe.test_sets or recipe.stages:
        return recipe  # These use every reward model, or may.
    used = recipe.used_reward_models
    unused: dict[str, Any] = dict.fromkeys(kind for kind in recipe.reward_models if kind not in used)
    if not unused:
        return recipe
    stages = until(plan(recipe), "verify")
    if any("verify" in RunFolder(run, recipe).current(stages) for run in _siblings(root, reuse)):
        return recipe
    return recipe.model_copy(update=unused | {"given": recipe.given.model_copy(update=unused)})


def dry_run(ablation: Ablation, root: Path, reuse: Sequence[Path] = ()) -> dict[str, dict[int, dict[str, StageState]]]:
    """Makes every arm's checks and writes nothing. Returns, for each arm and seed, the stages that are left to run.

    A stage that another folder has finished is left out.
    """
    _check_folders(root, reuse)
    ablation = _as_begun(ablation, root)
    _warn_of_equal_arms(ablation)
    left: dict[str, dict[int, dict[str, StageState]]] = {}
    for arm in ablation.names:
        left[arm], states = {}, dict[str, StageState]()
        for seed in ablation.seeds:
            recipe = arm_recipe(ablation, arm, seed, root, reuse)
            planned = plan(recipe)
            finished = {name for run in _siblings(root, reuse) for name in RunFolder(run, recipe).current(planned)}
            to_run = [stage.name for stage in worth_running(planned, finished) if stage.name not in finished]
            if not states or not set(to_run) <= states.keys():  # Checks and sizes do not depend on the seed.
                with _naming(arm):
                    states = runner.dry_run(recipe, folder_of(root, arm, seed))
            left[arm][seed] = {name: states[name] for name in to_run}
    return left


def _check_folders(root: Path, reuse: Sequence[Path]) -> None:
    for folder in reuse:
        if not (folder / "results.json").is_file():
            raise ConfigError(f"--reuse {folder} is not the folder of a run or an ablation")
    if root.is_file() or (not (root / ABLATION_FILE).is_file() and any(root.glob("[!.]*"))):
        raise ConfigError(f"--out {root} is not empty, and is not an ablation's folder")


def _as_begun(ablation: Ablation, root: Path) -> Ablation:
    """If an earlier release began the ablation, all its arms and seeds keep that release's defaults."""
    if earlier_defaults.apply_to_ablation(root / ABLATION_FILE, root.glob("*/seed-*")):
        return ablation.model_copy(update={"shared": {"defaults": 1} | ablation.shared})
    return ablation


def _warn_of_equal_arms(ablation: Ablation) -> None:
    plans = {}
    for arm in ablation.names:
        recipe = ablation.recipe_for(arm, ablation.seeds[0])
        with _naming(arm):
            plans[arm] = plan(recipe)
        if (first := next(name for name, own in plans.items() if own == plans[arm])) != arm:
            logger.warning(
                "The arms %s and %s have the same stages: this recipe uses no key in which they differ.", first, arm
            )


@contextmanager
def _naming(arm: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"the arm {arm}: {error}") from None


def ablate(ablation: Ablation, root: Path, reuse: Sequence[Path] = ()) -> dict[str, Any]:
    """Returns what it writes to results.json. An arm that fails is recorded there, and the others go on.

    `reuse` names further runs and ablations whose stages may be taken.
    """
    _check_folders(root, reuse)
    ablation = _as_begun(ablation, root)
    _warn_of_equal_arms(ablation)
    for arm in ablation.names:
        recipe = arm_recipe(ablation, arm, ablation.seeds[0], root, reuse)
        with _naming(arm):
            runner.check(recipe, folder_of(root, arm, ablation.seeds[0]))
    outcomes: dict[tuple[str, int], dict[str, Any] | str] = {}
    stop, saving = threading.Event(), threading.Lock()

    def save() -> dict[str, Any]:
        with saving:
            results = compare(ablation.names, ablation.seeds, dict(outcomes), ablation.baseline, ablation.target)
            write_json(root / "results.json", results)
            return results

    def run_seeds(seeds: list[int]) -> None:
        for seed in seeds:
            run_seed(seed)

    def run_seed(seed: int) -> None:
        for arm in ablation.names:
            context = runner.ArmContext(f"{arm}, seed {seed} ", _siblings(root, reuse), stop)
            try:
                recipe = arm_recipe(ablation, arm, seed, root, reuse)
                outcomes[arm, seed] = runner.run(recipe, folder_of(root, arm, seed), company=context)
            except (MshepError, OSError) as error:
                if stop.is_set():
                    return
                outcomes[arm, seed] = credentials.redact(str(error))
                logger.warning("The arm %s failed for seed %d: %s", arm, seed, error)
            save()

    with locked(root / ABLATION_FILE), ThreadPoolExecutor(1 if machine.has_gpu() else ablation.jobs) as pool:
        config.save(ablation, root / ABLATION_FILE)
        save()
        try:
            list(pool.map(run_seeds, ablation.seeds_by_draw))
        finally:
            stop.set()
    return save()
