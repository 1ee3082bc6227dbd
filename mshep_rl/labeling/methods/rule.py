"""The method `rule`, from DIVERSE (Li et al., arXiv 2206.02336), which compares the numbers that steps arrive at."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.references import ComparingMethod, Steps

_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_DECIMAL = r"(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100}"
_NUMBER = re.compile(rf"((?<![\w)])[-−])?(?:\\?\$)?({_DECIMAL})(?:/([1-9]\d{{0,99}}))?")


class ByRule(ComparingMethod):
    """Calls a step good while the results so far are among those of a reference."""

    use = "to label with no model, if a step has one right result. It does poorly on real solutions."

    def compare(self, solutions: Sequence[Steps], references: Sequence[Steps], ledger: Ledger) -> list[list[bool]]:
        known = [Counter(map(result_of, reference)) for reference in references]
        return [_labels(steps, known) for steps in solutions]


def _labels(steps: Steps, references: Sequence[Counter[Fraction | None]]) -> list[bool]:
    """Labels step k good if the results of steps 1 to k, as a multiset, are not empty and lie within a reference's."""
    labels = []
    results = Counter[Fraction | None]()
    for result in map(result_of, steps):
        if result is not None:
            results[result] += 1
        labels.append(bool(results) and any(results <= reference for reference in references))
    return labels


def result_of(step: str) -> Fraction | None:
    """Returns the number that follows the step's last `=`, or else its last number."""
    text = _LATEX_FRACTION.sub(r"\1/\2", step).replace("{,}", ",")
    _, equals, after = text.rpartition("=")
    after_equals = _NUMBER.findall(after) if equals else []
    candidates = after_equals[:1] or _NUMBER.findall(text)[-1:]
    if not candidates:
        return None
    minus, digits, denominator = candidates[0]
    value = Fraction(digits.replace(",", "")) / int(denominator or 1)
    return -value if minus else value
