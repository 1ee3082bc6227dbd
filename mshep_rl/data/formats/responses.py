"""The formats that give no steps: a problem with whole responses, which are cut here, or a problem alone."""

import re
from collections.abc import Callable
from functools import partial

from mshep_rl.data import limits
from mshep_rl.data.formats import base, cells
from mshep_rl.data.formats.base import ANSWER_KEYS, PROBLEM_KEYS, Context, Format, WritableFormat, with_problem
from mshep_rl.data.formats.cells import describe_keys, first_key, is_blank, parse_cell, without
from mshep_rl.data.formats.gold import answer_in, closing_answer
from mshep_rl.records import ANSWER_AS_GIVEN, PER_STEP_FIELDS, Problem, Row, Solution, step_fields
from mshep_rl.steps import split_steps
from mshep_rl.tasks import Task

_RESPONSE_KEYS = ("response", "responses")
_LIST_OF_TEXTS = re.compile(r"""\s*\[\s*['"].*['"]\s*\]\s*""", re.DOTALL)
_PER_CANDIDATE_KEYS = (
    *PER_STEP_FIELDS,
    *("pred_score", "score", "correct", "cut_off", "copies", "code", "pred", "report"),
    *("finish_reason", "finish_reasons", "is_reasoning_complete", "agg_scores", "completion_tokens"),
)
"""The keys under which a pool may list one value for each response."""


class Responses(Format):
    """A problem with one `response`."""

    name = "responses"
    keys = _RESPONSE_KEYS
    expects_gold = True
    warns_of_one_step = True

    def matches(self, row: Row, context: Context) -> bool:
        return first_key(row, _RESPONSE_KEYS) is not None

    def read(self, row: Row, context: Context) -> list[Row]:
        if context.want == "problems":
            return [with_problem(without(row, "steps"))]
        key = _response_key(row)
        return _solutions(with_problem(without(row, "steps", key)), [{"response": row[key]}], context)


class Pool(Format):
    """Qwen's pools: a problem with a list of responses, and lists of their scores and verdicts."""

    name = "pool"
    keys = (*_RESPONSE_KEYS, "pred_score", "code", "pred", "report")
    expects_gold = True
    warns_of_one_step = True

    def matches(self, row: Row, context: Context) -> bool:
        responses = row.get(_response_key(row))
        if isinstance(responses, str):  # In a table, the response `[1, 2]` is an interval, and not two candidates.
            return bool(_LIST_OF_TEXTS.fullmatch(responses))
        return isinstance(responses, list)

    def read(self, row: Row, context: Context) -> list[Row]:
        key = _response_key(row)
        responses = cells.as_list(row[key], key)
        shared = without(row, "steps", key)
        limits.check_candidates(len(responses), len(shared))
        candidates = [{"response": response} for response in responses]
        for name in _PER_CANDIDATE_KEYS:
            values = parse_cell(shared.get(name))
            if is_blank(values):
                shared.pop(name, None)
            elif isinstance(values, list):
                del shared[name]
                if len(values) != len(candidates):
                    raise ValueError(f"`{name}` has {len(values)} values for {len(candidates)} responses")
                for candidate, value in zip(candidates, values, strict=True):
                    candidate[name] = value
            elif name in ("pred_score", "score", "correct"):
                raise ValueError(f"`{name}` must be a list with one value for each response")
        return _solutions(with_problem(shared), candidates, context, default_rule="paragraph")


class MetaMathQa(Format):
    """MetaMathQA's rows: a `query`, and a `response` that is its worked solution and ends in the gold answer."""

    name = "metamathqa"
    keys = (*_RESPONSE_KEYS, "original_question")
    expects_gold = True

    def matches(self, row: Row, context: Context) -> bool:
        if not isinstance(row.get(_response_key(row)), str) or first_key(row, PROBLEM_KEYS) != "query":
            return False
        has_gold = any(key in row for key in (*ANSWER_KEYS, "solution"))
        # A model's attempt must not give the gold answer. A verdict, a score or the user's own word shows it to be one.
        columns = context.reading.columns
        is_attempt = first_key(row, base.JUDGEMENT_KEYS) or (columns and columns.response)
        return not (has_gold or is_attempt)

    def read(self, row: Row, context: Context) -> list[Row]:
        key = _response_key(row)
        response = row[key]
        answer = closing_answer(response) or answer_in(response)
        problem = with_problem(without(row, "steps", key) | {"answer": answer, "solution": response})
        if context.want != "solutions":
            return [problem]
        context.note("there is no gold answer but the one that `response` ends in, so each solution counts as right")
        return _solutions(problem, [{"response": response}], context)


class Gsm8kSolutions(Format):
    """OpenAI's model solutions to GSM8K, in which each model's name is a key over its `solution` and `is_correct`."""

    name = "gsm8k-solutions"
    expects_gold = True

    def matches(self, row: Row, context: Context) -> bool:
        return "ground_truth" in row and any(self._candidate(key, value) for key, value in row.items())

    def read(self, row: Row, context: Context) -> list[Row]:
        candidates = {key: own for key, value in row.items() if (own := self._candidate(key, value))}
        shared = without(row, "steps", *candidates)
        limits.check_candidates(len(candidates), len(shared))
        return _solutions(with_problem(shared), list(candidates.values()), context)

    @staticmethod
    def _candidate(model: str, value: object) -> Row | None:
        """Returns the fields of the solution in a cell, or None if the cell holds something else."""
        cell = parse_cell(value)
        own = cells.normalize_keys(cell, ("solution", "is_correct")) if isinstance(cell, dict) else {}
        if "solution" not in own or "is_correct" not in own:
            return None
        return {"response": own.pop("solution"), "correct": own.pop("is_correct"), "generator": model, **own}


class OpenRlhf(WritableFormat):
    """OpenRLHF's prompts: a `prompt` or an `input`, with the gold answer as its `label`."""

    name = "openrlhf"
    keys = ("label",)
    expects_gold = True
    prompts_only = True

    def matches(self, row: Row, context: Context) -> bool:
        if "label" not in row or first_key(row, ("prompt", "input")) is None:
            return False
        return first_key(row, ANSWER_KEYS) is None or row["label"] == row.get("answer")

    def read(self, row: Row, context: Context) -> list[Row]:
        fields = without(row, "label") | {"answer": row["label"]}
        if row.get("prompt") == row.get("problem"):
            fields.pop("prompt", None)
        return [_problem_alone(row, fields, context)]

    def write(self, record: Problem, task: Task | None) -> Row:
        """Returns the row with `problem` and `answer` too, as in a run's own prompts. Steps and scores are left out."""
        prompt = task.fill(record.problem) if task else record.problem
        rest = without(base.other_fields(record), "answer")
        if isinstance(record, Solution):
            rest = {key: rest[key] for key in ("id", "solution", ANSWER_AS_GIVEN) if key in rest}
        if task and task.environment:
            row = {"prompt": prompt, "label": record.label, "problem": record.problem, "answer": record.answer}
            return row | cells.set_aside(without(rest | record.start_fields, "label"), row)
        row = {"prompt": prompt, "label": record.gold, "problem": record.problem, "answer": record.gold}
        return row | cells.set_aside(rest, row)


class Problems(Format):
    """A problem with no solution but its worked one, as in GSM8K and MATH."""

    name = "problems"
    expects_gold = True

    def matches(self, row: Row, context: Context) -> bool:
        return True

    def read(self, row: Row, context: Context) -> list[Row]:
        return [_problem_alone(row, row, context)]


def _response_key(row: Row) -> str:
    return first_key(row, _RESPONSE_KEYS) or "response"


def _solutions(problem: Row, candidates: list[Row], context: Context, default_rule: str = "line") -> list[Row]:
    """Returns each candidate's fields, with its `response` cut into steps, or else the problem's, if that is wanted."""
    if context.want == "problems":
        return [problem]
    if not candidates:
        raise ValueError("the list of responses is empty")
    split = context.reading.split or partial(split_steps, rule=default_rule)
    solutions = (_with_response_cut(problem | candidate, split) for candidate in candidates)
    return [base.with_steps(base.normalize_source_fields(solution), context) for solution in solutions]


def _with_response_cut(row: Row, split: Callable[[str], list[str]]) -> Row:
    """Returns the row with `steps` in place of its `response`, which they join back to."""
    rest = dict(row)
    response = rest.pop("response")
    if not isinstance(response, str):
        raise ValueError(f"a response must be text, not {response!r:.60}")
    cells.refuse_spoilt(response, "response")
    limits.check(len(response), limits.TEXT_SIZE, "the solution", "characters")
    if base.ends_in_a_tag(response):
        *steps, last = base.between_tags(response)
        return rest | {"steps": [*(f"{step}\n" for step in steps), last]}
    steps = split(response)
    scores = parse_cell(rest.get("step_scores"))
    if isinstance(scores, list) and len(scores) != len(steps) and len(scores) == response.count("\n\n") + 1:
        return rest | _cut_at_every_blank_line(response, scores)
    return rest | step_fields(steps)


def _cut_at_every_blank_line(response: str, scores: list[float]) -> Row:
    """Cuts a response as search-and-learn does, even inside maths. A blank piece is no step, and loses its score."""
    scored = [(piece, score) for piece, score in zip(response.split("\n\n"), scores, strict=True) if piece.strip()]
    steps = split_steps(response, [piece for piece, _ in scored])
    return step_fields(steps) | {"step_scores": [score for _, score in scored]}


def _problem_alone(row: Row, fields: Row, context: Context) -> Row:
    """Returns the problem in `fields`. It refuses a `row` that was to hold a solution, or that seems to hold one."""
    if context.want != "problems" and row.get("completions") is not None:
        raise ValueError(
            "there are `completions` but no `labels`. Say what they are, with --column steps=completions "
            "or --column response=completions"
        )
    problem = with_problem(without(fields, "steps"))
    if context.want == "solutions":
        raise ValueError(
            f"there is a problem but no solution: no `steps` and no `response` ({describe_keys(row)}). "
            "Name its column with --column steps=NAME or --column response=NAME"
        )
    if context.want == "either" and not is_blank(row.get("labels")):
        raise ValueError(f"there are `labels` but no steps ({describe_keys(row)}). Name them with --column steps=NAME")
    return problem
