"""A recipe's stages in order, each with all that it depends on."""

from pathlib import Path

from mshep_rl.config import Config
from mshep_rl.data import local_file
from mshep_rl.errors import ConfigError
from mshep_rl.pipeline import data_stage, given_labels, ppo_stage, rft_stages, stages
from mshep_rl.pipeline.budget import budget
from mshep_rl.pipeline.job import Stage
from mshep_rl.pipeline.recipe import LAB_MODEL, Recipe
from mshep_rl.scoring.card import load_card

_VALIDATION = "data/validation.jsonl"


def plan(recipe: Recipe) -> list[Stage]:
    common: tuple[object, ...] = recipe.seed, recipe.task.rules
    if recipe.cpu_dtype != "float32":
        common += (recipe.cpu_dtype,)
    tuning = f"data/{recipe.split_for('sft')}.jsonl"
    sources, files = _outside(*recipe.sources.values())
    sizes = recipe.data.model_dump(exclude={"sft_source", "ppo_source", "verify_source"})
    form = recipe.task.answer_form if recipe.data.sft_source or recipe.data.ppo_source else None
    model, folder = ([LAB_MODEL], ()) if recipe.model == LAB_MODEL else _outside(recipe.model)
    greedy = _VALIDATION, "data/test.jsonl", "sft", recipe.method

    def verifying(name: str, policy: str) -> Stage:
        given, folders = _given(recipe.given.prm, recipe.given.orm)
        inputs = _VALIDATION, f"data/{recipe.split_for('verify')}.jsonl", policy, *recipe.trained_judges
        return Stage(name, getattr(stages, name), inputs, (common, _drawing(recipe, recipe.verify), given), folders)

    return [
        Stage("data", data_stage.run, (), (list(recipe.sources), sources, sizes, form), files),
        Stage("sft", stages.sft, (tuning,), (common, recipe.sft.identity, model), folder, resumes=True, trains=True),
        *_making_judges(recipe, common),
        verifying("verify", "sft"),
        *_making_the_policy(recipe, common),
        Stage("evaluate", stages.evaluate, greedy, (common, _drawing(recipe, recipe.evaluate))),
        *[verifying("verify_policy", recipe.method)] * (recipe.verify_policy and recipe.method != "sft"),
    ]


def until(planned: list[Stage], last: str | None) -> list[Stage]:
    names = [stage.name for stage in planned]
    if last is not None and last not in names:
        raise ConfigError(f"--until {last}: the stages are {', '.join(names)}")
    return planned[: names.index(last) + 1] if last else planned


def _making_judges(recipe: Recipe, common: object) -> list[Stage]:
    """Only what the reward models that are trained here will read."""
    if not (trained := recipe.trained_judges):
        return []
    if recipe.given.labels:
        source, file = _outside(recipe.given.labels)
        made = [Stage("label", given_labels.run, ("data",), (common, source, recipe.data.skip_bad_rows), file)]
    else:
        pool, completer = _outside(*recipe.sample.models)[1], _outside(recipe.label.completer)[1]
        sampling = common, _drawing(recipe, recipe.sample)
        labelling = common, _drawing(recipe, recipe.label), recipe.task.oracle
        made = [
            Stage("sample", stages.sample, ("data/train.jsonl", "sft"), sampling, pool, resumes=True),
            *[Stage("label", stages.label, ("sft", "sample"), labelling, completer, resumes=True)] * ("prm" in trained),
        ]
    base, folder = _outside(recipe.reward_base)
    for kind in trained:
        inputs = *["sft"] * (not recipe.reward_base), "label" if kind == "prm" or recipe.given.labels else "sample"
        settings = common, getattr(recipe, kind).identity, base
        made.append(Stage(kind, getattr(stages, kind), inputs, settings, folder, resumes=True, trains=True))
    return made


def _making_the_policy(recipe: Recipe, common: object) -> list[Stage]:
    prompts = f"data/{recipe.split_for('ppo')}.jsonl"
    if recipe.method == "rft":
        return [
            Stage("rollouts", rft_stages.rollouts, (prompts, "sft"), (common, budget(recipe), recipe.engine.precision)),
            Stage("rft", rft_stages.rft, ("sft", "rollouts"), (common, recipe.rft.identity), resumes=True, trains=True),
        ]
    if recipe.method == "sft":
        return []
    paying = recipe.ppo.reward_models
    given, folders = _given(*(getattr(recipe.given, kind) for kind in paying))
    code = [file for transform in recipe.ppo.shaping.step.user_transforms if (file := transform.source_file)]
    inputs = prompts, "sft", *(kind for kind in paying if kind in recipe.trained_judges)
    # After `verify`, so that its warning of a useless reward model comes before PPO is paid for.
    return [Stage("ppo", ppo_stage.run, inputs, (common, recipe.ppo, given), (*folders, *code), after=("verify",))]


def _drawing(recipe: Recipe, settings: Config) -> object:
    """The batch size and the engine may change, as they must after running out of memory, and rerun nothing."""
    engine = getattr(settings, "engine", None) or recipe.engine
    return settings.model_dump(exclude={"batch_size", "engine"}), engine.precision


def _given(*judges: str | None) -> tuple[list[str | None], tuple[Path, ...]]:
    """A YAML file counts with the weights that it names."""
    names, paths = _outside(*judges)
    return names, (*paths, *_outside(*(load_card(path).weights for path in paths if path.is_file()))[1])


def _outside(*names: str | None) -> tuple[list[str | None], tuple[Path, ...]]:
    """As settings, and as files. What is on the disk counts by its content, so that moving it reruns nothing."""
    paths = {name: path for name in names if name and (path := local_file(name)) and path.exists()}
    return ["on disk" if name in paths else name for name in names], tuple(paths[n] for n in names if n in paths)
