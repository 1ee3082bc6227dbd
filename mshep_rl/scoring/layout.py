"""How other people's reward models read a solution.

Most were trained on one text, tokenized whole. So that text is built here, with the place of each score known by its
character. Only the template's own special tokens are special: in a problem or a step, what looks like one stays text.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import Field

from mshep_rl import config
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.grading.compare import plainly_same
from mshep_rl.scoring.encoding import Encoded, label_ids

_TEXT, _READ, _APART = "\ue000", "\ue001", "\ue002"
"""In a template: where the next of the user's texts goes, where a score is read, and where tokenizing starts anew."""
_NUMBERED = re.compile(r"step ?\d+ ?:", re.IGNORECASE)
_ONLY_THE_ANSWER = re.compile(r"(?:The answer is:?|####|A:)[ \t]*(\S[^\n]*)")
_TWO_STATEMENTS = re.compile(r"^(#### ?\S+) (?=The answer is)", re.MULTILINE)


class Layout(config.Config):
    chat: Literal["none", "one_turn", "turn_a_step"] = "none"
    """BOS and plain text; the problem as the user's turn and the steps as the answer; or a user's turn for each step,
    answered by `good`, with the score read just before that answer."""
    system: str | None = None
    after_problem: str = " "
    marker: str = ""
    """Opens each step that has no `Step k:` of its own. `{k}` counts from 1."""
    tag: str = ""
    """Follows each stripped step. The score is read at its last token."""
    separator: str = ""
    answer: str | None = None
    """A last line that only states the answer joins the text before it as this, with `{answer}`. They share a score."""
    apart: bool = False
    """Whether each step and each tag is tokenized alone, and not the text as a whole."""
    head: Literal["tokens", "two_way", "value", "classifier"] = "tokens"
    """The softmax over `good` and `bad`; Qwen's `score` layers; Skywork's one unit; or a token classifier."""
    good: str = "+"
    bad: str = "-"
    pooling: Literal["min", "last", "product", "mean"] = "min"
    """How its authors turn a solution's step scores into the one score that ranks it."""
    also_takes: tuple[str, ...] = ()
    """Step rules, beside the card's, whose steps the model may be sent."""
    ids: dict[Literal["good", "bad", "tag"], int] = Field(default_factory=dict)
    """The token ids that the model was trained with. A tokenizer that gives others is refused."""


class LayoutEncoder:
    def __init__(self, layout: Layout, tokenizer: Any) -> None:
        self._layout, self._tokenizer = layout, tokenizer
        if layout.chat != "none" and not tokenizer.chat_template:
            raise ConfigError(f"layout.chat is {layout.chat}, but {tokenizer.name_or_path} has no chat template")
        if layout.chat != "turn_a_step" and not layout.tag:
            raise ConfigError("layout.tag is needed, as the place to read a score")
        self._specials = {token.content: number for number, token in tokenizer.added_tokens_decoder.items()}
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._cut = re.compile(f"({'|'.join(map(re.escape, [*longest_first, _APART]))})")
        tokens = layout.head == "tokens"
        self.label_ids = label_ids(tokenizer, "layout", good=layout.good, bad=layout.bad) if tokens else []
        if layout.ids:
            self._check_ids()

    def _check_ids(self) -> None:
        found = dict(zip(("good", "bad"), self.label_ids, strict=False))
        if "tag" in self._layout.ids:
            example = self("Why?", ["So."])
            found["tag"] = example.ids[example.positions[0]]
        if wrong := [key for key, pinned in self._layout.ids.items() if found.get(key) != pinned]:
            differences = ", ".join(f"{key} is {found.get(key)}, not {self._layout.ids[key]}" for key in wrong)
            raise ConfigError(
                f"the tokenizer of {self._tokenizer.name_or_path} gives other token ids than the model was trained "
                f"with ({differences}), so every score would be wrong: use the tokenizer that was released with it"
            )

    def render(self, problem: str, steps: Sequence[str]) -> str:
        """The text that the model reads."""
        template, texts, _ = self._template(problem, steps)
        return _filled(template.replace(_APART, ""), iter(texts))[0]

    def __call__(self, problem: str, steps: Sequence[str]) -> Encoded:
        template, texts, owners = self._template(problem, steps)
        ids, positions, left = list[int](), list[int](), iter(texts)
        for index, part in enumerate(self._cut.split(template)):
            if index % 2:
                ids += [] if part == _APART else [self._specials[part]]
                continue
            text, reads = _filled(part, left)
            run = self._tokenizer(
                text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
            )
            ends = [end for _, end in run["offset_mapping"]]
            for read in reads:
                count = bisect_left(ends, read + 1)
                if read and (not count or ends[count - 1] != read):
                    raise DataError(f"the tokenizer joins {text[max(0, read - 20) : read]!r} to what follows the tag")
                positions.append(len(ids) + count - 1)
            ids += run["input_ids"]
        return Encoded(ids, [positions[owner] for owner in owners])

    def _template(self, problem: str, steps: Sequence[str]) -> tuple[str, list[str], list[int]]:
        """The template, the texts for it, and for each of our steps the one of the model's that it is in."""
        layout, texts, owners = self._layout, [step.strip() for step in steps], list(range(len(steps)))
        if layout.answer:
            texts = _with_answer_joined(texts, layout.answer)
            owners = [min(owner, len(texts) - 1) for owner in owners]
        apart = _APART if layout.apart else ""
        slots = [
            apart + ("" if _NUMBERED.match(text) else layout.marker.replace("{k}", str(k))) + _TEXT + apart + layout.tag
            for k, text in enumerate(texts, 1)
        ]
        solution = layout.separator.join(slot + _READ for slot in slots)
        if layout.chat == "none":
            template = (self._tokenizer.bos_token or "") + _TEXT + layout.after_problem + solution
            return template, [problem.strip(), *texts], owners
        turns = [("system", layout.system)] if layout.system else []
        if layout.chat == "one_turn":
            turns += [("user", _TEXT), ("assistant", solution)]
        else:
            for k, slot in enumerate(slots or [""]):
                opening = _TEXT + layout.after_problem if k == 0 else ""
                turns += [("user", opening + slot), ("assistant", _READ + layout.good)]
        conversation = [{"role": role, "content": content} for role, content in turns]
        return self._tokenizer.apply_chat_template(conversation, tokenize=False), [problem.strip(), *texts], owners


def _with_answer_joined(steps: list[str], form: str) -> list[str]:
    """Returns the steps with the answer stated once, in this form, at the end of the last line of reasoning.

    MetaMathQA states it on two lines, as `#### 72` and `The answer is: 72`. A line with another answer stays.
    """
    in_lines = [*steps[:-1], *(_TWO_STATEMENTS.sub(r"\1\n", step) for step in steps[-1:])]
    answer, reasoning = _closing_answer(in_lines)
    if answer is None:
        return steps
    earlier, shorter = _closing_answer(reasoning)
    if earlier is not None and plainly_same(earlier, answer):
        reasoning = shorter
    return [*reasoning[:-1], reasoning[-1] + form.replace("{answer}", answer)]


def _closing_answer(steps: list[str]) -> tuple[str | None, list[str]]:
    """Returns the answer, if the last line only states it and follows something, and the steps without that line."""
    head, _, line = steps[-1].rpartition("\n") if steps else ("", "", "")
    rest = [*steps[:-1], head.rstrip()] if head else steps[:-1]
    stated = _ONLY_THE_ANSWER.fullmatch(line.strip())
    return (stated[1], rest) if stated and rest else (None, steps)


def _filled(template: str, texts: Iterator[str]) -> tuple[str, list[int]]:
    """The text, and the length that it has at each place where a score is read."""
    pieces, length, reads = [], 0, []
    for piece in re.split(f"([{_TEXT}{_READ}])", template):
        if piece == _READ:
            reads.append(length)
        else:
            pieces.append(next(texts) if piece == _TEXT else piece)
            length += len(pieces[-1])
    return "".join(pieces), reads
