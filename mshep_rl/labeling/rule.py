"""DIVERSE's rule (Li et al., arXiv 2206.02336): a step is good while the results so far are those of a reference."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_DECIMAL = r"(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100}"
_NUMBER = re.compile(rf"((?<![\w)])[-−])?(?:\\?\$)?({_DECIMAL})(?:/([1-9]\d{{0,99}}))?")


def result_of(step: str) -> Fraction | None:
    """Returns the number that follows the step's last `=`, or else its last number."""
    text = _LATEX_FRACTION.sub(r"\1/\2", step).replace("{,}", ",")
    _, equals, after = text.rpartition("=")
    numbers = (equals and _NUMBER.findall(after)[:1]) or _NUMBER.findall(text)[-1:]
    if not numbers:
        return None
    minus, digits, denominator = numbers[0]
    return (-1 if minus else 1) * Fraction(digits.replace(",", "")) / int(denominator or 1)


def by_results(solutions: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> list[list[bool]]:
    """Step k is good if the results of steps 1 to k, as a multiset, are not empty and lie within one reference's."""
    known = [Counter(map(result_of, reference)) for reference in references]
    labels: list[list[bool]] = []
    for steps in solutions:
        labels.append([])
        results = Counter[Fraction | None]()
        for step in steps:
            if (result := result_of(step)) is not None:
                results[result] += 1
            labels[-1].append(bool(results) and any(results <= reference for reference in known))
    return labels
