"""Find the final answer, and compare it with the gold one."""

from mshep_rl.grading.compare import Verdict, judge, warn_of_timeouts
from mshep_rl.grading.extract import AnswerForm, extract_answer

__all__ = ["AnswerForm", "Verdict", "extract_answer", "grade", "judge", "warn_of_timeouts"]


def grade(response: str, gold: str) -> bool:
    """Whether the final answer of `response` equals `gold`. Safe from any thread.

    >>> grade("Half of 7 is 3.5.\\nThe answer is: 3.5", "7/2")
    True
    """
    return judge(extract_answer(response), gold).correct
