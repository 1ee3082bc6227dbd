"""A policy's accuracy, and the greedy answers that it is measured on."""

from collections.abc import Sequence
from statistics import fmean
from typing import TypedDict

from mshep_rl.config import Config, Count, RawConfig
from mshep_rl.data.resumable import Work
from mshep_rl.evaluation.intervals import wilson
from mshep_rl.evaluation.verification import weighted_mean
from mshep_rl.generation.engine import Generators
from mshep_rl.generation.interface import Sampling, StopTexts
from mshep_rl.generation.sampling import Ask, candidates_work
from mshep_rl.records import Problem, Solution, by_problem


class Greedy(Config):
    """The settings of greedy decoding."""

    max_new_tokens: Count = 512
    """The most tokens in an answer."""
    batch_size: Count | None = None
    """The most rows that transformers decodes at once, as in `sample`."""
    stop: StopTexts = ()
    """An answer ends before the first of these texts."""

    @property
    def identity(self) -> RawConfig:
        return self.model_dump(exclude={"batch_size"})

    @property
    def sampling(self) -> Sampling:
        return Sampling(temperature=0, max_new_tokens=self.max_new_tokens, batch_size=self.batch_size, stop=self.stop)


class AnswerMetrics(TypedDict, total=False):
    """The metrics of one answer to each problem. The accuracy and its interval are absent if none is graded."""

    problems: int
    cut_off: int
    accuracy: float
    interval_low: float
    interval_high: float


def greedy_work(generators: Generators, problems: Sequence[Problem], settings: Greedy, what: str = "answers") -> Work:
    """Returns the work of answering each problem once, greedily. `what` names the answers."""
    asks = [Ask(problem, n=1) for problem in problems]
    return candidates_work(generators, asks, settings.sampling, seed=0, what=what)


def accuracy(solutions: Sequence[Solution]) -> float:
    """Returns pass@1: the mean over problems of the share of their samples that are right."""
    return fmean(
        weighted_mean([bool(row.correct) for row in rows], [row.copies for row in rows])
        for rows in by_problem(solutions)
    )


def answer_metrics(answers: Sequence[Solution]) -> AnswerMetrics:
    metrics = AnswerMetrics(problems=len(answers), cut_off=sum(answer.cut_off for answer in answers))
    graded = [answer for answer in answers if answer.correct is not None]
    if graded:
        metrics["accuracy"] = accuracy(graded)
        metrics["interval_low"], metrics["interval_high"] = wilson(metrics["accuracy"], len(graded))
    return metrics
