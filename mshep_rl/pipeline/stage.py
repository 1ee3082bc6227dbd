"""What a stage is. Its fields are all that it reads, so they are also what decides whether it must run again."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, model_validator

from mshep_rl.config import Config
from mshep_rl.data import read_problems
from mshep_rl.models.footprint import Footprint
from mshep_rl.records import Problem
from mshep_rl.tasks import Task

if TYPE_CHECKING:
    from mshep_rl.pipeline.preview import Preview

TRIAL_FOLDER = "trial"
"""Where a trial goes inside a run folder, so no stage may have this name."""
PROMPT_KEYS = ("prompt", "chat", "chat_arguments", "system")
TASK_RULES = (*PROMPT_KEYS, "step_rule", "answer_form", "checker", "thinking")
"""The keys of a task that a response, its steps or its grade depend on."""


class Output(Config):
    """A file or a folder that an earlier stage writes. A config gives it as its path in the run folder."""

    path: str

    @model_validator(mode="before")
    @classmethod
    def _from_a_path(cls, value: Any) -> Any:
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
    """Where a stage runs."""

    root: Path
    """The run folder, which holds the finished stages."""
    out: Path
    """The folder to write in. It takes the stage's name once the stage has finished."""

    def locate(self, source: Source) -> str:
        """Returns a path or a name for `source` that holds in any working folder."""
        if isinstance(source, Output):
            return str(self.root / source.path)
        path = Path(source).expanduser()
        return str(path.resolve()) if path.exists() else source

    def problems(self, file: Output) -> list[Problem]:
        return read_problems(self.locate(file))


class Stage(Config):
    """A stage has a field for each setting and input, and a method `run`. All else is optional."""

    name: str
    """The name of its folder."""
    task: Task
    seed: int = 0
    after: tuple[str, ...] = ()
    """Stages that it waits for without reading them."""
    type: str | None = None
    """The `module:Class` of a user's stage."""

    resumes: ClassVar[bool] = False
    """Whether `run` can take up what an interrupted run with the same settings and inputs left in its folder."""
    may_change: ClassVar[tuple[str, ...]] = ()
    """Fields that do not affect the result, so that changing them reruns nothing."""
    only_advises: ClassVar[bool] = False
    """Whether it is left out once all later stages are finished, as they are in a folder from before it existed."""

    def run(self, job: Job) -> BaseModel | dict[str, Any] | None:
        """Does the work in `job.out`, and returns the figures for results.json."""
        raise NotImplementedError

    def check(self, preview: "Preview") -> None:
        """Refuses, before any stage starts, what would stop this one hours later."""

    def check_report(self, report: dict[str, Any]) -> None:
        """Raises an error if what it has found should stop the stages that wait for it."""

    def size(self, preview: "Preview") -> dict[str, int]:
        """Returns the amounts of work that a dry run shows."""
        return {}

    def footprint(self, preview: "Preview") -> Footprint:
        """Returns the memory and the disk that a dry run shows."""
        return Footprint()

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
        """How many processes torchrun starts for it. None runs it in one plain process."""
        return None

    @property
    def task_keys(self) -> tuple[str, ...]:
        """The keys of the task that its result depends on."""
        return TASK_RULES

    @property
    def user_files(self) -> dict[str, list[str]]:
        """For each setting that names the user's files or models, those names. What is on disk counts by content."""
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
        found = []
        for _, value in self:
            values = (
                value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            )
            found += [inner for inner in values if isinstance(inner, Output)]
        return found

    @property
    def needs(self) -> set[str]:
        return {output.stage for output in self.inputs}

    @property
    def own_seed(self) -> int:
        """Each stage has a seed of its own, so that a resumed run draws what an unbroken one does."""
        return zlib.crc32(f"{self.seed}/{self.name}".encode()) >> 1


def given(**sources: Source | None) -> dict[str, list[str]]:
    """Returns, in the form of `user_files`, those of the sources that the user gives."""
    return {key: [source] for key, source in sources.items() if isinstance(source, str)}


def in_round(name: str, number: int) -> str:
    """Returns a stage's name in a round: `ppo`, then `ppo_2`, and so on."""
    return name if number == 1 else f"{name}_{number}"
