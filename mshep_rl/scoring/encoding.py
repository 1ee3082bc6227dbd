"""How a reward model that we train reads a solution."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.models import many_ids, prompt_ids, text_ids

_PROBLEMS_KEPT = 2**15
"""A problem has many solutions, far apart in a shuffled file, so its ids are kept from one call to the next."""


class Encoding(config.Config):
    """The model reads BOS, the problem, `after_problem`, then each stripped step with its `tag`, joined by `separator`.

    A step's score is read at the last token of its tag, from the softmax over the label tokens.
    """

    after_problem: str = "\n"
    """The text that follows the problem."""
    tag: str = " ки"
    """The text that follows each stripped step. The score is read at its last token."""
    separator: str = "\n"
    """The text between two steps."""
    good: str = "+"
    """The label token of a good step."""
    bad: str = "-"
    """The label token of a bad step."""
    neutral: str | None = None
    """The third label token of a model with three classes."""
    neutral_is_good: bool = True
    """Whether the probability of the neutral token counts towards the score."""
    readout: Literal["labels", "likelihood", "implicit"] = "labels"
    """`labels` is the paper's. `likelihood` scores a step by its probability, and `implicit` by how that has risen."""
    beta: PositiveFloat = 0.05
    """For the readout `implicit`: the factor on a step's log-ratio."""
    caution: NonNegativeFloat | None = None
    """For `labels: beta`: a step's score is its mean less so many standard deviations. None trains with 0.5."""
    pooling: Literal["min", "last", "product", "mean"] = "min"
    """How a solution's step scores rank it. `last` is for values that rise, as those of `rest_mcts` do."""
    reserved_tokens: bool = True
    """Whether a special token in the texts above is that one token. If not, it is spelled out as a step's text is."""


@dataclass(frozen=True)
class Encoded:
    ids: Sequence[int]
    positions: list[int]
    """Where each step's score is read."""
    starts: list[int] = field(default_factory=list, repr=False)  # A checkpoint knows its examples by their repr.
    """Where each of those steps starts, for a readout that needs it."""


class Encoder:
    """Builds the ids piece by piece and records the positions, so text that looks like the tag never adds a step."""

    def __init__(self, encoding: Encoding, tokenizer: Any) -> None:
        self._tokenizer, self._reads_text = tokenizer, encoding.readout != "labels"
        self._problems: dict[str, list[int]] = {}
        self._start = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        self._after_problem, self._tag, self._separator = (
            _known_ids(tokenizer, getattr(encoding, key), f"encoding.{key}", encoding.reserved_tokens)
            for key in ("after_problem", "tag", "separator")
        )
        if not self._tag:
            raise ConfigError("encoding.tag must be at least one token")
        if self._reads_text and not (self._start or self._after_problem):
            raise ConfigError(
                f"encoding.readout={encoding.readout} needs a token before the first step: set after_problem"
            )
        self.label_ids = label_ids(
            tokenizer, "encoding", good=encoding.good, bad=encoding.bad, neutral=encoding.neutral
        )

    def __call__(self, problem: str, steps: Sequence[str]) -> Encoded:
        texts = [text.strip() for text in (problem, *steps)]
        first, *pieces = self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return self._join(first, pieces)

    def many(self, items: Sequence[tuple[str, Sequence[str]]]) -> list[Encoded]:
        """Encodes each (problem, steps) as a call would, and tokenizes a text that comes again only once."""
        if len(self._problems) > _PROBLEMS_KEPT:
            self._problems.clear()
        stripped = [(problem.strip(), [step.strip() for step in steps]) for problem, steps in items]
        self._problems |= many_ids(self._tokenizer, (text for text, _ in stripped if text not in self._problems))
        ids = many_ids(self._tokenizer, chain.from_iterable(steps for _, steps in stripped))
        return [self._join(self._problems[problem], [ids[step] for step in steps]) for problem, steps in stripped]

    def _join(self, first: list[int], pieces: list[list[int]]) -> Encoded:
        ids, positions = self._start + first + self._after_problem, list[int]()
        starts = []
        for piece in pieces:
            ids += self._separator if positions else []
            starts.append(len(ids))
            ids += piece + self._tag
            positions.append(len(ids) - 1)
        return Encoded(ids, positions, starts if self._reads_text else [])


def label_ids(tokenizer: Any, section: str, **labels: str | None) -> list[int]:
    found = [_known_ids(tokenizer, text, f"{section}.{key}") for key, text in labels.items() if text is not None]
    if any(len(ids) != 1 for ids in found) or len({ids[0] for ids in found}) < len(found):
        raise ConfigError(f"{section}.good and the other labels must be different single tokens, not {found}")
    return [ids[0] for ids in found]


def _known_ids(tokenizer: Any, text: str, key: str, reserved_tokens: bool = True) -> list[int]:
    ids = (prompt_ids if reserved_tokens else text_ids)(tokenizer, text)
    if tokenizer.unk_token_id in ids:
        raise ConfigError(f"{key}: the tokenizer cannot write {text!r}")
    return ids
