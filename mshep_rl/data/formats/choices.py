"""The options of a multiple-choice question, which become part of its text."""

import re
from functools import lru_cache

from mshep_rl.data.formats.cells import is_blank, parse_cell, refuse_spoilt, usual_spelling
from mshep_rl.records import ANSWER_AS_GIVEN, Row

_ALL_OPTIONS = re.compile(r"(answer_?)?(options|choices)|选项")
_ONE_OPTION = re.compile(r"(?:option|choice|opt?|answer)_?([a-j])|(?:option|choice)_?(\d)|([a-j])")
_LETTERS = re.compile(r"\(?([a-j]|[A-J]([ ,]*[A-J])*)\)?")
_LETTERED = re.compile(r"\s*[(（\[]?[Aa] ?[.):：、）\]].*\W[Bb] ?[.):：、）\]]", re.DOTALL)


@lru_cache(maxsize=64)
def option_keys(*keys: str) -> list[str]:
    """Returns the one key that holds all of a row's options, or else the key of each, or else none."""
    together = [key for key in keys if _ALL_OPTIONS.fullmatch(usual_spelling(key))]
    apart = sorted((key for key in keys if _ONE_OPTION.fullmatch(usual_spelling(key))), key=usual_spelling)
    return together[:1] or (apart if len(apart) > 1 else [])


def with_options(problem: str, answer: str | None, stored: object, row: Row) -> tuple[str, str | None]:
    """Returns the problem with the row's options, if it lacks them, and the gold answer, as a letter if it is an index.

    The options get letters only if the gold answer is one, since a model would else be led to answer with a letter.
    """
    keys = option_keys(*row)
    options = _by_letter(parse_cell(row[keys[0]]) if len(keys) == 1 else [row[key] for key in keys]) if keys else {}
    is_letter = bool(options and _LETTERS.fullmatch(answer or ""))
    # The columns `a` and `b` may be a sum's operands, and `answer_a` and `answer_b` those of two models.
    if not options or not (is_letter or re.search("op|choice|选项", keys[0].lower())):
        return problem, answer
    texts = list(options.values())
    is_index = str(answer) in map(str, range(len(texts) + 1)) and len(texts) > 1 and ANSWER_AS_GIVEN not in row
    is_quoted = isinstance(stored, str) and isinstance(row[keys[0]], list) and answer in texts
    if is_index and not is_quoted and keys == ["choices"] and "subject" in row and len(texts) == 4 and answer != "4":
        answer, is_letter = "ABCD"[int(str(answer))], True  # MMLU counts from 0.
    elif is_index and answer not in options and not any(re.search(rf"\b{answer}\b", text) for text in texts):
        raise ValueError(
            f"the gold answer {answer} is none of `{keys[0]}`, and as an index may count from 0 or from 1. "
            "Write its letter, or name a column that has it with --column answer=NAME"
        )
    shown = "\n".join(texts)
    if len(texts) > 1 and not _LETTERED.match(shown):
        marks = {letter: f"({letter})" if is_letter or answer in options else "-" for letter in options}
        shown = "\n".join(f"{marks[letter]} {text}" for letter, text in options.items())
    is_shown = shown in problem or (all(text in problem for text in texts) and _LETTERED.search(problem))
    return problem if is_shown else f"{problem.rstrip()}\n{shown}", answer


def _by_letter(cell: object) -> dict[str, str]:
    """Returns each option's text by its letter. Options that come as one text stay one."""
    if isinstance(cell, dict) and cell.keys() == {"label", "text"}:  # ARC.
        cell = dict(zip(cell["label"], cell["text"], strict=True))
    elif isinstance(cell, list) and all(isinstance(own, dict) and {"label", "text"} <= own.keys() for own in cell):
        cell = {own["label"]: own["text"] for own in cell}
    elif not isinstance(cell, dict):
        cell = {chr(code): text for code, text in enumerate(cell if isinstance(cell, list) else [cell], ord("A"))}
    given = {str(letter): text for letter, text in cell.items() if not is_blank(text)}
    for letter, text in given.items():
        refuse_spoilt(text, f"option {letter}")
    # An API's replies are `choices` too, and its settings are `options`.
    are_options = all(len(letter) == 1 and isinstance(text, str | int | float) for letter, text in given.items())
    return {letter: str(text).strip() for letter, text in given.items()} if are_options else {}
