"""The functions by which Python runs a recipe or a single stage. Each calls what the command of its name calls.

They take paths as text and configs as dicts, and show their progress. The single stages hold their rows in memory, and
take the keys of their stage in a recipe as keyword arguments. docs/reference.md has each key's meaning and default.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mshep_rl import config
from mshep_rl.config import RawConfig
from mshep_rl.data.options import Reading
from mshep_rl.data.readers import Rows, problems_from, solutions_from
from mshep_rl.errors import ConfigError
from mshep_rl.evaluation.verification import pools_of
from mshep_rl.generation import Engine
from mshep_rl.generation.engine import Generators
from mshep_rl.generation.sampling import Sample, sample_in_memory
from mshep_rl.labeling.run import label_in_memory
from mshep_rl.labeling.settings import Label
from mshep_rl.models import CpuDtype
from mshep_rl.pipeline.recipe import Recipe, load_python_recipe
from mshep_rl.pipeline.results import Run
from mshep_rl.records import Pooling, Solution
from mshep_rl.runtime.progress import shown
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.loading import ScorerSource
from mshep_rl.scoring.solutions import Scoring, score_in_memory
from mshep_rl.tasks import Task, TaskSource, load_task
from mshep_rl.training.reward_model import train_new_reward_model
from mshep_rl.training.settings import OrmTraining, PrmTraining

Section = Mapping[str, object] | config.Config
"""A nested group of settings, such as `engine={"url": ...}`."""


class _Default:
    def __repr__(self) -> str:
        return "DEFAULT"


DEFAULT: Any = _Default()
"""Stands for a key that was not given, which then has the default of its settings class."""


def run(
    recipe: str | Path | Mapping[str, Any] | Recipe,
    out: str | Path,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    until: str | None = None,
) -> Run:
    """Runs the recipe's stages that `out` lacks, as `mshep run` does, and returns the results.

    Args:
        recipe: A name in recipes/, a YAML file or a dict. A key that takes a `module:name` takes the function too.
        out: The run folder. Give it again to resume.
        overrides: Values by their dotted keys, or texts of the form KEY=VALUE.
        until: The stage after which to stop.

    Example:
        mshep_rl.run("lab", "runs/lab", {"ppo.shaping": "orm"})
    """
    from mshep_rl.experiments.report import run_and_report

    folder = Path(out).expanduser()
    with shown():
        return run_and_report(load_python_recipe(recipe, overrides, folder), folder, until)


def sample(
    model: str | Path,
    problems: Rows,
    task: TaskSource,
    *,
    keep_duplicates: bool = False,
    seed: int = 0,
    n: int = DEFAULT,
    models: Sequence[str] = DEFAULT,
    temperature: float = DEFAULT,
    top_p: float = DEFAULT,
    max_new_tokens: int = DEFAULT,
    stop: Sequence[str] = DEFAULT,
    batch_size: int = DEFAULT,
    engine: Section | None = DEFAULT,
    **unknown: object,
) -> list[Solution]:
    """Returns solutions to each problem, cut into steps and graded.

    Args:
        model: A language model's folder, its hub name, or its name on a server.
        problems: A source such as a file, or records, or dicts in any format that the readers know.
        task: A name in envs/, a YAML file, a dict or a `Task`.
        keep_duplicates: Whether equal solutions get a record each, and not one with their number as its `copies`.
        seed: The seed of the draws.
        n, models: The number of solutions to each problem from each model, and further models for a mixed pool.
        temperature, top_p, max_new_tokens, stop: How a solution is drawn, and where it ends.
        batch_size, engine: How the model is run.
        unknown: Any other keyword is refused, with the key that was probably meant.

    Example:
        mshep_rl.sample("runs/lab/sft", "lab:validation", "lab", n=4, max_new_tokens=64)
    """
    keys = _given(locals(), Sample) | unknown
    del keys["problems"]  # Here that name holds the problems themselves, and not the key that limits their number.
    settings = config.validate(Sample, keys, "sample")
    generators = settings.generators(model, load_task(task))
    rows = problems_from(problems, Reading().for_task(generators.task))
    with shown():
        return sample_in_memory(generators, rows, settings, seed, keep_duplicates)


def label(
    model: str | Path | None,
    solutions: Rows,
    task: TaskSource,
    *,
    seed: int = 0,
    method: object = DEFAULT,
    problems: int | None = DEFAULT,
    drop_unsolved: bool = DEFAULT,
    references: str | None = DEFAULT,
    n: int = DEFAULT,
    strategy: str = DEFAULT,
    share: bool | None = DEFAULT,
    check_share: float = DEFAULT,
    adaptive: Section = DEFAULT,
    temperature: float = DEFAULT,
    top_p: float = DEFAULT,
    max_new_tokens: int = DEFAULT,
    stop: Sequence[str] = DEFAULT,
    batch_size: int = DEFAULT,
    engine: Section | None = DEFAULT,
    **method_settings: object,
) -> list[Solution]:
    """Returns the solutions with a label for each step.

    Args:
        model: The language model that completes the prefixes. It may be None for a method that needs none.
        solutions: A source such as a file, or records, or dicts in any format that the readers know.
        task: A name in envs/, a YAML file, a dict or a `Task`.
        seed: The seed of the draws.
        method: The name of a labelling method, or a function of your own.
        problems, drop_unsolved: How many problems are labelled, and whether those never solved are left out.
        references: A source of worked solutions, for a method that compares with them.
        n, strategy, share, check_share, adaptive: Which prefixes Monte-Carlo labelling completes, and how often.
        temperature, top_p, max_new_tokens, stop: How a completion is drawn, and where it ends.
        batch_size, engine: How the model is run.
        method_settings: The keys that belong to another method, such as `judge={"votes": 3}`.

    Example:
        mshep_rl.label("runs/lab/sft", solutions, "lab", strategy="paper", max_new_tokens=64)
    """
    settings = config.validate(Label, _given(locals(), Label) | method_settings, "label")
    if settings.completer:
        raise ConfigError("completer is a key of recipes: here, `model` is the completer")
    completer = Generators([model] if model else [], load_task(task), settings.engine or Engine())
    rows = solutions_from(solutions, Reading().for_task(completer.task))
    with shown():
        return label_in_memory(completer, rows, settings, seed)


def train_rm(
    model: str | Path,
    solutions: Rows,
    task: TaskSource | None = None,
    *,
    out: str | Path,
    kind: str = "prm",
    seed: int = 0,
    encoding: Section = DEFAULT,
    labels: str = DEFAULT,
    until_first_bad: bool = DEFAULT,
    inferred: bool = DEFAULT,
    broken_steps: Mapping[str, float] | None = DEFAULT,
    every_step: bool = DEFAULT,
    curriculum_share: float = DEFAULT,
    validation_share: float = DEFAULT,
    by_problem: bool = DEFAULT,
    max_length: int | None = DEFAULT,
    epochs: float | None = DEFAULT,
    steps: int | None = DEFAULT,
    batch_size: int = DEFAULT,
    checkpoint_steps: int = DEFAULT,
    lr: float = DEFAULT,
    warmup_steps: int = DEFAULT,
    decay_share: float = DEFAULT,
    betas: tuple[float, float] = DEFAULT,
    weight_decay: float = DEFAULT,
    micro_batch_size: int | None = DEFAULT,
    zero_stage: int = DEFAULT,
    lora_rank: int = DEFAULT,
    gradient_checkpointing: bool = DEFAULT,
    cpu_dtype: CpuDtype | None = DEFAULT,
    **unknown: object,
) -> Path:
    """Trains a reward model, and returns the folder that holds it. If it is interrupted, the same call resumes.

    Args:
        model: The folder or the hub name of the language model to start from.
        solutions: A source such as a file, or records, or dicts. A PRM needs their step labels.
        task: The task whose step rule and prompt the reward model records.
        out: The new folder for the reward model.
        kind: "prm", "orm", or "implicit" for a PRM that learns from outcomes alone.
        seed: The seed of the shuffling and of any new weights.
        encoding: How the model reads a solution.
        labels, until_first_bad, inferred, broken_steps: For a PRM, which labels it learns from.
        every_step, curriculum_share: For an ORM, where it learns the outcome and which problems it sees first.
        validation_share, by_problem, max_length: Which examples are held out, how they are shuffled, and their limit.
        epochs, steps, batch_size, checkpoint_steps: How long it trains, and how often it saves.
        lr, warmup_steps, decay_share, betas, weight_decay: AdamW's settings and schedule.
        micro_batch_size, zero_stage, lora_rank, gradient_checkpointing, cpu_dtype: Ways to save memory or time.
        unknown: Any other keyword is refused, with the key that was probably meant.

    Example:
        mshep_rl.train_rm("runs/lab/sft", labelled, "lab", out="my-prm", lr=1e-3, epochs=6)
    """
    keys = _given(locals(), PrmTraining, OrmTraining) | unknown
    folder = Path(out).expanduser()
    loaded = load_task(task) if task else None
    rows = solutions_from(solutions, Reading().for_task(loaded))
    with shown():
        train_new_reward_model(model, rows, loaded, kind, keys, seed, folder)
    return folder


def score(
    scorer: ScorerSource, solutions: Rows, task: TaskSource | None = None, *, kind: Kind | None = None
) -> list[Solution]:
    """Returns the solutions with `step_scores` or, from an ORM, with `score`.

    Args:
        scorer: A reward model's folder or name, a URL, a function or a `Scorer`.
        solutions: A source such as a file, or records, or dicts in any format that the readers know.
        task: The task whose step rule and checker the solutions are read with. Without one, the scorer's rule holds.
        kind: "orm" for a function that scores whole solutions.

    Example:
        mshep_rl.score("runs/lab/prm", "runs/lab/sample/solutions.jsonl")
    """
    scoring = Scoring(scorer, kind, load_task(task) if task else None)
    with shown():
        return score_in_memory(scoring, solutions_from(solutions, scoring.reading(scoring.checked_card())))


def rerank(
    scorer: ScorerSource,
    solutions: Rows,
    task: TaskSource | None = None,
    *,
    kind: Kind | None = None,
    pooling: Pooling | None = None,
) -> list[Solution]:
    """Returns each problem's best-scored solution among those that state an answer, or else its first solution.

    Args:
        scorer, solutions, task, kind: As for `score`. Solutions with one id are one problem's candidates.
        pooling: How step scores become one score. None follows the scorer's card, and is "min" for a function.

    Example:
        mshep_rl.rerank("runs/lab/prm", "runs/lab/verify/validation.jsonl", "lab")
    """
    loaded = load_task(task) if task else None
    kind = Scoring(scorer, kind, loaded).checked_card().kind
    pools = pools_of(score(scorer, solutions, loaded, kind=kind), loaded or Task(), [kind], pooling)
    return [pool.candidates[pool.chosen(kind)] for pool in pools]


def _given(arguments: Mapping[str, object], *settings_classes: type[config.Config]) -> RawConfig:
    """Returns those of a call's arguments that are keys of these settings, and that the caller gave."""
    keys = {key for settings_class in settings_classes for key in settings_class.model_fields}
    return {name: value for name, value in arguments.items() if name in keys and value is not DEFAULT}
