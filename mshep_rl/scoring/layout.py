"""The input of other people's reward models.

Most were trained on one text, tokenized whole. So that text is built here, with the place of each score known by its
character. Only the template's own special tokens are special: in a problem or a step, what looks like one stays text.
"""

import logging
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pydantic import Field

from mshep_rl.config import Config
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.grading.equivalence import plainly_same
from mshep_rl.models import Tokenizer, prompt_ids
from mshep_rl.scoring.encoding import Encoded, label_ids

logger = logging.getLogger(__name__)

# These private-use characters mark places in a template.
_TEXT = "\ue000"
"""Where the problem, or the next step, goes."""
_READ = "\ue001"
"""Where a score is read."""
_APART = "\ue002"
"""Where tokenizing starts anew."""

_NUMBERED = re.compile(r"step ?\d+ ?:", re.IGNORECASE)
_ONLY_THE_ANSWER = re.compile(r"(?:The answer is:?|####|A:)[ \t]*(\S[^\n]*)")
_TWO_STATEMENTS = re.compile(r"^(#### ?\S+) (?=The answer is)", re.MULTILINE)


class Layout(Config):
    """How a released model reads a solution, and where its scores are."""

    chat: Literal["none", "one_turn", "turn_a_step"] = "none"
    """`none` is BOS and plain text. `one_turn` has the problem as the user's turn and the steps as the answer.
    `turn_a_step` has a user's turn for each step, answered by `good`, with the score read just before that answer."""
    system: str | None = None
    """The system turn of a chat."""
    after_problem: str = " "
    """The text that follows the problem."""
    marker: str = ""
    """The text that opens each step with no `Step k:` of its own. `{k}` counts from 1."""
    tag: str = ""
    """The text that follows each stripped step. The score is read at its last token."""
    separator: str = ""
    """The text between two steps."""
    answer: str | None = None
    """The form, with `{answer}`, in which a last line that only states the answer joins the step before it."""
    apart: bool = False
    """Whether each step and each tag is tokenized alone, and not the text as a whole."""
    head: Literal["tokens", "two_way", "value", "classifier"] = "tokens"
    """The softmax over `good` and `bad`; Qwen's `score` layers; Skywork's one unit; or a token classifier."""
    good: str = "+"
    """The label token of a good step."""
    bad: str = "-"
    """The label token of a bad step."""
    # Saved work is recognised by its layout, so these two keys are written only where they are set.
    neutral: str | None = Field(None, exclude_if=lambda token: token is None)
    """A third label token, which counts in the softmax and not in the score."""
    placeholder: str | None = Field(None, exclude_if=lambda token: token is None)
    """The `--placeholder_token` of OpenRLHF's `train_prm`, with which `tag` must end. That trainer adds no BOS."""
    pooling: Literal["min", "last", "product", "mean"] = "min"
    """How its authors turn a solution's step scores into the one score that ranks it."""
    also_takes: tuple[str, ...] = ()
    """Step rules, beside the card's, whose steps the model may be sent."""
    ids: dict[Literal["good", "bad", "tag"], int] = Field(default_factory=dict)
    """The token ids that the model was trained with. A tokenizer that gives others is refused."""


class _Template(NamedTuple):
    """The model's input, with the problem and the steps still kept apart from the text around them."""

    frame: str
    """The text around them, with the marks `_TEXT`, `_READ` and `_APART`."""
    texts: list[str]
    """What goes at each `_TEXT`."""
    score_of_step: list[int]
    """For each of the solution's steps, which `_READ` gives its score. Steps that were joined share one."""


class LayoutEncoder:
    """Turns a solution into the token ids that a released model was trained to read."""

    def __init__(self, layout: Layout, tokenizer: Tokenizer) -> None:
        if layout.chat != "none" and not tokenizer.chat_template:
            raise ConfigError(f"layout.chat is {layout.chat}, but {tokenizer.name_or_path} has no chat template")
        if layout.chat != "turn_a_step" and not layout.tag:
            raise ConfigError("layout.tag is needed, as the place to read a score")
        self._layout = layout
        self._tokenizer = tokenizer
        self._special_ids = {token.content: number for number, token in tokenizer.added_tokens_decoder.items()}
        longest_first = sorted(self._special_ids, key=len, reverse=True)
        self._boundary = re.compile(f"({'|'.join(map(re.escape, [*longest_first, _APART]))})")
        self.label_ids = []
        if layout.head == "tokens":
            self.label_ids = label_ids(tokenizer, "layout", good=layout.good, bad=layout.bad, neutral=layout.neutral)
        self._placeholder_ids = prompt_ids(tokenizer, layout.placeholder or "")
        self._check_placeholder()
        self._check_ids()
        self._check_tag()

    def __call__(self, problem: str, steps: Sequence[str]) -> Encoded:
        template = self._template(problem, steps)
        encoded = self._encode(template)
        if self._layout.placeholder:
            self._check_places(encoded)
        return Encoded(encoded.ids, [encoded.positions[index] for index in template.score_of_step])

    def _encode(self, template: _Template) -> Encoded:
        texts = iter(template.texts)
        if self._layout.placeholder and not any(map(self._boundary.search, template.texts)):
            # In parts, SentencePiece would put a space after a special placeholder, which `train_prm` did not see.
            return self._encode_text(template.frame.replace(_APART, ""), texts, special=True)
        ids: list[int] = []
        positions: list[int] = []
        for part in self._boundary.split(template.frame):
            if part in self._special_ids:
                ids.append(self._special_ids[part])
            elif part != _APART:
                encoded = self._encode_text(part, texts)
                positions += [len(ids) + position for position in encoded.positions]
                ids += encoded.ids
        return Encoded(ids, positions)

    def render(self, problem: str, steps: Sequence[str]) -> str:
        """Returns the text that the model reads."""
        template = self._template(problem, steps)
        text, _ = _filled(template.frame.replace(_APART, ""), iter(template.texts))
        return text

    def _encode_text(self, frame: str, texts: Iterator[str], special: bool = False) -> Encoded:
        """Encodes a part of a template, which has special tokens only if `special`. Position -1 is the token before."""
        text, reads = _filled(frame, texts)
        tokens = self._tokenizer(
            text, add_special_tokens=False, split_special_tokens=not special, return_offsets_mapping=True
        )
        ends = [end for _, end in tokens["offset_mapping"]]
        positions = []
        for read in reads:
            count = bisect_left(ends, read + 1)
            if read and (not count or ends[count - 1] != read):
                raise DataError(f"the tokenizer joins {text[max(0, read - 20) : read]!r} to what follows the tag")
            positions.append(count - 1)
        return Encoded(tokens["input_ids"], positions)

    def _template(self, problem: str, steps: Sequence[str]) -> _Template:
        layout = self._layout
        texts = [step.strip() for step in steps]
        if layout.answer and texts:
            texts = _with_answer_joined(texts, layout.answer)
        apart = _APART if layout.apart else ""
        slots = []
        for number, text in enumerate(texts, 1):
            marker = "" if _NUMBERED.match(text) else layout.marker.replace("{k}", str(number))
            slots.append(apart + marker + _TEXT + apart + layout.tag)
        score_of_step = [min(step, len(texts) - 1) for step in range(len(steps))]
        return _Template(self._frame(slots), [problem.strip(), *texts], score_of_step)

    def _frame(self, slots: list[str]) -> str:
        """Returns the frame around the steps' slots, each of which has a marker, a place for text, and a tag."""
        layout = self._layout
        solution = layout.separator.join(slot + _READ for slot in slots)
        if layout.chat == "none":
            bos = "" if layout.placeholder else self._tokenizer.bos_token or ""
            return bos + _TEXT + layout.after_problem + solution
        turns = [("system", layout.system)] if layout.system else []
        if layout.chat == "one_turn":
            turns += [("user", _TEXT), ("assistant", solution)]
        else:
            for index, slot in enumerate(slots or [""]):
                opening = _TEXT + layout.after_problem if index == 0 else ""
                turns += [("user", opening + slot), ("assistant", _READ + layout.good)]
        conversation = [{"role": role, "content": content} for role, content in turns]
        return str(self._tokenizer.apply_chat_template(conversation, tokenize=False))

    def _check_placeholder(self) -> None:
        """Refuses a placeholder that `train_prm` would have refused, or that it would not have found in this text."""
        placeholder = self._layout.placeholder
        if not placeholder:
            return
        if len(self._placeholder_ids) != 1:
            raise ConfigError(
                f"layout.placeholder {placeholder!r} is {len(self._placeholder_ids)} tokens for "
                f"{self._tokenizer.name_or_path}, and train_prm takes only one: give the one that it was trained with"
            )
        if self._placeholder_ids == [self._tokenizer.unk_token_id] and placeholder != self._tokenizer.unk_token:
            raise ConfigError(
                f"the tokenizer of {self._tokenizer.name_or_path} cannot write layout.placeholder {placeholder!r}: "
                "give the one that it was trained with"
            )
        try:
            self("1 + 1?", ["It is 2", "So 2"])
        except DataError as error:
            raise ConfigError(f"{error}: set layout.tag and layout.separator as in the training data") from None

    def _check_places(self, encoded: Encoded) -> None:
        """Refuses to read a score at another token than the placeholder, since only that one was trained."""
        for position in encoded.positions:
            if [encoded.ids[position]] != self._placeholder_ids:
                found, wanted = self._tokenizer.convert_ids_to_tokens([encoded.ids[position], *self._placeholder_ids])
                raise DataError(f"a step's tag ends in the token {found!r}, and not in the placeholder {wanted!r}")

    def _check_tag(self) -> None:
        """Refuses Qwen's head without its tag's token. Another model may have been trained on a tag in pieces."""
        for token in re.findall(r"<\S+?>|\[\S+?\]", self._layout.tag):
            if len(prompt_ids(self._tokenizer, token)) == 1:
                continue
            fault = f"tokenizer of {self._tokenizer.name_or_path} has no token {token}, at which the scores are read"
            if self._layout.head == "two_way":
                raise ConfigError(f"the {fault}: use the tokenizer that was released with the model")
            logger.warning("The %s. They are wrong unless the model was trained with it in pieces.", fault)

    def _check_ids(self) -> None:
        expected = self._layout.ids
        found = dict(zip(("good", "bad"), self.label_ids, strict=False))
        if "tag" in expected:
            example = self("Why?", ["So."])
            found["tag"] = example.ids[example.positions[0]]
        wrong = [key for key in expected if found.get(key) != expected[key]]
        if wrong:
            differences = ", ".join(f"{key} is {found.get(key)}, not {expected[key]}" for key in wrong)
            raise ConfigError(
                f"the tokenizer of {self._tokenizer.name_or_path} gives other token ids than the model was trained "
                f"with ({differences}), so every score would be wrong: use the tokenizer that was released with it"
            )


def _filled(frame: str, texts: Iterator[str]) -> tuple[str, list[int]]:
    """Returns the frame with the next texts in it, and its length at each place where a score is read."""
    text = ""
    reads = []
    for piece in re.split(f"([{_TEXT}{_READ}])", frame):
        if piece == _READ:
            reads.append(len(text))
        elif piece == _TEXT:
            text += next(texts)
        else:
            text += piece
    return text, reads


def _with_answer_joined(steps: list[str], form: str) -> list[str]:
    """Returns the steps with the answer stated once, in this form, at the end of the last line of reasoning.

    MetaMathQA states it on two lines, as `#### 72` and `The answer is: 72`. A line with another answer stays.
    """
    last_in_lines = _TWO_STATEMENTS.sub(r"\1\n", steps[-1])
    answer, reasoning = _closing_answer([*steps[:-1], last_in_lines])
    if answer is None:
        return steps
    earlier_answer, shorter = _closing_answer(reasoning)
    if earlier_answer is not None and plainly_same(earlier_answer, answer):
        reasoning = shorter
    return [*reasoning[:-1], reasoning[-1] + form.replace("{answer}", answer)]


def _closing_answer(steps: list[str]) -> tuple[str | None, list[str]]:
    """Returns the answer, if the last line only states it and follows something, and the steps without that line."""
    earlier_lines, _, last_line = steps[-1].rpartition("\n")
    rest = steps[:-1]
    if earlier_lines:
        rest.append(earlier_lines.rstrip())
    stated = _ONLY_THE_ANSWER.fullmatch(last_line.strip())
    return (stated[1], rest) if stated and rest else (None, steps)
