"""PRM800K's rows: a tree of rated completions, of which one path is the solution."""

from typing import NamedTuple

from mshep_rl.data import limits
from mshep_rl.data.formats.base import Context, Format, Note
from mshep_rl.data.formats.cells import Cell, as_integer, as_list, as_object, parse_cell
from mshep_rl.data.formats.fields import stepwise_record
from mshep_rl.records import Row

_KEYS = {
    *("problem", "ground_truth_answer", "ground_truth_solution", "pre_generated_steps", "steps", "finish_reason"),
    *("completions", "chosen_completion", "human_completion", "text", "rating"),
}


class Prm800k(Format):
    """A `question` object, and a `label` object whose `steps` each list the completions that people rated."""

    name = "prm800k"
    keys = ("label",)
    expects_gold = True

    def matches(self, row: Row, context: Context) -> bool:
        return "label" in row and isinstance(parse_cell(row.get("question")), dict)

    def read(self, row: Row, context: Context) -> list[Row]:
        record = dict(row)
        question = as_object(record.pop("question"), "question", _KEYS)
        label = as_object(record.pop("label"), "label", _KEYS)
        nodes = as_list(label.get("steps"), "label.steps")
        limits.check(len(nodes), limits.STEPS, "the solution", "steps")
        written = as_list(question.get("pre_generated_steps") or [], "question.pre_generated_steps")
        steps, ratings = _rated_path(nodes, written, context.note)

        record["problem"] = question.pop("problem", None)
        record["answer"] = question.pop("ground_truth_answer", None)
        solution = question.pop("ground_truth_solution", None)
        if solution:
            record["solution"] = solution
        lowest_good_rating = 0 if context.reading.neutral == "good" else 1
        record["steps"] = steps
        record["labels"] = [rating >= lowest_good_rating for rating in ratings]
        # After `found_error` the path stops short of an answer, which may yet have been right.
        if label.get("finish_reason") == "solution" and len(steps) == len(nodes):
            record["correct"] = True
        record["ratings"] = ratings
        record["finish_reason"] = label.get("finish_reason")
        record["prm800k"] = {"question": question, "label": label} if question else {"label": label}
        return [stepwise_record(record, context)]


class _Step(NamedTuple):
    text: Cell
    rating: int | None
    continued: bool
    """Whether the later steps continue from this one."""


def _rated_path(nodes: list[Cell], written: list[str], note: Note) -> tuple[list[str], list[int]]:
    """Returns the solution's steps and their ratings, as far as they were rated. `written` is the model's own steps."""
    steps, ratings = [], []
    for index, node in enumerate(nodes):
        name = f"label.steps[{index}]"
        step = _step_on_the_path(as_object(node, name, _KEYS), name, written[index : index + 1])
        if step.rating is not None:
            steps.append(step.text)
            ratings.append(step.rating)
        if step.rating is None or not step.continued:
            if index + 1 < len(nodes) or (step.rating is None and step.text is not None):
                note("a step was not rated or not chosen, so `steps` ends there; the rest is under `prm800k`")
            break
    return steps, ratings


def _step_on_the_path(node: Row, name: str, written: list[str]) -> _Step:
    """Returns the one of a node's completions that belongs to the solution."""
    options = [
        as_object(option, f"{name}.completions[]", _KEYS)
        for option in as_list(node.get("completions") or [], f"{name}.completions")
    ]
    if node.get("chosen_completion") is not None:
        chosen = as_integer(node["chosen_completion"], f"{name}.chosen_completion")
        if chosen not in range(len(options)):
            raise ValueError(f"`{name}.chosen_completion` is {chosen}, but there are {len(options)} completions")
        return _Step(options[chosen].get("text"), _rating(options[chosen], name), continued=True)
    human = node.get("human_completion")
    if human:
        # A labeller wrote it as the right step, and so did not rate it.
        text = human if isinstance(human, str) else as_object(human, name, _KEYS).get("text")
        return _Step(text, rating=1, continued=True)
    if not options:
        return _Step(text=None, rating=None, continued=False)
    # The solution went wrong here. Beside its own step stand alternatives, which may be rated good.
    own = [option for option in options if option.get("text") in written]
    step = (own or [option for option in options if _rating(option, name) == -1] or options)[0]
    return _Step(step.get("text"), _rating(step, name), continued=False)


def _rating(option: Row, name: str) -> int | None:
    if option.get("rating") is None:
        return None
    rating = as_integer(option["rating"], f"{name}: rating")
    if rating not in (-1, 0, 1):
        raise ValueError(f"`{name}` has the rating {rating}, where -1, 0 or 1 belongs")
    return rating
