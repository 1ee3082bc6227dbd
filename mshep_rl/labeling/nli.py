"""DIVERSE's other labeller: a step is good while each step so far says what a reference's says, by an NLI model."""

from collections.abc import Callable, Sequence
from itertools import count

from mshep_rl.errors import ConfigError
from mshep_rl.models import context_length, load_config, load_model

Pair = tuple[str, str]
"""A premise and a hypothesis."""

_PAIRS_AT_ONCE = 16


def entailment_class(name: str) -> int:
    names = load_config(name).id2label
    for index, label in names.items():
        if label.lower().startswith("entail"):
            return int(index)
    raise ConfigError(f"{name} is not an NLI model: none of its classes, {list(names.values())}, is entailment")


class NliModel:
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSequenceClassification

        self._class = entailment_class(name)
        self._model, self._tokenizer = load_model(name, kind=AutoModelForSequenceClassification)
        self._limit = min(context_length(self._model.config), self._tokenizer.model_max_length)
        self.long_pairs = 0
        """Pairs that passed the model's context. They count as not entailed."""

    def entails(self, pairs: Sequence[Pair]) -> list[bool]:
        import torch

        encoded = [self._tokenizer(*pair, split_special_tokens=True, verbose=False) for pair in pairs]
        fitting = [number for number, row in enumerate(encoded) if len(row["input_ids"]) <= self._limit]
        self.long_pairs += len(pairs) - len(fitting)
        verdicts = [False] * len(pairs)
        for start in range(0, len(fitting), _PAIRS_AT_ONCE):
            numbers = fitting[start : start + _PAIRS_AT_ONCE]
            batch = self._tokenizer.pad([encoded[number] for number in numbers], return_tensors="pt")
            with torch.inference_mode():
                classes = self._model(**batch.to(self._model.device)).logits.argmax(-1).tolist()
            for number, found in zip(numbers, classes, strict=True):
                verdicts[number] = found == self._class
        return verdicts


def by_entailment(
    entails: Callable[[Sequence[Pair]], list[bool]],
    solutions: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
) -> list[list[bool]]:
    """Step k is good if, for one reference, every step up to k and that reference's step entail each other."""
    labels = [[False] * len(steps) for steps in solutions]
    matching = [(number, reference) for number in range(len(solutions)) for reference in references]
    for k in count():
        matching = [(number, other) for number, other in matching if k < min(len(solutions[number]), len(other))]
        if not matching:
            break
        pairs = [(solutions[number][k], other[k]) for number, other in matching]
        alike = _equivalent(entails, pairs)
        matching = [match for match, pair in zip(matching, pairs, strict=True) if pair in alike]
        for number, _ in matching:
            labels[number][k] = True
    return labels


def _equivalent(entails: Callable[[Sequence[Pair]], list[bool]], pairs: Sequence[Pair]) -> set[Pair]:
    """The model is not asked about equal texts, nor about the way back where the way there has failed."""
    equal = {(one, other) for one, other in pairs if one == other}
    asked = sorted(set(pairs) - equal)
    forward = [pair for pair, holds in zip(asked, entails(asked), strict=True) if holds]
    backward = entails([(other, one) for one, other in forward])
    return equal | {pair for pair, holds in zip(forward, backward, strict=True) if holds}
