"""What a stage is, and what it is handed: a `Job` when it runs, and a `Preview` when it is checked.

A stage's fields are all that it reads, so they also decide whether it must run again.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, TypeVar

from pydantic import BaseModel, model_validator

from mshep_rl.config import Config, RawConfig
from mshep_rl.data import read_problems
from mshep_rl.errors import ConfigError, DataError, Refusals
from mshep_rl.lab.model import CONTEXT_LENGTH, WIDTHS, context_for, most_operations, new_model, new_tokenizer
from mshep_rl.models import (
    ModelConfig,
    Tokenizer,
    check_weights,
    config_once_trained,
    context_length,
    load_config,
    load_tokenizer,
    text_ids,
)
from mshep_rl.models.footprint import Footprint, ModelSize
from mshep_rl.records import Problem
from mshep_rl.scoring.card import refuse_as_policy
from mshep_rl.tasks import Task

TRIAL_FOLDER = "trial"
"""The folder of a trial inside a run folder, so no stage may have this name."""
_USUAL_TURNS = 6
_ENVIRONMENT_KEYS = ("agent", "gym", "gym_module", "gym_arguments", "turn_stop")
PROMPT_KEYS = ("prompt", "chat", "chat_arguments", "system", *_ENVIRONMENT_KEYS)
"""The keys of a task that a prompt depends on."""
TASK_RULES = (*PROMPT_KEYS, "step_rule", "step_version", "answer_form", "checker", "thinking", "think_tags")
"""The keys of a task that a response, its steps or its grade depend on."""
USUAL_TOKENS = 1024
"""The tokens that an estimate takes the longest text to have, where no limit is set."""
MEASURED_ROWS = 256
"""The rows whose mean length an estimate goes by."""

Value = TypeVar("Value")


class Output(Config):
    """A file or a folder that an earlier stage writes. A config gives it as its path in the run folder."""

    path: str

    @model_validator(mode="before")
    @classmethod
    def _from_a_path(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str) else value

    @property
    def stage(self) -> str:
        return self.path.partition("/")[0]

    def __truediv__(self, name: str) -> "Output":
        return Output(path=f"{self.path}/{name}")


Source = Output | str
"""What an earlier stage makes, or the name of something that the user gives."""


@dataclass(frozen=True)
class Job:
    """The folders in which a stage runs."""

    root: Path
    """The run folder, which holds the finished stages."""
    out: Path
    """The folder to write in. It takes the stage's name once the stage has finished."""
    for_gpus: bool = False
    """Whether a dry run shows its commands for GPUs, even if this machine has none."""

    def locate(self, source: Source) -> str:
        """Returns a path or a name for `source` that holds in any working folder."""
        if isinstance(source, Output):
            return str(self.root / source.path)
        path = Path(source).expanduser()
        return str(path.resolve()) if path.exists() else source

    def problems(self, file: Output) -> list[Problem]:
        return read_problems(self.locate(file))


class Tokens(NamedTuple):
    """The tokens that a stage is likely to work through. Those that are trained on or scored include their prompts."""

    generated: float = 0
    trained_on: float = 0
    scored: float = 0


class Stage(Config):
    """One step of a run. A subclass has a field for each setting and input, and a method `run`. All else is optional.

    Example:
        class CountAnswers(mshep_rl.Stage):
            answers: mshep_rl.Output

            def run(self, job):
                return {"answers": len(mshep_rl.read_solutions(job.locate(self.answers)))}
    """

    name: str
    """The name of its folder."""
    task: Task
    seed: int = 0
    after: tuple[str, ...] = ()
    """The stages that it waits for without reading them."""
    type: str | None = None
    """The `module:Class` of a user's stage."""

    resumes: ClassVar[bool] = False
    """Whether `run` can take up what an interrupted run with the same settings and inputs left in its folder."""
    may_change: ClassVar[tuple[str, ...]] = ()
    """The fields that do not affect the result, so that changing them reruns nothing."""

    def run(self, job: Job) -> BaseModel | RawConfig | None:
        """Does the work in `job.out`, and returns the metrics for results.json."""
        raise NotImplementedError

    def check(self, preview: "Preview") -> None:
        """Refuses, before any stage starts, what would stop this one hours later."""

    def check_report(self, report: RawConfig) -> None:
        """Raises an error if the metrics that `run` returned should stop the stages that wait for this one."""

    def size(self, preview: "Preview") -> dict[str, int]:
        """Returns the amounts of work that a dry run shows."""
        return {}

    def footprint(self, preview: "Preview") -> Footprint:
        """Returns the memory and the disk that a dry run shows."""
        return Footprint()

    def tokens(self, preview: "Preview") -> Tokens:
        """Returns the tokens that a dry run shows. The time of its trial is scaled up by their sum."""
        return Tokens()

    def gpus(self) -> dict[str, int]:
        """Returns the GPUs that it needs at once on this machine, by the setting that asks for them.

        A stage that names none has all of them to itself.
        """
        return {}

    def commands(self, job: Job) -> list[str]:
        """Returns the commands that it would start, for a dry run to show."""
        return []

    @property
    def torchrun_ranks(self) -> int | None:
        """The number of processes that torchrun starts for it. None runs it in one plain process."""
        return None

    @property
    def task_keys(self) -> tuple[str, ...]:
        """The keys of the task that its result depends on."""
        return TASK_RULES

    @property
    def user_files(self) -> dict[str, list[str]]:
        """The names of the user's files and models, by the setting that has them. What is on disk counts by content."""
        return {}

    @property
    def functions(self) -> list[str]:
        """The names of the user's functions that its settings hold, beside the task's. Each counts by its file."""
        return []

    @property
    def output(self) -> Output:
        return Output(path=self.name)

    @property
    def inputs(self) -> list[Output]:
        """The outputs of earlier stages that its fields hold, alone or in a list or a dict."""
        values: list[object] = []
        for _, value in self:
            inner = list(value.values()) if isinstance(value, dict) else value
            values += inner if isinstance(inner, list | tuple) else [inner]
        return [value for value in values if isinstance(value, Output)]

    @property
    def needs(self) -> set[str]:
        """The names of the stages that it reads."""
        return {output.stage for output in self.inputs}

    @property
    def own_seed(self) -> int:
        """A seed that is this stage's alone, so that a resumed run draws what an unbroken one does."""
        return zlib.crc32(f"{self.seed}/{self.name}".encode()) >> 1


def given(**sources: Source | None) -> dict[str, list[str]]:
    """Returns, in the form of `Stage.user_files`, those of the sources that the user gives."""
    return {key: [source] for key, source in sources.items() if isinstance(source, str)}


def in_round(name: str, number: int) -> str:
    """Returns a stage's name in a round: `ppo`, then `ppo_2`, and so on."""
    return name if number == 1 else f"{name}_{number}"


class Preview:
    """What a stage can know before any stage has run, for its checks and its estimates.

    A model that an earlier stage has yet to make is represented by the one that it descends from.
    """

    def __init__(
        self, model: str, read_splits: Callable[[], dict[str, list[Problem]]], sft_split: str, dry_run: bool
    ) -> None:
        self._model = model
        self._read_splits = read_splits
        self._sft_split = sft_split
        self._loaded: dict[object, Any] = {}
        self.dry_run = dry_run
        self.refusals = Refusals(dry_run)
        self.gpu = False
        """Whether estimates are made for GPUs."""
        self.gpu_memory = 0.0
        """The bytes of the GPU that a dry run plans for, or 0 if it knows of none."""
        self.response_tokens: dict[str, float] = {}
        """The mean length of the responses in a stage's files, by its name, where a trial has measured that."""
        self.sizes: dict[str, dict[str, int]] = {}
        """The sizes of the earlier stages, by their names."""
        self.origins: dict[Output, str] = {}
        """The model that SFT or a reward model starts from. Any other stage's descends from the recipe's `model`."""
        self.readers: dict[Output, Callable[[], list[Problem]]] = {}
        """A reader for each file of problems that is not the data stage's."""

    def splits(self) -> dict[str, list[Problem]]:
        """Returns the problems of each file of the data stage."""
        return self.once("splits", self._read_splits)

    def problems(self, file: Output) -> list[Problem]:
        if file in self.readers:
            return self.once(file, self.readers[file])
        return self.splits()[Path(file.path).stem]

    def name_of(self, model: Source) -> str:
        """Returns the model that is given, or the one that an earlier stage's model descends from."""
        return self.origins.get(model, self._model) if isinstance(model, Output) else model

    def tokenizer(self, model: Source) -> Tokenizer:
        name = self.name_of(model)
        return self.once(("tokenizer", name), new_tokenizer if name in WIDTHS else partial(load_tokenizer, name))

    def config(self, model: Source) -> ModelConfig:
        name = self.name_of(model)
        if name in WIDTHS:
            return self.once(("config", name), lambda: new_model(0, name=name)[0].config)
        config = self.once(("config", name), partial(load_config, name))
        return config_once_trained(config) if isinstance(model, Output) else config

    def model_size(self, model: Source) -> ModelSize:
        return self.once(("size", self.name_of(model)), lambda: ModelSize.of(self.config(model)))

    def lengths(self, task: Task, model: Source, writer: str, limit: int = USUAL_TOKENS) -> tuple[float, float]:
        """Returns the mean tokens of a prompt, and of a response that the stage `writer` writes.

        A response that has not been measured is taken to be as long as a worked solution, or else as `limit`.
        With an environment, `limit` is that of one turn.
        """
        tokenizer, rows = self.tokenizer(model), self.splits()[self._sft_split][:MEASURED_ROWS]
        prompt = fmean(len(text_ids(tokenizer, task.render(row.problem, tokenizer))) for row in rows)
        worked = [len(text_ids(tokenizer, row.solution)) + 1 for row in rows if row.solution]
        if task.environment:
            return prompt, self.response_tokens.get(writer, fmean(worked or [_USUAL_TURNS * limit]))
        return prompt, min(self.response_tokens.get(writer, fmean(worked or [limit])), limit)

    def check_policy(self, model: Source) -> None:
        """Refuses a given model that is a reward model, or whose weights are not whole."""
        if isinstance(model, str) and model not in WIDTHS:
            refuse_as_policy(model)
        self.check_weights(model)

    def check_weights(self, model: Source) -> None:
        """Refuses a given model whose weights are not whole."""
        if isinstance(model, str) and model not in WIDTHS:
            self.once(("weights", model), partial(check_weights, Path(model).expanduser()))

    def check_room(self, model: Source, key: str, max_new_tokens: int) -> None:
        """Refuses a limit on new tokens that fills the model's whole context. `key` names that setting."""
        if self.name_of(model) in WIDTHS:
            context = CONTEXT_LENGTH
            if max_new_tokens >= context:  # Long problems widen the context, but take seconds to read.
                context = context_for(most_operations(self.splits()[self._sft_split]))
        else:
            context = context_length(self.config(model))
        if max_new_tokens >= context:
            raise ConfigError(
                f"{key}={max_new_tokens} leaves no room for a prompt in the model's {context} tokens: lower it"
            )

    def once(self, key: object, load: Callable[[], Value]) -> Value:
        """Loads a thing only once. What was refused, or what the hub did not give, is not tried again either."""
        if key not in self._loaded:
            try:
                self._loaded[key] = load()
            except (ConfigError, DataError) as error:
                self._loaded[key] = error
        if isinstance(self._loaded[key], Exception):
            raise self._loaded[key]
        return self._loaded[key]
