"""The method `monte_carlo`, which is Math-Shepherd's own. Its machinery is in `labeling/monte_carlo/`.

A label is a prefix's value under the completer. It does not say whether the prefix's last step is logically right.
"""

import logging
from collections.abc import Iterator, Sequence
from statistics import median

from mshep_rl.errors import ConfigError
from mshep_rl.evaluation.intervals import wilson
from mshep_rl.generation.engine import Generators
from mshep_rl.labeling.cost import Cost, Outline, step_ends, tokenizer_of
from mshep_rl.labeling.interface import Advance, LabelledProblem, Method, Models, Problems
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.monte_carlo.adaptive import Adaptive
from mshep_rl.labeling.monte_carlo.problem import ProblemState
from mshep_rl.labeling.monte_carlo.rounds import run_rounds
from mshep_rl.labeling.monte_carlo.settings import MonteCarloSettings, StrategyName
from mshep_rl.labeling.monte_carlo.strategies import Exact, Fast, Paper
from mshep_rl.models import Tokenizer
from mshep_rl.records import Solution

logger = logging.getLogger(__name__)

STRATEGIES: dict[StrategyName, type[ProblemState]] = {
    "paper": Paper,
    "exact": Exact,
    "fast": Fast,
    "adaptive": Adaptive,
}


class ByMonteCarlo(Method):
    """Calls a step good if a completion of the solution from there reaches the gold answer."""

    settings: MonteCarloSettings

    needs_completer = True
    needs_gold_answers = True
    gives_counts = True

    def __init__(self, name: str, settings: MonteCarloSettings) -> None:
        super().__init__(name, settings)
        self._strategy = STRATEGIES[settings.strategy]
        self.gives_soft_labels = self._strategy.gives_soft_labels

    def label(self, problems: Problems, models: Models, seed: int, advance: Advance) -> Iterator[LabelledProblem]:
        assert models.completer
        states = (self._strategy(solutions, models.task, self.settings, seed) for solutions in problems)
        for state in run_rounds(states, models.completer, self.settings, advance):
            yield LabelledProblem(state.finish(), state.ledger)

    def check_solutions(self, solutions: Sequence[Solution], completer: Generators, refuse: bool) -> None:
        engine = completer.engine
        if engine.url and not (engine.tokenizer or completer.task.chat):
            return  # A served model need not have a tokenizer on this machine.
        try:
            tokenizer = tokenizer_of(completer)
        except ConfigError:
            return  # Loading the completer will say what is wrong with it.
        check_room(solutions, tokenizer, self.settings, refuse)

    def upper_bound(self, solutions: Sequence[Outline]) -> Cost:
        return self._strategy.upper_bound(solutions, self.settings)

    def report(self, ledger: Ledger) -> dict[str, int]:
        """Lists the faulty solutions wherever some were checked, since finding none is a result too."""
        return {"faulty_solutions": ledger.own["faulty_solutions"]} if ledger.own["checked_solutions"] else {}

    def warn(self, ledger: Ledger) -> None:
        if 10 * ledger.cut_off_completions > ledger.completions:
            logger.warning(
                f"{ledger.cut_off_completions} of {ledger.completions} completions hit "
                f"max_new_tokens={self.settings.max_new_tokens}. "
                "They count as misses, so good steps may be labelled bad."
            )
        checked = ledger.own["checked_solutions"]
        if checked:
            share = ledger.own["faulty_solutions"] / checked
            low, high = wilson(share, checked)
            logger.log(
                logging.WARNING if low > 0.1 else logging.INFO,
                f"Of {checked} right solutions that were checked, {share:.0%} ({low:.0%} to {high:.0%}) have a prefix "
                "from which no completion was right. The unchecked ones are labelled good throughout.",
            )


def check_room(solutions: Sequence[Solution], tokenizer: Tokenizer, settings: MonteCarloSettings, refuse: bool) -> None:
    """Checks that `max_new_tokens` covers what the solutions have left after their prefixes.

    A completion needs about as many tokens, and one that is cut off counts as a miss. With `refuse`, a default limit
    that is too short is an error. A limit that the user has chosen is only warned of.
    """
    tokens_left = [ends[-1] - end for ends in step_ends(solutions, tokenizer) for end in ends[:-1]]
    too_many = sum(count >= settings.max_new_tokens for count in tokens_left)
    if not too_many:
        return
    message = (
        f"After {too_many / len(tokens_left):.0%} of the prefixes, the solution goes on for more than "
        f"max_new_tokens={settings.max_new_tokens} (the median is {median(tokens_left):.0f} tokens, and the most "
        f"{max(tokens_left)}). Their completions will be cut off, and good steps labelled bad: raise it."
    )
    is_the_default = "max_new_tokens" not in settings.model_fields_set
    if refuse and is_the_default and too_many > len(tokens_left) / 10:
        raise ConfigError(message)
    if too_many > len(tokens_left) / 2:
        logger.warning("%s", message)
