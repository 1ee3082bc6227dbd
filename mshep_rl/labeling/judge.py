"""A language model names a solution's first wrong step. It labels solutions, and it is a scorer too."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import NonNegativeFloat, model_validator

from mshep_rl import config
from mshep_rl.errors import RewardError
from mshep_rl.generation import Completion, Engine, Generator, Request, Sampling, load_generator, seed_for
from mshep_rl.tasks import PLACEHOLDER, Task

logger = logging.getLogger(__name__)

NO_ERROR = -1
PROMPT = """Check this attempt at a problem, one step after another.

Problem: {problem}

{steps}

End with the number of the first step that holds a mistake, in \\boxed{}. If there is none, write \\boxed{-1}."""

_FIELD = re.compile(r"\{(problem|steps)\}")
_STYLE = re.compile(r"\\(?:text|math)\w*\s*\{([^{}]*)\}")
_BOXED_INDEX = re.compile(r"\\boxed\s*\{\s*(?:step\s*)?(-?[0-9]{1,6})\s*\}", re.IGNORECASE)


class Judging(Sampling):
    model: str | None = None
    """The judge: a folder, a hub name or a served model's name. None is the completer."""
    engine: Engine | None = None
    """What runs the judge. None is the labelling's own engine."""
    chat: bool = True
    """Send the prompt as the user's turn of the judge's chat template."""
    prompt: str = PROMPT
    """It holds `{problem}` and `{steps}`. The steps are numbered from 0, and the reply must box a number, or -1."""
    votes: config.SampleCount = 1
    """Replies for each solution. The commonest verdict counts, and in a tie the earliest step."""
    temperature: NonNegativeFloat = 0.0
    """The sampling temperature. 0 is greedy."""
    max_new_tokens: config.Count = 1024
    """The most tokens in a reply. One that reaches this limit cannot be read."""

    @model_validator(mode="after")
    def _can_be_asked(self) -> "Judging":
        if set(_FIELD.findall(self.prompt)) != {"problem", "steps"}:
            raise ValueError("prompt must hold {problem} and {steps}")
        if self.votes > 1 and not self.temperature:
            raise ValueError("greedy votes would all be the same: set a temperature")
        if self.engine and self.engine.url and not self.model:
            raise ValueError("engine.url needs model, the served judge's name")
        return self

    @property
    def identity(self) -> dict[str, Any]:
        precision = self.engine.precision if self.engine else {}
        return super().identity | ({"engine": precision} if precision else {})

    @property
    def task(self) -> Task:
        """The task of the judge's generator, whose problem is the whole question."""
        return Task(prompt=PLACEHOLDER if self.chat else f"{PLACEHOLDER}\n", chat=self.chat)

    def question(self, problem: str, steps: Sequence[str]) -> str:
        numbered = "\n".join(f"<step {number}>\n{step.strip()}\n</step {number}>" for number, step in enumerate(steps))
        return _FIELD.sub(lambda field: problem if field[1] == "problem" else numbered, self.prompt)


@dataclass(frozen=True)
class Ruling:
    replies: list[Completion]
    """Empty if the solution passes the judge's context."""
    first_errors: list[int]
    """What each readable reply names. For a solution with no error, that is its number of steps."""

    @property
    def first_error(self) -> int:
        counts = Counter(self.first_errors)
        return max(sorted(counts), key=counts.__getitem__)


def ask(judge: Generator, items: Sequence[tuple[str, Sequence[str]]], settings: Judging, seed: int = 0) -> list[Ruling]:
    """Returns the judge's ruling on each (problem, steps)."""
    questions = [settings.question(*item) for item in items]
    requests = [Request(text, n=settings.votes, seed=seed_for(seed, text), quotes_a_model=True) for text in questions]
    rulings = []
    for (_, steps), replies in zip(items, judge.generate(requests, settings), strict=True):
        named = [_read(reply, len(steps), judge.task) for reply in replies]
        rulings.append(Ruling(replies, [index for index in named if index is not None]))
    return rulings


def _read(reply: Completion, steps: int, task: Task) -> int | None:
    if reply.cut_off or task.is_still_thinking(reply.text):
        return None
    text = _STYLE.sub(r"\1", reply.text.rpartition("</think>")[2]).replace("−", "-")
    if not (number := _BOXED_INDEX.match(text, max(text.rfind(r"\boxed"), 0))):
        return None
    index = int(number[1])
    if index == NO_ERROR:
        return steps
    return index if 0 <= index < steps else None


class Judge:
    """A scorer. A step's score is the share of the judge's votes that find no error up to and including it."""

    def __init__(self, model: str, unread_score: float | None = None, **settings: Any) -> None:
        """Takes the keys of `label.judge`. A solution with no readable reply is an error, or gets `unread_score`."""
        self._settings = config.validate(Judging, settings | {"model": str(model)}, "the judge")
        self._unread_score = unread_score
        self._generator: Generator | None = None
        self.unreadable_replies = 0

    def score(self, items: Sequence[tuple[str, Sequence[str]]]) -> list[list[float]]:
        settings = self._settings
        if self._generator is None:  # A module that holds a judge is imported by processes which never score.
            self._generator = load_generator(str(settings.model), settings.task, settings.engine)
        rulings = ask(self._generator, items, settings)
        if unreadable := sum(len(ruling.replies) - len(ruling.first_errors) for ruling in rulings):
            self.unreadable_replies += unreadable
            logger.warning("%d of the judge's replies so far could not be read.", self.unreadable_replies)
        return [self._scores(ruling, len(steps)) for ruling, (_, steps) in zip(rulings, items, strict=True)]

    def _scores(self, ruling: Ruling, steps: int) -> list[float]:
        if votes := ruling.first_errors:
            return [sum(step < first for first in votes) / len(votes) for step in range(steps)]
        if self._unread_score is not None:
            return [self._unread_score] * steps
        if not ruling.replies:
            raise RewardError("a solution and max_new_tokens together pass the judge's context")
        raise RewardError(
            f"the judge named no step in a reply that ends {ruling.replies[0].text[-80:]!r}: "
            "raise its votes or its max_new_tokens, or give an unread_score"
        )
