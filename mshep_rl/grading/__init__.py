"""The grader for maths, which finds a response's final answer and compares it with the gold one.

`grader` gives the verdict. `extract` finds the answer, with `prose` for the values in a sentence. `equivalence` takes
two answers apart by their `notation`, down to single values. `arithmetic` compares those exactly where it can, and
`symbolic` hands the rest to `sympy_worker`, in another process. `languages` and `numerals` read what is not English.

>>> assess("So she has 18 eggs.", 18)
Verdict(correct=True, answer='18 eggs', reason='exact')
"""

from mshep_rl.grading.extract import AnswerForm, extract_answer
from mshep_rl.grading.grader import Verdict, assess, grade, grade_answer, warn_of_timeouts

__all__ = ["AnswerForm", "Verdict", "assess", "extract_answer", "grade", "grade_answer", "warn_of_timeouts"]
