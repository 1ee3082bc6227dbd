"""The input of a reward model that we train: its settings, and the encoder that turns a solution into token ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from pydantic import SerializerFunctionWrapHandler, model_serializer

from mshep_rl.config import Config, RawConfig, refuse_shared_keys
from mshep_rl.errors import ConfigError
from mshep_rl.models import Tokenizer, many_ids, prompt_ids, text_ids
from mshep_rl.records import Pooling
from mshep_rl.scoring.readouts import READOUTS, ReadoutName
from mshep_rl.scoring.readouts.interface import Readout

_PROBLEMS_KEPT = 2**15
"""A problem has many solutions, far apart in a shuffled file, so its ids are kept from one call to the next."""


class _CommonSettings(Config):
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
    readout: ReadoutName = "labels"
    """How a step's score is read from the model. `labels` is the paper's."""
    pooling: Literal["min", "last", "product", "mean"] = "min"
    """How a solution's step scores rank it. `last` is for values that rise, as those of `rest_mcts` do."""
    reserved_tokens: bool = True
    """Whether a special token in the texts above is that one token. If not, it is spelled out as a step's text is."""


# pydantic lists the fields of the last base first.
_READOUT_SETTINGS = [readout.settings_class for readout in reversed(READOUTS) if readout.settings_class]


class Encoding(*_READOUT_SETTINGS, _CommonSettings):  # type: ignore[misc]
    """The model reads BOS, the problem, `after_problem`, then each stripped step with its `tag`, joined by `separator`.

    The readout turns the model's outputs into a score for each step.
    """

    def new_readout(self) -> Readout:
        """Returns the readout that these settings select, with none of its weights loaded."""
        selected = [readout for readout in READOUTS if readout.is_selected(self)]
        return selected[-1](self)

    @property
    def solution_pooling(self) -> Pooling:
        """How its step scores become the one score that ranks a solution."""
        return "sum" if self.new_readout().score_kind == "log_ratios" else self.pooling

    def check_for_episodes(self) -> None:
        """Refuses a readout that scores a step's own text, since a turn's opens with an observation."""
        if self.new_readout().reads_step_text:
            raise ConfigError(
                f"the readout {self.readout} would score an episode's observations as the policy's own text"
            )

    def warnings(self) -> list[str]:
        """Returns the likely mistakes in these settings: a changed key of another readout, and the readout's own."""
        idle = [key for key, default in self._other_readouts_defaults() if getattr(self, key) != default]
        warnings = [f"encoding.{key} has no effect, since it belongs to another readout." for key in idle]
        return warnings + self.new_readout().warnings()

    def _other_readouts_defaults(self) -> list[tuple[str, object]]:
        in_use = self.new_readout().settings_class
        return [pair for settings in _READOUT_SETTINGS if settings is not in_use for pair in settings()]

    @model_serializer(mode="wrap")
    def _without_unused_settings(self, serialize: SerializerFunctionWrapHandler) -> RawConfig:
        """Leaves out the settings that only another readout reads, unless the user has changed them.

        Saved work is recognised by its settings, so a new readout's keys would otherwise make all of it start over.
        """
        keys: RawConfig = serialize(self)
        for key, default in self._other_readouts_defaults():
            if getattr(self, key) == default:
                keys.pop(key, None)
        return keys


refuse_shared_keys(Encoding)


@dataclass(frozen=True)
class Encoded:
    """A problem and a solution as token ids. A checkpoint knows its examples by this class's repr."""

    ids: Sequence[int]
    positions: list[int]
    """Where each step's score is read."""
    starts: list[int] = field(default_factory=list, repr=False)
    """Where each of those steps starts. It is empty unless the readout `reads_step_text`."""


class Encoder:
    """Builds the ids piece by piece and records the positions, so text that looks like the tag never adds a step."""

    def __init__(self, encoding: Encoding, tokenizer: Tokenizer) -> None:
        def ids_of(key: str) -> list[int]:
            return _known_ids(tokenizer, getattr(encoding, key), f"encoding.{key}", encoding.reserved_tokens)

        self._tokenizer = tokenizer
        self._records_starts = encoding.new_readout().reads_step_text
        self._problem_ids: dict[str, list[int]] = {}
        self._bos = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        self._after_problem = ids_of("after_problem")
        self._tag = ids_of("tag")
        self._separator = ids_of("separator")
        if not self._tag:
            raise ConfigError("encoding.tag must be at least one token")
        if self._records_starts and not (self._bos or self._after_problem):
            raise ConfigError(
                f"encoding.readout={encoding.readout} needs a token before the first step: set after_problem"
            )
        self.label_ids = label_ids(
            tokenizer, "encoding", good=encoding.good, bad=encoding.bad, neutral=encoding.neutral
        )

    def __call__(self, problem: str, steps: Sequence[str]) -> Encoded:
        texts = [text.strip() for text in (problem, *steps)]
        ids = self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return self._join(ids[0], ids[1:])

    def many(self, items: Sequence[tuple[str, Sequence[str]]]) -> list[Encoded]:
        """Encodes each (problem, steps) as a call would, and tokenizes a text that comes again only once."""
        if len(self._problem_ids) > _PROBLEMS_KEPT:
            self._problem_ids.clear()
        stripped = [(problem.strip(), [step.strip() for step in steps]) for problem, steps in items]
        new_problems = [problem for problem, _ in stripped if problem not in self._problem_ids]
        self._problem_ids |= many_ids(self._tokenizer, new_problems)
        step_ids = many_ids(self._tokenizer, chain.from_iterable(steps for _, steps in stripped))
        return [
            self._join(self._problem_ids[problem], [step_ids[step] for step in steps]) for problem, steps in stripped
        ]

    def _join(self, problem: list[int], steps: list[list[int]]) -> Encoded:
        ids = self._bos + problem + self._after_problem
        positions: list[int] = []
        starts = []
        for step in steps:
            if positions:
                ids += self._separator
            starts.append(len(ids))
            ids += step + self._tag
            positions.append(len(ids) - 1)
        return Encoded(ids, positions, starts if self._records_starts else [])


def label_ids(tokenizer: Tokenizer, section: str, **labels: str | None) -> list[int]:
    """Returns the id of each label that is not None. An error names the label as a key of `section`."""
    found = [_known_ids(tokenizer, text, f"{section}.{key}") for key, text in labels.items() if text is not None]
    if any(len(ids) != 1 for ids in found) or len({ids[0] for ids in found}) < len(found):
        raise ConfigError(f"{section}.good and the other labels must be different single tokens, not {found}")
    return [ids[0] for ids in found]


def _known_ids(tokenizer: Tokenizer, text: str, key: str, reserved_tokens: bool = True) -> list[int]:
    ids = prompt_ids(tokenizer, text) if reserved_tokens else text_ids(tokenizer, text)
    if tokenizer.unk_token_id in ids:
        raise ConfigError(f"{key}: the tokenizer cannot write {text!r}. Set it to a text that it has tokens for")
    return ids
