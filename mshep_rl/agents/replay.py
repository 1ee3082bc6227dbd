"""Plays recorded turns again, and refuses an environment that answers or pays otherwise than it did."""

import math
from collections.abc import Sequence
from typing import NoReturn

from mshep_rl.agents.playing import Player, play
from mshep_rl.errors import DataError
from mshep_rl.models import Tokenizer
from mshep_rl.records import Episode, Problem, Solution
from mshep_rl.tasks import Task

_REPLAYS_CHECKED = 3


async def replay_prefix(player: Player, prefix: Episode) -> None:
    """Starts the player with the first turns of an episode, after which the environment must take more."""
    await player.start(turn.action for turn in prefix.turns)
    difference = _difference(prefix, player.recorder.episode())
    if not difference and player.recorder.is_over:
        difference = f"the episode went on after turn {len(prefix.turns)}, and now ends there"
    if difference:
        _refuse(player.task, player.problem, difference)


def check_replay(task: Task, solutions: Sequence[Solution], tokenizer: Tokenizer | None) -> None:
    """Plays whole episodes again, a few times each. Rollouts replay only prefixes, and so never check an outcome."""
    records = [solution.episode for solution in solutions]
    scripts = [(solution, solution.steps) for solution in solutions]
    for _ in range(_REPLAYS_CHECKED):
        for solution, recorded, (again, _texts) in zip(solutions, records, play(task, scripts, tokenizer), strict=True):
            if task.agent and tokenizer is None:  # An agent file's opening holds the chat template, which is missing.
                again = again._replace(first_observation=recorded.first_observation)
            difference = _difference(recorded, again) or _other_outcome(recorded, again)
            if difference:
                _refuse(task, solution, difference)


def _difference(recorded: Episode, again: Episode) -> str | None:
    """Says where the turns of a replay first differ from the record."""
    if again.first_observation != recorded.first_observation:
        return (
            f"the first observation was {recorded.first_observation!r:.80}, and is now {again.first_observation!r:.80}"
        )
    for number, (old, new) in enumerate(zip(recorded.turns, again.turns, strict=False), 1):
        if old.observation != new.observation:
            return f"turn {number} was answered by {old.observation!r:.80}, and now by {new.observation!r:.80}"
        if not math.isclose(old.reward, new.reward, rel_tol=1e-6, abs_tol=1e-9):
            return f"turn {number} was paid {old.reward:g}, and now {new.reward:g}"
    if len(again.turns) < len(recorded.turns):
        return f"the episode went on after turn {len(again.turns)}, and now ends there"
    return None


def _other_outcome(recorded: Episode, again: Episode) -> str | None:
    if recorded.cut_off:  # A replay cannot know that the last action was cut short.
        return None
    if again.cut_off or again.succeeded != recorded.succeeded:
        return "the episode now ends with another outcome, or does not end"
    return None


def _refuse(task: Task, problem: Problem, difference: str) -> NoReturn:
    raise DataError(
        f"{task.environment} does not replay alike: for the problem {problem.problem[:60]!r}, {difference}. "
        "Labels and audits need the same answers to the same actions, so seed whatever is random from the problem"
    )
