"""The method `judge`, in which a language model names a solution's first wrong step. `Judge` makes it a scorer."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import multimode

from pydantic import NonNegativeFloat, model_validator

from mshep_rl import config
from mshep_rl.data.resumable import in_shards
from mshep_rl.errors import RewardError
from mshep_rl.generation import Completion, Engine, Generator, Request, Sampling, load_generator, seed_for
from mshep_rl.labeling.interface import (
    Advance,
    CommonSettings,
    LabelledProblem,
    Method,
    Models,
    OwnGenerator,
    Problems,
    graded_and_unlabelled,
)
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import Solution
from mshep_rl.tasks import PLACEHOLDER, Task

logger = logging.getLogger(__name__)

Item = tuple[str, Sequence[str]]
"""A problem, and the steps of a solution to it."""

NO_ERROR = -1
PROMPT = """Check this attempt at a problem, one step after another.

Problem: {problem}

{steps}

End with the number of the first step that holds a mistake, in \\boxed{}. If there is none, write \\boxed{-1}."""

_FIELD = re.compile(r"\{(problem|steps)\}")
_STYLE = re.compile(r"\\(?:text|math)\w*\s*\{([^{}]*)\}")
_BOXED_INDEX = re.compile(r"\\boxed\s*\{\s*(?:step\s*)?(-?[0-9]{1,6})\s*\}", re.IGNORECASE)


class Judging(Sampling):
    """The judge's model, and how it is asked."""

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
    def identity(self) -> config.RawConfig:
        identity = super().identity
        if self.engine and self.engine.precision:
            identity["engine"] = self.engine.precision
        return identity

    @property
    def task(self) -> Task:
        """The task of the judge's generator, whose problem is the whole question."""
        return Task(prompt=PLACEHOLDER if self.chat else f"{PLACEHOLDER}\n", chat=self.chat)

    def question(self, problem: str, steps: Sequence[str]) -> str:
        """Returns the prompt, filled in. Braces in the problem and the steps stay text."""
        numbered = "\n".join(f"<step {number}>\n{step.strip()}\n</step {number}>" for number, step in enumerate(steps))
        values = {"problem": problem, "steps": numbered}
        return _FIELD.sub(lambda field: values[field[1]], self.prompt)


class JudgeSettings(CommonSettings):
    judge: Judging = Judging()
    """The settings of the method `judge`."""


@dataclass(frozen=True)
class Ruling:
    """What the judge has said of one solution."""

    replies: list[Completion]
    """The replies. There are none if the solution passes the judge's context."""
    first_errors: list[int]
    """The step that each readable reply names. For a solution with no error, that is its number of steps."""

    @property
    def unreadable_replies(self) -> int:
        return len(self.replies) - len(self.first_errors)


class ByJudge(Method):
    """Labels the first wrong step and all after it bad. A solution with no readable reply is left out."""

    use = "if you have a strong model but no gold answers. No capable judge has been tried."
    settings: JudgeSettings

    def own_models(self) -> dict[str, str]:
        model = self.settings.judge.model
        return {"judge.model": model} if model else {}

    def own_generator(self) -> OwnGenerator:
        judging = self.settings.judge
        return OwnGenerator(judging.model, judging.engine, judging.task, judging.max_new_tokens)

    def label(self, problems: Problems, models: Models, seed: int, advance: Advance) -> Iterator[LabelledProblem]:
        judging = self.settings.judge
        for batch in in_shards(problems, judging.batch_limit()):
            items = [row.for_scorer() for solutions in batch for row in solutions if row.steps]
            rulings = iter(ask(models.own_generators[self.name], items, judging, seed))
            for solutions in batch:
                ledger = Ledger.of(solutions)
                labelled = _as_ruled([graded_and_unlabelled(row, models.task) for row in solutions], rulings, ledger)
                if advance:
                    advance(ledger.steps)
                yield LabelledProblem(ledger.count_if_unsolved(labelled, self.settings.drop_unsolved), ledger)

    def warn(self, ledger: Ledger) -> None:
        if ledger.own["unreadable_replies"]:
            logger.warning(
                f"{ledger.own['unreadable_replies']} of the judge's replies were cut off, or boxed no step's number. "
                "A solution with no other is left out."
            )


def _as_ruled(solutions: Sequence[Solution], rulings: Iterator[Ruling], ledger: Ledger) -> list[Solution]:
    """Returns the solutions with their labels. Each solution that has steps takes the next of the `rulings`."""
    labelled = []
    for solution in solutions:
        if not solution.steps:
            labelled.append(Solution(**solution.row(), labels=[]))
            continue
        ruling = next(rulings)
        for reply in ruling.replies:
            ledger.count_completion(reply)
        ledger.own["unreadable_replies"] += ruling.unreadable_replies
        if ruling.first_errors:
            first_error = min(multimode(ruling.first_errors))  # In a tie, the earliest step counts.
            labels = [step < first_error for step in range(len(solution.steps))]
            labelled.append(Solution(**solution.row(), labels=labels))
        elif ruling.replies:
            ledger.dropped_solutions += 1
        else:
            labelled.append(Solution(**solution.row(), too_long=True))
            ledger.too_long_solutions += 1
    return labelled


class Judge:
    """A scorer. A step's score is the share of the judge's votes that find no error up to and including it.

    Args:
        model: A folder, a hub name or a served model's name. It is loaded when the first solution is scored.
        unread_score: The score of each step of a solution with no readable reply. With None, that is an error.
        **settings: The other keys of `label.judge`, such as `engine`, `prompt`, `votes` and `temperature`.

    Example:
        judge = mshep_rl.Judge("my-judge", engine={"url": "http://localhost:8000/v1"}, votes=8, temperature=0.7)
    """

    def __init__(self, model: str, unread_score: float | None = None, **settings: object) -> None:
        self._settings = config.validate(Judging, settings | {"model": str(model)}, "the judge")
        self._unread_score = unread_score
        self._generator: Generator | None = None
        self.unreadable_replies = 0

    def score(self, items: Sequence[Item]) -> list[list[float]]:
        """Returns a score for each step of each (problem, steps)."""
        settings = self._settings
        if self._generator is None:  # A module that holds a judge is imported by processes which never score.
            self._generator = load_generator(str(settings.model), settings.task, settings.engine)
        rulings = ask(self._generator, items, settings)
        unreadable = sum(ruling.unreadable_replies for ruling in rulings)
        if unreadable:
            self.unreadable_replies += unreadable
            logger.warning("%d of the judge's replies so far could not be read.", self.unreadable_replies)
        return [self._scores(ruling, len(steps)) for ruling, (_, steps) in zip(rulings, items, strict=True)]

    def _scores(self, ruling: Ruling, steps: int) -> list[float]:
        votes = ruling.first_errors
        if votes:
            return [sum(step < first_error for first_error in votes) / len(votes) for step in range(steps)]
        if self._unread_score is not None:
            return [self._unread_score] * steps
        if not ruling.replies:
            raise RewardError("a solution and max_new_tokens together pass the judge's context")
        raise RewardError(
            f"the judge named no step in a reply that ends {ruling.replies[0].text[-80:]!r}: "
            "raise its votes or its max_new_tokens, or give an unread_score"
        )


def ask(judge: Generator, items: Sequence[Item], settings: Judging, seed: int = 0) -> list[Ruling]:
    """Returns the judge's ruling on each item."""
    questions = [settings.question(problem, steps) for problem, steps in items]
    requests = [Request(text, n=settings.votes, seed=seed_for(seed, text), quotes_a_model=True) for text in questions]
    rulings = []
    for (_, steps), replies in zip(items, judge.generate(requests, settings), strict=True):
        named = [_first_error_in(reply, len(steps), judge.task) for reply in replies]
        rulings.append(Ruling(replies, [step for step in named if step is not None]))
    return rulings


def _first_error_in(reply: Completion, steps: int, task: Task) -> int | None:
    """Returns the step in the reply's last box, `steps` if it finds no error, or None if it cannot be read."""
    if reply.cut_off:
        return None
    text = _STYLE.sub(r"\1", task.said(reply.text)).replace("−", "-")
    last_box = _BOXED_INDEX.match(text, max(text.rfind(r"\boxed"), 0))
    if not last_box:
        return None
    index = int(last_box[1])
    if index == NO_ERROR:
        return steps
    return index if 0 <= index < steps else None
