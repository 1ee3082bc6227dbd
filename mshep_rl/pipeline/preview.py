"""What a stage can know before any stage has run, for its checks and its size."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mshep_rl.errors import ConfigError, DataError, Refusals
from mshep_rl.lab.sizes import WIDTHS
from mshep_rl.models import check_weights, config_once_trained, context_length, load_config, load_tokenizer
from mshep_rl.models.footprint import ModelSize
from mshep_rl.pipeline.stage import Output, Source
from mshep_rl.records import Problem
from mshep_rl.scoring.card import refuse_as_policy

LAB_MODEL = "lab"
"""In place of a model's name: the lab's untrained model."""

Value = TypeVar("Value")


class Preview:
    def __init__(
        self, model: str, read_splits: Callable[[], dict[str, list[Problem]]], demonstrations: str, dry_run: bool
    ) -> None:
        """A stage's model descends from `model`, unless `origins` has it. SFT reads the split `demonstrations`."""
        self._model, self._read_splits, self._demonstrations = model, read_splits, demonstrations
        self._known: dict[object, Any] = {}
        self.dry_run = dry_run
        self.refusals = Refusals(dry_run)
        self.gpu = False
        """Whether estimates are made for GPUs."""
        self.sizes: dict[str, dict[str, int]] = {}
        """The sizes of the earlier stages, by their names."""
        self.origins: dict[Output, str] = {}
        """What each fine-tuning stage starts from."""
        self.readers: dict[Output, Callable[[], list[Problem]]] = {}
        """What reads each file of problems that is not the data stage's."""

    def splits(self) -> dict[str, list[Problem]]:
        return self.once("splits", self._read_splits)

    def problems(self, file: Output) -> list[Problem]:
        if file in self.readers:
            return self.once(file, self.readers[file])
        return self.splits()[Path(file.path).stem]

    def tokenizer(self, model: Source) -> Any:
        name = self.name_of(model)
        if name in WIDTHS:
            from mshep_rl.lab.model import new_tokenizer

            return self.once(("tokenizer", name), new_tokenizer)
        return self.once(("tokenizer", name), partial(load_tokenizer, name))

    def check_room(self, model: Source, key: str, max_new_tokens: int) -> None:
        """Refuses a limit on new tokens that fills the model's whole context."""
        name = self.name_of(model)
        if name in WIDTHS:
            from mshep_rl.lab.model import CONTEXT_LENGTH, context_for, most_operations

            context = CONTEXT_LENGTH
            if max_new_tokens >= context:  # Long problems raise it, but take seconds to read.
                context = context_for(most_operations(self.splits()[self._demonstrations]))
        else:
            context = context_length(self.config(model))
        if max_new_tokens >= context:
            raise ConfigError(
                f"{key}={max_new_tokens} leaves no room for a prompt in the model's {context} tokens: lower it"
            )

    def check_policy(self, model: Source) -> None:
        if isinstance(model, str) and model not in WIDTHS:
            refuse_as_policy(model)
        self.check_weights(model)

    def check_weights(self, model: Source) -> None:
        if isinstance(model, str) and model not in WIDTHS:
            self.once(("weights", model), partial(check_weights, Path(model).expanduser()))

    def config(self, model: Source) -> Any:
        name = self.name_of(model)
        if name in WIDTHS:
            from mshep_rl.lab.model import new_model

            return self.once(("config", name), lambda: new_model(0, name=name)[0].config)
        given = self.once(("config", name), partial(load_config, name))
        return config_once_trained(given) if isinstance(model, Output) else given

    def model_size(self, model: Source) -> ModelSize:
        return self.once(("size", self.name_of(model)), lambda: ModelSize.of(self.config(model)))

    def name_of(self, model: Source) -> str:
        """Returns the model that is given, or the one that an earlier stage's model descends from."""
        return self.origins.get(model, self._model) if isinstance(model, Output) else model

    def once(self, key: object, load: Callable[[], Value]) -> Value:
        """Loads a thing only once. What was refused, or what the hub did not give, is not tried again either."""
        if key not in self._known:
            try:
                self._known[key] = load()
            except (ConfigError, DataError) as error:
                self._known[key] = error
        if isinstance(self._known[key], Exception):
            raise self._known[key]
        return self._known[key]
