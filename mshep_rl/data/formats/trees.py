"""The formats whose rows hold a tree of steps: PRM800K's rated completions, and OmegaPRM's search trees."""

from typing import NamedTuple

from mshep_rl.data import limits
from mshep_rl.data.formats.base import Context, Format, Note, stepwise_record, with_problem, with_steps
from mshep_rl.data.formats.cells import Cell, as_integer, as_list, as_object, parse_cell, without
from mshep_rl.records import Row

_PRM800K_KEYS = {
    *("problem", "ground_truth_answer", "ground_truth_solution", "pre_generated_steps", "steps", "finish_reason"),
    *("completions", "chosen_completion", "human_completion", "text", "rating"),
}


class Prm800k(Format):
    """PRM800K's rows, in which each of `label.steps` lists rated completions. One path through them is the solution."""

    name = "prm800k"
    keys = ("label",)
    expects_gold = True

    def matches(self, row: Row, context: Context) -> bool:
        return "label" in row and isinstance(parse_cell(row.get("question")), dict)

    def read(self, row: Row, context: Context) -> list[Row]:
        record = dict(row)
        question = as_object(record.pop("question"), "question", _PRM800K_KEYS)
        label = as_object(record.pop("label"), "label", _PRM800K_KEYS)
        nodes = as_list(label.get("steps"), "label.steps")
        limits.check(len(nodes), limits.STEPS, "the solution", "steps")
        written = as_list(question.get("pre_generated_steps") or [], "question.pre_generated_steps")
        steps, ratings = _rated_path(nodes, written, context.note)

        record["problem"] = question.pop("problem", None)
        record["answer"] = question.pop("ground_truth_answer", None)
        if solution := question.pop("ground_truth_solution", None):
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
        step = _step_on_the_path(as_object(node, name, _PRM800K_KEYS), name, written[index : index + 1])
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
    completions = as_list(node.get("completions") or [], f"{name}.completions")
    options = [as_object(option, f"{name}.completions[]", _PRM800K_KEYS) for option in completions]
    if node.get("chosen_completion") is not None:
        chosen = as_integer(node["chosen_completion"], f"{name}.chosen_completion")
        if chosen not in range(len(options)):
            raise ValueError(f"`{name}.chosen_completion` is {chosen}, but there are {len(options)} completions")
        return _Step(options[chosen].get("text"), _rating(options[chosen], name), continued=True)
    human = node.get("human_completion")
    if human:
        # A labeller wrote it as the right step, and so did not rate it.
        text = human if isinstance(human, str) else as_object(human, name, _PRM800K_KEYS).get("text")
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


_TREE_KEY = "reasoning_steps"

_Path = tuple[tuple[str, float], ...]
"""Each step from the root on, with the share of its rollouts that reached the answer."""


class OmegaPrm(Format):
    """OmegaPRM's trees as OpenR saves them, nested or as a flat list of prefixes. Each path to a leaf is a solution."""

    name = "omegaprm"

    def matches(self, row: Row, context: Context) -> bool:
        nodes = parse_cell(row.get(_TREE_KEY))
        first = nodes[0] if isinstance(nodes, list) and nodes else nodes
        return isinstance(first, dict) and "mc_value" in first

    def read(self, row: Row, context: Context) -> list[Row]:
        problem = with_problem(without(row, _TREE_KEY))
        if context.want == "problems":
            return [problem]
        solutions = _distinct_paths(row[_TREE_KEY], problem["problem"])
        limits.check_candidates(len(solutions), len(problem))
        return [with_steps(problem | solution, context) for solution in solutions]


def _distinct_paths(tree: Cell, problem: str) -> list[Row]:
    """Returns the fields of each distinct path to a leaf. In a flat list, a whole prefix is one step."""
    tree = parse_cell(tree)
    if isinstance(tree, list):
        nodes = (_node_step(node, "solution_prefix") for node in tree)
        paths: list[_Path] = [((text.strip().removeprefix(problem.strip()).strip(), value),) for text, value in nodes]
    else:
        paths = _paths(tree)
    distinct: dict[tuple[str, ...], list[float]] = {}
    for path in paths:
        if path and all(text.strip() for text, _ in path):
            distinct.setdefault(tuple(text for text, _ in path), [value for _, value in path])
    if not distinct:
        raise ValueError(f"`{_TREE_KEY}` has no step below its root")
    return [
        {"steps": list(steps), "labels": [value > 0 for value in values], "soft_labels": values}
        for steps, values in distinct.items()
    ]


def _paths(root: Row) -> list[_Path]:
    """Returns the path to each leaf. A loop walks the tree, since a deep one would overflow the stack."""
    found: list[_Path] = []
    unfolded = 0
    waiting: list[tuple[Row, _Path]] = [(root, ())]
    while waiting:
        node, path = waiting.pop()
        limits.check(len(path), limits.STEPS, "the solution", "steps")
        children = node.get("children")
        if not children:
            found.append(path)
        elif isinstance(children, list):
            unfolded += len(children) * (len(path) + 1)
            limits.check(unfolded, limits.UNFOLDED, "the tree", "steps, counted once for each path")
            waiting += [(child, (*path, _node_step(child, "text"))) for child in reversed(children)]
        else:
            raise ValueError(f"`children` must be a list, not {children!r:.60}")
    return found


def _node_step(node: object, key: str) -> tuple[str, float]:
    """Returns a node's text, which is under `key`, and its value."""
    text, value = (node.get(key), node.get("mc_value")) if isinstance(node, dict) else (None, None)
    if isinstance(text, str) and isinstance(value, int | float) and 0 <= value <= 1:
        return text, float(value)
    raise ValueError(f"a node of `{_TREE_KEY}` needs its `{key}`, and an `mc_value` from 0 to 1: {node!r:.100}")
