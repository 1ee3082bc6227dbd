"""Checkers, scorers, labellers, step rules, estimators and stages, as a user would write them."""

import re

import mshep_rl
from mshep_rl.generation import Request, Sampling


def same_words(problem, response):
    return response.lower().rpartition("answer:")[2].split() == problem.answer.lower().split()


def has_the_word(problem, response):
    """It ignores the gold answer, as a checker that runs tests would."""
    return problem.word in response.split()


def first_letter(problem, response):
    return mshep_rl.Verdict(response[0] == problem.answer[0], response[0])


def forgets_to_return(*_):
    pass


def crash(*_):
    raise KeyError("oops")


def by_sentence(text):
    return re.split(r"(?<=\.) ", text)


def minus_length(problem, steps):
    return [-len(step.strip()) for step in steps]


def seven(problem, steps):
    return [float(step.strip() == "The answer is: 7") for step in steps]


def minus_seven(problem, steps):
    return [-score for score in seven(problem, steps)]


class Batched:
    def score(self, items):
        return [minus_length(*item) for item in items]


def short_steps(solution):
    return [len(step.strip()) < 3 for step in solution.steps]


def by_one_completion(solution, completer):
    requests = [Request(solution.problem, solution.prefix(k + 1)) for k in range(len(solution.steps))]
    return [drawn.generated_tokens / 4 for (drawn,) in completer.generate(requests, Sampling(max_new_tokens=4))]


def group_baseline(batch):
    totals = batch.rewards.sum(axis=1).reshape(-1, batch.group_size)
    return (totals - totals.mean(axis=1, keepdims=True)).reshape(-1, 1) * batch.mask


def one_step_td(batch):
    return batch.rewards - batch.values


one_step_td.needs_values = True


class CountWords(mshep_rl.Stage):
    answers: mshep_rl.Output
    scale: int = 1

    def run(self, job):
        rows = mshep_rl.read_solutions(job.locate(self.answers))
        return {"words": self.scale * sum(len(row.text.split()) for row in rows)}
