"""Math-Shepherd as a plugin for OpenRLHF. Each name is imported when it is first used, so this loads no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

__version__ = "0.1.0"

_NAMES_BY_MODULE = {
    "api": ["label", "rerank", "run", "sample", "score", "train_rm"],
    "data": ["read_problems", "read_solutions", "write_records"],
    "grading": ["Verdict", "grade"],
    "labeling.methods.judge": ["Judge"],
    "pipeline.results": ["Run", "load_run"],
    "pipeline.stage": ["Job", "Output", "Stage"],
    "records": ["Problem", "Solution"],
    "scoring.loading": ["load_scorer"],
    "scoring.scorer": ["Scorer"],
    "shaping": ["load_shaping"],
    "shaping.rewards": ["token_rewards"],
    "steps": ["locate_steps", "split_steps"],
    "tasks": ["Task", "load_task"],
}
__all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)

if TYPE_CHECKING:  # Type checkers and editors cannot follow `__getattr__`, so they get the same names here.
    from mshep_rl.api import label as label
    from mshep_rl.api import rerank as rerank
    from mshep_rl.api import run as run
    from mshep_rl.api import sample as sample
    from mshep_rl.api import score as score
    from mshep_rl.api import train_rm as train_rm
    from mshep_rl.data import read_problems as read_problems
    from mshep_rl.data import read_solutions as read_solutions
    from mshep_rl.data import write_records as write_records
    from mshep_rl.grading import Verdict as Verdict
    from mshep_rl.grading import grade as grade
    from mshep_rl.labeling.methods.judge import Judge as Judge
    from mshep_rl.pipeline.results import Run as Run
    from mshep_rl.pipeline.results import load_run as load_run
    from mshep_rl.pipeline.stage import Job as Job
    from mshep_rl.pipeline.stage import Output as Output
    from mshep_rl.pipeline.stage import Stage as Stage
    from mshep_rl.records import Problem as Problem
    from mshep_rl.records import Solution as Solution
    from mshep_rl.scoring.loading import load_scorer as load_scorer
    from mshep_rl.scoring.scorer import Scorer as Scorer
    from mshep_rl.shaping import load_shaping as load_shaping
    from mshep_rl.shaping.rewards import token_rewards as token_rewards
    from mshep_rl.steps import locate_steps as locate_steps
    from mshep_rl.steps import split_steps as split_steps
    from mshep_rl.tasks import Task as Task
    from mshep_rl.tasks import load_task as load_task

gymnasium.register("Calculator-v0", entry_point="mshep_rl.lab.calculator:Calculator")
gymnasium.register("MathSteps-v0", entry_point="mshep_rl.gym:MathSteps")


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
