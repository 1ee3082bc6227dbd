"""What a stage is, and what it is handed."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mshep_rl.data import read_problems
from mshep_rl.generation import Generator, load_generator
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.records import Problem

Report = dict[str, Any]


@dataclass(frozen=True)
class Job:
    name: str
    recipe: Recipe
    root: Path
    """The run folder, which holds the finished stages."""
    out: Path
    """Where this stage writes. It takes its final name once the stage is whole."""

    @property
    def seed(self) -> int:
        """Each stage has its own, so that a resumed run draws what an unbroken one does."""
        return zlib.crc32(f"{self.recipe.seed}/{self.name}".encode()) >> 1

    def problems(self, split: str) -> list[Problem]:
        return read_problems(self.root / "data" / f"{split}.jsonl")

    def judge(self, kind: str) -> str:
        """A reward model, by a name that holds in any working folder."""
        if not (given := getattr(self.recipe.given, kind)):
            return str(self.root / kind)
        return str(path.resolve() if (path := Path(given).expanduser()).exists() else given)

    def generator(self, stage: str) -> AbstractContextManager[Generator]:
        return closing(load_generator(self.root / stage, self.recipe.task, self.recipe.on_cpu(self.recipe.engine)))


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Job], Report]
    inputs: tuple[str, ...]
    """The files and folders of earlier stages that it reads."""
    settings: Any
    """All else that its result depends on."""
    outside_inputs: tuple[Path, ...] = ()
    """The user's files and folders that it reads."""
    after: tuple[str, ...] = ()
    """Stages that it waits for without reading them."""
    resumes: bool = False
    """It can take up what an interrupted run with the same settings and inputs left."""
    trains: bool = False
    """It runs in as many processes as the recipe has `ranks`."""

    @property
    def needs(self) -> set[str]:
        return {path.partition("/")[0] for path in self.inputs}
