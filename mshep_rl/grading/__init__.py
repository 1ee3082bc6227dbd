"""The grader for maths, which finds a response's final answer and compares it with the gold one.

>>> assess("So she has 18 eggs.", 18)
Verdict(correct=True, answer='18 eggs', reason='exact')

The modules run from a whole response down to single values:

- `grader` grades a whole response, by the modules below or by a user's checker.
- `extract` finds the answer in a response, and `prose` the values in a sentence.
- `compare` gives the verdict on an extracted answer.
- `equivalence` takes two answers apart, down to single values.
- `notation` gives an answer one spelling and finds its parts, and `units` finds its unit.
- `symbolic` has `sympy_worker`, in another process, compare the values that `arithmetic` cannot.
- `arithmetic` works a value out exactly.
"""

from mshep_rl.grading.compare import Verdict, grade_answer, is_empty, warn_of_timeouts
from mshep_rl.grading.extract import AnswerForm, boxes, extract_answer
from mshep_rl.grading.grader import assess, grade

__all__ = [
    "AnswerForm",
    "Verdict",
    "assess",
    "boxes",
    "extract_answer",
    "grade",
    "grade_answer",
    "is_empty",
    "warn_of_timeouts",
]
