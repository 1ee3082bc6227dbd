"""The report's view of a PPO batch: some responses of the last iteration, with each token coloured by its advantage."""

import math
from dataclasses import dataclass
from pathlib import Path

from mshep_rl.experiments import inspection
from mshep_rl.experiments.summary import Table
from mshep_rl.ppo.batch_samples import SampledResponse, read_sample, saved_iterations

WRONG_SHOWN = 2
DRAWN_IN_A_GROUP = 4
MOST_TOKENS = 1000
"""A longer response is drawn without its middle, which keeps the page small."""
_BLUE, _ORANGE = "0 114 178", "213 94 0"


@dataclass(frozen=True)
class Token:
    text: str
    colour: str | None
    """The background, in CSS. An observation has none."""
    step: str
    """The numbers and the scores of the steps that end on it."""
    cells: list[str]
    """Its row in the table of tokens."""


@dataclass(frozen=True)
class Drawn:
    caption: str
    correct: bool
    header: list[str]
    pieces: list[list[Token]]
    """All of its tokens, or else the first ones and the last ones."""


@dataclass(frozen=True)
class Group:
    title: str
    problem: str
    answer: str | None
    table: Table
    responses: list[Drawn]


@dataclass(frozen=True)
class BatchView:
    description: str
    strongest: float
    """The size of advantage that has the deepest colour."""
    groups: list[Group]


def last_batch(ppo_folder: Path) -> BatchView | None:
    """Returns the groups of the top wrong responses and of a right one, or None if the folder has no samples."""
    saved = saved_iterations(ppo_folder)
    if not saved:
        return None
    sample = read_sample(ppo_folder, saved[-1])
    featured = [
        (f"Number {each.wrong_rank} of the batch's wrong responses, by advantage", each)
        for each in inspection.wrong_responses(sample)[:WRONG_SHOWN]
    ]
    featured += [("A right response", each) for each in sample.responses if each.correct and each.tokens][:1]
    sizes = sorted(abs(a) for each in sample.responses for a in each.advantages if a and math.isfinite(a))
    strongest = sizes[len(sizes) * 95 // 100] if sizes else 1.0  # A few outliers must not make all others pale.

    groups: dict[int, Group] = {}
    for title, response in featured:
        if response.group not in groups:
            members = inspection.group_of(response, sample)
            members.sort(key=lambda each: all(each is not other for _, other in featured))
            drawn = [_drawn(each, strongest) for each in members if each.tokens][:DRAWN_IN_A_GROUP]
            table = inspection.responses_table(members)
            groups[response.group] = Group(title, response.problem, response.answer, table, drawn)
    return BatchView(inspection.describe_sample(sample), strongest, list(groups.values()))


def _drawn(response: SampledResponse, strongest: float) -> Drawn:
    header, rows = inspection.tokens_table(response)
    ending = inspection.steps_by_token(response)
    tokens = [
        Token(_visible(text), _colour(response.advantages[place], strongest), ending.get(place, ""), list(rows[place]))
        for place, text in enumerate(inspection.token_texts(response))
    ]
    half = MOST_TOKENS // 2
    pieces = [tokens] if len(tokens) <= MOST_TOKENS else [tokens[:half], tokens[-half:]]
    return Drawn(inspection.describe_response(response), response.correct, list(header), pieces)


def _visible(text: str) -> str:
    """Spells out the control characters, and marks each line break, which has an advantage like any other token."""
    return "".join(char if char.isprintable() else "↵\n" if char == "\n" else repr(char)[1:-1] for char in text)


def _colour(advantage: float | None, strongest: float) -> str | None:
    if advantage is None:
        return None
    return f"rgb({_BLUE if advantage > 0 else _ORANGE} / {0.55 * min(1.0, abs(advantage) / strongest):.2f})"
