"""Reads and runs an ablation: arms × seeds of one recipe.

Each arm and seed is an ordinary run folder, `ARM/seed-K`, which takes the stages that its siblings have finished.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from mshep_rl import config
from mshep_rl.config import RawConfig, earlier_defaults
from mshep_rl.data import write_json
from mshep_rl.errors import ConfigError, MshepError
from mshep_rl.experiments.comparison import AblationResults, compare
from mshep_rl.pipeline import checks, runner
from mshep_rl.pipeline.checks import StageState
from mshep_rl.pipeline.plan import plan, until, worth_running
from mshep_rl.pipeline.recipe import Recipe, load_recipe
from mshep_rl.pipeline.results import RESULTS_FILE, Run
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.runtime import credentials, machine
from mshep_rl.runtime.files import locked

logger = logging.getLogger(__name__)

ABLATION_FILE = "ablation.yaml"
_SHAPING = "ppo.shaping"

StagesLeft = dict[str, dict[int, dict[str, StageState]]]
"""The stages that are left to run, by their arm, their seed and their name."""


class Ablation(config.Config):
    """A recipe, the arms that change it, and the seeds with which each arm runs."""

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
    shared: RawConfig = Field(default_factory=dict)
    """Recipe keys, spelled with their dots, for every arm."""
    arms: dict[Annotated[str, Field(pattern=r"^\w[\w+-]*$")], RawConfig | None] = Field(min_length=1)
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
        """The names of the arms that are not left out."""
        return [name for name, keys in self.arms.items() if keys is not None]

    @property
    def seeds_by_draw(self) -> list[list[int]]:
        """The seeds that share each draw. They must run in turn, so that the draw's stages are made only once."""
        groups: dict[int, list[int]] = {}
        for seed in self.seeds:
            groups.setdefault(seed % self.draws if self.draws else seed, []).append(seed)
        return list(groups.values())

    def recipe_for(self, arm: str, seed: int) -> Recipe:
        """Returns an arm's whole recipe for one seed."""
        shared = list(_dotted(self.shared))
        own = [*_dotted(self.arms[arm] or {}), ("seed", seed)]
        if self.draws:
            own += [("seed", seed % self.draws), ("ppo.seed", seed)]
        recipe = self._load(arm, [*shared, *own])
        # A shared key inside the shaping must not make a baseline into something else.
        inside_shaping = [key for key, _ in shared if key.startswith(f"{_SHAPING}.")]
        if inside_shaping and _SHAPING in dict(own):
            outside_shaping = [(key, value) for key, value in shared if key not in inside_shaping]
            chosen = self._load(arm, [*outside_shaping, *own]).policy
            if chosen != recipe.policy:
                raise ConfigError(
                    f"{', '.join(inside_shaping)} would turn the arm {arm} from {chosen} into {recipe.policy}: "
                    f"set it for the arms that it is meant for, as arms.NAME.{inside_shaping[0]}"
                )
        return recipe

    def _load(self, arm: str, overrides: Sequence[tuple[str, object]]) -> Recipe:
        # The choice of a task or a shaping goes first, so that a shared key inside it outlasts that choice.
        choices = [(key, value) for key, value in overrides if key in ("task", _SHAPING)]
        others = [(key, value) for key, value in overrides if key not in ("task", _SHAPING)]
        with _naming(arm):
            return load_recipe(self.recipe, [*choices, *others])


# Reading an ablation


def load_ablation(name: str, overrides: Sequence[str] = ()) -> Ablation:
    """Reads a name in `recipes/ablations/` or a YAML file. An override that is no key of its own is for every arm."""
    tree = config.read_extending(name, "recipes/ablations", prepare=_with_dotted_recipe_keys)
    for setting in overrides:
        key, value = config.parse_setting(setting)
        match key.split("."):
            case ["arms", arm, *inner] if inner:
                _set_recipe_key(_mapping_at(tree, "arms", arm), ".".join(inner), value)
            case ["shared", *inner] if inner:
                _set_recipe_key(_mapping_at(tree, "shared"), ".".join(inner), value)
            case [first, *_] if first in Ablation.model_fields:
                tree = config.override(tree, setting)
            case _:
                _set_recipe_key(_mapping_at(tree, "shared"), key, value)
    return config.validate(Ablation, tree, name)


def _set_recipe_key(keys: RawConfig, key: str, value: object) -> None:
    """Sets a key with its dots. If it were nested, one inside `ppo.shaping` would stand for the whole shaping."""
    keys.pop(key, None)  # Later keys win, so it must move to the end.
    keys[key] = value


def _mapping_at(tree: RawConfig, *path: str) -> RawConfig:
    """Returns the mapping at `path`. It is made if need be, and copied in case a YAML anchor shares it."""
    for key in path:
        inner = tree.get(key) or {}
        if not isinstance(inner, dict):
            raise ConfigError(f"{key} must be a mapping, not {inner!r}")
        tree[key] = dict(inner)
        tree = tree[key]
    return tree


def _with_dotted_recipe_keys(tree: RawConfig) -> RawConfig:
    """Spells every recipe key with its dots, so that a later setting replaces an earlier one however each is given."""

    def flat(keys: object) -> object:
        return dict(_dotted(keys)) if isinstance(keys, dict) else keys

    if "shared" in tree:
        tree["shared"] = flat(tree["shared"])
    if isinstance(tree.get("arms"), dict):
        tree["arms"] = {arm: flat(keys) for arm, keys in tree["arms"].items()}
    return tree


def _dotted(tree: RawConfig, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yields each value by its dotted key, so that it leaves its siblings as they are. A shaping config stays whole."""
    for key, value in tree.items():
        if isinstance(value, dict) and value and prefix + key != _SHAPING:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


# Running an ablation


def ablate(ablation: Ablation, root: Path, reuse: Sequence[Path] = ()) -> AblationResults:
    """Runs every arm and seed, and returns the results. An arm that fails is recorded there, and the others go on.

    `reuse` names further runs and ablations whose stages may be taken.
    """
    ablation = _checked(ablation, root, reuse)
    seed = ablation.seeds[0]
    for arm in ablation.names:
        recipe = arm_recipe(ablation, arm, seed, root, reuse)
        with _naming(arm):
            checks.check(recipe, folder_of(root, arm, seed))
    with locked(root / ABLATION_FILE):
        config.save(ablation, root / ABLATION_FILE)
        return _run_arms(ablation, root, reuse)


def dry_run(ablation: Ablation, root: Path, reuse: Sequence[Path] = ()) -> StagesLeft:
    """Makes every arm's checks and writes nothing. Returns the stages that no folder has finished yet."""
    ablation = _checked(ablation, root, reuse)
    left: StagesLeft = {}
    for arm in ablation.names:
        left[arm] = {}
        states: dict[str, StageState] = {}
        for seed in ablation.seeds:
            recipe = arm_recipe(ablation, arm, seed, root, reuse)
            planned = plan(recipe)
            finished = {name for run in _siblings(root, reuse) for name in RunFolder(run, recipe).current(planned)}
            to_run = [stage.name for stage in worth_running(planned, finished, recipe) if stage.name not in finished]
            if not states or not set(to_run) <= states.keys():  # Checks and sizes do not depend on the seed.
                with _naming(arm):
                    states = checks.dry_run(recipe, folder_of(root, arm, seed))
            left[arm][seed] = {name: states[name] for name in to_run}
    return left


def folder_of(root: Path, arm: str, seed: int) -> Path:
    return root / arm / f"seed-{seed}"


def arm_recipe(ablation: Ablation, arm: str, seed: int, root: Path, reuse: Sequence[Path] = ()) -> Recipe:
    """Returns the arm's recipe without the reward models that it does not use.

    If they are all trained and verified already, here or in a sibling, it keeps them, since that costs nothing.
    """
    recipe = ablation.recipe_for(arm, seed)
    if recipe.method == "sft" or recipe.verify_policy or recipe.test_sets or recipe.stages:
        return recipe  # These use every reward model, or may.
    unused: RawConfig = {kind: None for kind in recipe.reward_models if kind not in recipe.used_reward_models}
    if not unused:
        return recipe
    stages = until(plan(recipe), "verify")
    if any("verify" in RunFolder(run, recipe).current(stages) for run in _siblings(root, reuse)):
        return recipe
    return recipe.model_copy(update=unused | {"given": recipe.given.model_copy(update=unused)})


def _run_arms(ablation: Ablation, root: Path, reuse: Sequence[Path]) -> AblationResults:
    """Runs the draws side by side in threads, and saves results.json after each run."""
    outcomes: dict[tuple[str, int], Run | str] = {}
    stop = threading.Event()
    saving = threading.Lock()

    def save() -> AblationResults:
        with saving:
            results = compare(ablation.names, ablation.seeds, dict(outcomes), ablation.baseline, ablation.target)
            write_json(root / RESULTS_FILE, results.as_json())
            return results

    def run_draw(seeds: list[int]) -> None:
        for seed, arm in product(seeds, ablation.names):
            try:
                context = runner.ArmContext(arm, f"{arm}, seed {seed}", _siblings(root, reuse), stop)
                recipe = arm_recipe(ablation, arm, seed, root, reuse)
                outcomes[arm, seed] = runner.run(recipe, folder_of(root, arm, seed), arm=context)
            except (MshepError, OSError) as error:
                if stop.is_set():
                    return
                outcomes[arm, seed] = credentials.redact(str(error))
                logger.warning("The arm %s failed for seed %d: %s", arm, seed, error)
            save()

    save()
    with ThreadPoolExecutor(1 if machine.has_gpu() else ablation.jobs) as pool:
        try:
            list(pool.map(run_draw, ablation.seeds_by_draw))
        finally:
            stop.set()
    return save()


def _checked(ablation: Ablation, root: Path, reuse: Sequence[Path]) -> Ablation:
    """Checks the folders and the arms, and returns the ablation under the defaults that it was begun with."""
    for folder in reuse:
        if not (folder / RESULTS_FILE).is_file():
            raise ConfigError(f"--reuse {folder} is not the folder of a run or an ablation")
    if root.is_file() or (not (root / ABLATION_FILE).is_file() and any(root.glob("[!.]*"))):
        raise ConfigError(f"--out {root} is not empty, and is not an ablation's folder")
    ablation = as_begun(ablation, root, reuse)
    plans = {}
    for arm in ablation.names:
        recipe = ablation.recipe_for(arm, ablation.seeds[0])
        with _naming(arm):
            plans[arm] = plan(recipe)
        first = next(name for name, stages in plans.items() if stages == plans[arm])
        if first != arm:
            logger.warning(
                f"The arms {first} and {arm} have the same stages: this recipe uses no key in which they differ."
            )
    return ablation


def as_begun(ablation: Ablation, root: Path, reuse: Sequence[Path] = ()) -> Ablation:
    """Returns the ablation with an earlier release's defaults for all its arms and seeds, if that release began it.

    A new ablation cuts steps as the runs that it reuses did, or it could take none of their samples.
    """
    if earlier_defaults.apply_to_ablation(root / ABLATION_FILE, root.glob("*/seed-*")):
        return ablation.model_copy(update={"shared": {"defaults": 1} | ablation.shared})
    own_runs = list(root.glob("*/seed-*"))
    reuses_earlier_steps = not own_runs and earlier_defaults.step_versions_of(_siblings(root, reuse)) == {1}
    if reuses_earlier_steps or earlier_defaults.ablation_has_earlier_steps(root / ABLATION_FILE, own_runs):
        return ablation.model_copy(update={"shared": {"task.step_version": 1} | ablation.shared})
    return ablation


def _siblings(root: Path, reuse: Sequence[Path]) -> list[Path]:
    """Lists the run folders whose stages an arm may take."""
    return [*reuse, *(run for folder in (root, *reuse) for run in sorted(folder.glob("*/seed-*")))]


@contextmanager
def _naming(arm: str) -> Iterator[None]:
    """Puts the arm's name before any refusal in the block."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"the arm {arm}: {error}") from None
