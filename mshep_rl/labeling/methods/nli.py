"""The method `nli`, from DIVERSE (Li et al., arXiv 2206.02336), which compares steps by natural language inference."""

import logging
from collections.abc import Callable, Sequence
from itertools import count

from mshep_rl.errors import ConfigError
from mshep_rl.labeling.interface import CommonSettings
from mshep_rl.labeling.ledger import Ledger
from mshep_rl.labeling.references import ComparingMethod, Steps
from mshep_rl.models import context_length, load_config, load_model
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

Pair = tuple[str, str]
"""A premise and a hypothesis."""
Entails = Callable[[Sequence[Pair]], list[bool]]
"""Says of each pair whether its premise entails its hypothesis."""

_PAIRS_AT_ONCE = 16


class NliSettings(CommonSettings):
    nli_model: str = "facebook/bart-large-mnli"
    """The model of the method `nli`."""


class ByNli(ComparingMethod):
    """Calls a step good while each step so far says what a reference's step says."""

    use = "for the paper's NLI baseline, which needs no rollouts. It does poorly on real solutions."
    settings: NliSettings

    def own_models(self) -> dict[str, str]:
        return {"nli_model": self.settings.nli_model}

    def check(self, task: Task) -> None:
        _entailment_class(self.settings.nli_model)

    def load(self) -> None:
        self._model = NliModel(self.settings.nli_model)

    def compare(self, solutions: Sequence[Steps], references: Sequence[Steps], ledger: Ledger) -> list[list[bool]]:
        def entails(pairs: Sequence[Pair]) -> list[bool]:
            verdicts = self._model.entails(pairs)
            ledger.own["long_nli_pairs"] += verdicts.count(None)
            return [bool(verdict) for verdict in verdicts]

        return by_entailment(entails, solutions, references)

    def warn(self, ledger: Ledger) -> None:
        super().warn(ledger)
        long_pairs = ledger.own["long_nli_pairs"]
        if long_pairs:
            logger.warning("%d pairs of steps pass the NLI model's context, and count as unlike.", long_pairs)


def by_entailment(entails: Entails, solutions: Sequence[Steps], references: Sequence[Steps]) -> list[list[bool]]:
    """Labels step k good if, for one reference, every step up to k and that reference's step entail each other."""
    labels = [[False] * len(steps) for steps in solutions]
    matches = [(number, reference) for number in range(len(solutions)) for reference in references]
    for k in count():
        matches = [(number, reference) for number, reference in matches if solutions[number][k:] and reference[k:]]
        if not matches:
            break
        pairs = [(solutions[number][k], reference[k]) for number, reference in matches]
        equivalent = _equivalent(entails, pairs)
        matches = [match for match, pair in zip(matches, pairs, strict=True) if pair in equivalent]
        for number, _ in matches:
            labels[number][k] = True
    return labels


def _equivalent(entails: Entails, pairs: Sequence[Pair]) -> set[Pair]:
    """Returns the pairs whose texts entail each other.

    The model is not asked about equal texts, nor about the second direction where the first has failed.
    """
    equal = {(one, other) for one, other in pairs if one == other}
    asked = sorted(set(pairs) - equal)
    forward = [pair for pair, holds in zip(asked, entails(asked), strict=True) if holds]
    backward = entails([(other, one) for one, other in forward])
    return equal | {pair for pair, holds in zip(forward, backward, strict=True) if holds}


class NliModel:
    """A classifier of pairs of texts, one of whose classes is entailment."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSequenceClassification

        self._entailment = _entailment_class(name)
        self._model, self._tokenizer = load_model(name, kind=AutoModelForSequenceClassification)
        self._limit = min(context_length(self._model.config), self._tokenizer.model_max_length)

    def entails(self, pairs: Sequence[Pair]) -> list[bool | None]:
        """Says of each pair whether it is an entailment. A pair that passes the model's context gets None."""
        import torch

        encoded = [self._tokenizer(*pair, split_special_tokens=True, verbose=False) for pair in pairs]
        fitting = [number for number, row in enumerate(encoded) if len(row["input_ids"]) <= self._limit]
        verdicts: list[bool | None] = [None] * len(pairs)
        for start in range(0, len(fitting), _PAIRS_AT_ONCE):
            numbers = fitting[start : start + _PAIRS_AT_ONCE]
            batch = self._tokenizer.pad([encoded[number] for number in numbers], return_tensors="pt")
            with torch.inference_mode():
                classes = self._model(**batch.to(self._model.device)).logits.argmax(-1).tolist()
            for number, predicted in zip(numbers, classes, strict=True):
                verdicts[number] = predicted == self._entailment
        return verdicts


def _entailment_class(model: str) -> int:
    """Returns the index of the model's class for entailment, and refuses a model that has none."""
    classes = load_config(model).id2label
    for index, name in classes.items():
        if name.lower().startswith("entail"):
            return int(index)
    raise ConfigError(f"{model} is not an NLI model: none of its classes, {list(classes.values())}, is entailment")
