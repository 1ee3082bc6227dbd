"""What a labelling method is, and the settings that all methods share.

To add a method, subclass `Method` in a new file in `methods/`, and give it a row in that package's table.
`methods/outcome.py` is the smallest example, and `methods/nli.py` has a setting, a model, a count and a warning.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from pydantic import PositiveInt, field_validator

from mshep_rl.config import suggest, user_code
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import Engine, Generator, Generators, Sampling
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.records import LABEL_FIELDS, Solution
from mshep_rl.tasks import Task

A_USERS_FUNCTION = "module:name"
"""The row of the table that stands for every name of this form."""

Problems = Iterable[Sequence[Solution]]
"""The solutions to each of some problems."""
Advance = Callable[[float], None] | None
"""Hears how many more steps have been labelled."""


class StepLabels(NamedTuple):
    """The labels of one solution, with one value for each step."""

    hard: list[bool]
    soft: list[float] | None = None


class LabelledProblem(NamedTuple):
    solutions: list[Solution]
    ledger: Ledger


@dataclass(frozen=True)
class Models:
    """The task, and the generators that have been loaded for a labelling."""

    task: Task
    completer: Generator | None = None
    own_generators: Mapping[str, Generator] = field(default_factory=dict)
    """The generator of each method that asks for its own, by the method's name."""


@dataclass(frozen=True)
class OwnGenerator:
    """A generator that a method asks for beside the completer. Its keys stand under the method's name.

    A `model` or an `engine` of None is the completer's.
    """

    model: str | None
    engine: Engine | None
    task: Task
    max_new_tokens: int


class Method:
    """A way of labelling steps. A subclass needs only `label_problem`, and overrides the rest where it differs."""

    use: str
    """When to use it, as `mshep list` says of each method in the table."""
    settings: "CommonSettings"
    """A method with keys of its own declares them in a subclass of `CommonSettings`, and names that class here."""

    needs_completer: bool = False
    needs_references: bool = False
    """Whether each solution should come with its problem's worked solution."""
    needs_gold_answers: bool = False
    """Whether a source without gold answers is refused when it is read."""
    needs_grades: bool = False
    """Whether `label_problem` must know of every solution if it is `correct`."""
    gives_soft_labels: bool = False
    gives_counts: bool = False
    """Whether it draws Monte-Carlo completions, and so gives the `hits` and `rollouts` of each prefix."""
    parts: Sequence["Method"] = ()
    """The other methods that it runs. Their needs, settings, checks and warnings count with its own."""

    def __init__(self, name: str, settings: "CommonSettings") -> None:
        """Must be cheap, since a method is also created just to be asked what it needs."""
        self.name = name
        self.settings = settings

    def label_problem(self, solutions: Sequence[Solution], models: Models, ledger: Ledger) -> list[StepLabels]:
        """Returns the labels of each of one problem's solutions. It may keep counts of its own in `ledger.own`.

        Equal samples may come as one solution, so weight any count or vote by its `copies`.
        """
        raise NotImplementedError

    def label(self, problems: Problems, models: Models, seed: int, advance: Advance) -> Iterator[LabelledProblem]:
        """Yields each problem's result, in order. A method that works on many problems at once overrides this."""
        for solutions in problems:
            ledger = Ledger.of(solutions)
            graded = [graded_and_unlabelled(solution, models.task) for solution in solutions]
            if self.needs_grades and any(solution.correct is None for solution in graded):
                raise DataError(
                    f"the method {self.name} needs `correct` or a gold answer, and problem {graded[0].id} has none"
                )
            labelled = []
            for solution, (hard, soft) in zip(graded, self.label_problem(graded, models, ledger), strict=True):
                fields = {"labels": hard} if soft is None else {"labels": hard, "soft_labels": soft}
                labelled.append(Solution(**solution.row() | fields))
            if advance:
                advance(ledger.steps)
            yield LabelledProblem(ledger.count_if_unsolved(labelled, self.settings.drop_unsolved), ledger)

    def warn(self, ledger: Ledger) -> None:
        """Tells the user what the ledger of a finished labelling shows to have gone badly."""

    # A method with a model of its own overrides some of these.

    def own_models(self) -> dict[str, str]:
        """Returns the names of the models that its settings add, by their dotted keys."""
        return {}

    def own_generator(self) -> OwnGenerator | None:
        """Returns the generator that should be loaded for it, into `Models.own_generators`."""
        return None

    def load(self) -> None:
        """Loads any other model, in the process that will label."""

    # These checks come before any model is loaded.

    @classmethod
    def check_name(cls, name: str) -> None:
        """Refuses a name that leads to its row of the table, but that it cannot work under."""

    def check(self, task: Task) -> None:
        """Refuses a task or a model that it cannot work with. A recipe calls this before any stage starts."""

    def check_solutions(self, solutions: Sequence[Solution], completer: Generators, refuse: bool) -> None:
        """Checks a sample of the input. Without `refuse`, it may only warn."""


class CommonSettings(Sampling):
    """The keys that belong to no single method. Those of `Sampling` are the completer's."""

    method: str = "monte_carlo"
    """What labels the steps: one of [the methods](labeling.md#methods), or the `module:name` of your own."""
    drop_unsolved: bool = False
    """Leave out the problems in which no prefix was found to lead to the gold answer."""
    problems: PositiveInt | None = None
    """Label the solutions of only the first so many problems. The ORM, which needs no step labels, gets all."""
    completer: str | None = None
    """The model that completes prefixes. None is the model that sampled the solutions."""
    engine: Engine | None = None
    """An engine in place of the recipe's. Only this one may be a server."""
    references: str | None = None
    """A source of worked solutions, for a method that compares. In a recipe, None is the training problems."""

    table: ClassVar[Mapping[str, type[Method]]] = {}
    """The methods by their names. `settings.with_methods` fills it in."""

    @field_validator("method", mode="before")
    @classmethod
    def checked_name(cls, method: object) -> str:
        """Returns the name of a method, which may be given as a user's function, and refuses an unknown one."""
        name = str(user_code.name_of(method))
        cls._method_class(name).check_name(name)
        return name

    @classmethod
    def _method_class(cls, name: str) -> type[Method]:
        row = A_USERS_FUNCTION if user_code.is_function_name(name) else name
        if row not in cls.table:
            built_in = [known for known in cls.table if known != A_USERS_FUNCTION]
            choices = f"{', '.join(built_in)} or {A_USERS_FUNCTION}"
            raise ConfigError(f"unknown method {name}{suggest(name, built_in)}: use {choices}")
        return cls.table[row]

    def create_method(self) -> Method:
        """Returns the method that `method` names, with no model loaded."""
        return self._method_class(self.method)(self.method, self)


def graded_and_unlabelled(solution: Solution, task: Task) -> Solution:
    """Returns the solution without any earlier labels, and graded if it can be."""
    fields = solution.model_dump(exclude=set(LABEL_FIELDS), exclude_unset=True)
    if solution.correct is None and task.can_check(solution):
        fields["correct"] = task.check(solution, solution.text, solution.cut_off).correct
    return Solution(**fields)
