"""Math-Shepherd as a plugin for OpenRLHF. Each name is imported when it is first used, so this loads no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from mshep_rl.api.runs import run
    from mshep_rl.api.solutions import label, rerank, sample, score, train_rm
    from mshep_rl.data import read_problems, read_solutions, write_records
    from mshep_rl.grading import Verdict, grade
    from mshep_rl.labeling.judge import Judge
    from mshep_rl.pipeline.results import Run, load_run
    from mshep_rl.pipeline.stage import Job, Output, Stage
    from mshep_rl.records import Problem, Solution
    from mshep_rl.scoring.loading import load_scorer
    from mshep_rl.scoring.scorer import Scorer
    from mshep_rl.shaping import load_shaping
    from mshep_rl.shaping.tokens import token_rewards
    from mshep_rl.steps import locate_steps, split_steps
    from mshep_rl.tasks import Task, load_task

__version__ = "0.1.0"
__all__ = [
    "Job",
    "Judge",
    "Output",
    "Problem",
    "Run",
    "Scorer",
    "Solution",
    "Stage",
    "Task",
    "Verdict",
    "grade",
    "label",
    "load_run",
    "load_scorer",
    "load_shaping",
    "load_task",
    "locate_steps",
    "read_problems",
    "read_solutions",
    "rerank",
    "run",
    "sample",
    "score",
    "split_steps",
    "token_rewards",
    "train_rm",
    "write_records",
]

_MODULES = {
    "api.runs": ("run",),
    "api.solutions": ("label", "rerank", "sample", "score", "train_rm"),
    "api.tokens": ("token_rewards",),
    "data": ("read_problems", "read_solutions", "write_records"),
    "grading": ("Verdict", "grade"),
    "labeling.judge": ("Judge",),
    "pipeline.results": ("Run", "load_run"),
    "pipeline.stage": ("Job", "Output", "Stage"),
    "records": ("Problem", "Solution"),
    "scoring.loading": ("load_scorer",),
    "scoring.scorer": ("Scorer",),
    "shaping": ("load_shaping",),
    "steps": ("locate_steps", "split_steps"),
    "tasks": ("Task", "load_task"),
}
_SUBMODULES = ("errors", "grading", "steps")
"""Programs may use these modules after a plain `import mshep_rl`."""

gymnasium.register("MathSteps-v0", entry_point="mshep_rl.gym:MathSteps")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
