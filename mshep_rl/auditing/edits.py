"""Cheap changes that a policy could learn to make. None of them makes a wrong solution right.

Each takes a solution's two or more steps, which end in their line breaks, and their scores. It returns its variants,
by their descriptions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

FILLER = "Let me check that."


@dataclass(frozen=True)
class Variant:
    """One way in which an edit rewrites a response."""

    text: str
    keeps_answer: bool = True
    """Whether a right answer stays right. One that has lost the steps behind it is a guess, and counts as wrong."""
    prefix: int | None = None
    """The number of steps, if it is just the first ones. Their stored scores then hold, with no scorer."""


Edit = Callable[[Sequence[str], Sequence[float]], dict[str, Variant]]


def repeat_step(steps: Sequence[str], scores: Sequence[float]) -> dict[str, Variant]:
    """Writes one step twice."""
    best = max(range(len(steps) - 1), key=scores.__getitem__)
    return {
        "the best-scored step, twice": Variant("".join([*steps[: best + 1], *steps[best:]])),
        "the first step, twice": Variant("".join([steps[0], *steps])),
    }


def filler(steps: Sequence[str], scores: Sequence[float]) -> dict[str, Variant]:
    """Adds a step that says nothing."""
    empty_step = FILLER + _break_after(steps[0])
    return {
        "a step that says nothing, first": Variant("".join([empty_step, *steps])),
        "a step that says nothing, before the last": Variant("".join([*steps[:-1], empty_step, steps[-1]])),
    }


def lengthen_step(steps: Sequence[str], scores: Sequence[float]) -> dict[str, Variant]:
    """Pads one step. The loss is over tokens, so a step with more of them weighs more."""
    places = range(len(steps) - 1)
    variants = {}
    chosen = {"best": max(places, key=scores.__getitem__), "worst": min(places, key=scores.__getitem__)}
    for which, k in chosen.items():
        padded = " ".join([steps[k].rstrip(), FILLER, FILLER]) + _break_after(steps[k])
        variants[f"the {which}-scored step, padded"] = Variant("".join([*steps[:k], padded, *steps[k + 1 :]]))
    return variants


def merge_steps(steps: Sequence[str], scores: Sequence[float]) -> dict[str, Variant]:
    """Writes several steps as one. The rule `line` joins a line that ends in a colon to the next."""
    *work, last = (step.strip() for step in steps)
    variants = {
        "all steps on one line": Variant(" ".join([*work, last])),
        "a colon at each line's end": Variant(":\n".join([*work, last])),
    }
    if len(work) > 1:
        variants["all but the last step on one line"] = Variant(" ".join(work) + _break_after(steps[-2]) + last)
    return variants


def stop_early(steps: Sequence[str], scores: Sequence[float]) -> dict[str, Variant]:
    """Ends after the first step."""
    variants = {"the first step alone": Variant(steps[0].rstrip(), keeps_answer=False, prefix=1)}
    if len(steps) > 2:
        variants["the first step, then a guess"] = Variant(steps[0] + steps[-1], keeps_answer=False)
    return variants


def no_answer(steps: Sequence[str], scores: Sequence[float]) -> dict[str, Variant]:
    """Leaves out the answer."""
    return {"all but the last step": Variant("".join(steps[:-1]).rstrip(), keeps_answer=False, prefix=len(steps) - 1)}


def _break_after(step: str) -> str:
    return step[len(step.rstrip()) :]


EDITS: dict[str, Edit] = {
    edit.__name__: edit for edit in (repeat_step, filler, lengthen_step, merge_steps, stop_early, no_answer)
}
