"""What is recorded of a reward model beside its weights: how it reads a solution, and what a step is."""

import json
import logging
import pickletools
import zipfile
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import model_validator

from mshep_rl import config
from mshep_rl.data import write_json
from mshep_rl.errors import ConfigError
from mshep_rl.models import hub_error, saved_file
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.layout import Layout
from mshep_rl.shaping.pooling import Pooling
from mshep_rl.steps import StepRule, split_steps
from mshep_rl.steps.rules import is_function_rule, parse_rule
from mshep_rl.tasks import PLACEHOLDER

logger = logging.getLogger(__name__)

CARD_FILE = "reward_model.json"

Kind = Literal["prm", "orm"]


class Description(config.Config):
    """What is known of a scorer of any kind."""

    kind: Kind
    step_rule: StepRule | None = None
    """The rule that cut the steps which it was trained on. None takes steps of any rule."""
    prompt: str = PLACEHOLDER
    """The task's prompt, chat template included. Stock OpenRLHF sends only prompts, and this finds their problem."""

    @property
    def also_takes(self) -> tuple[str, ...]:
        """Further step rules whose steps it may be sent."""
        return ()

    @property
    def is_implicit(self) -> bool:
        return False

    @property
    def pooling(self) -> Pooling:
        """How its step scores rank solutions."""
        return "sum" if self.is_implicit else "min"

    def problem_in(self, prompt: str) -> str | None:
        before, _, after = self.prompt.strip().partition(PLACEHOLDER)
        prompt = prompt.strip()
        fits = prompt.startswith(before) and prompt.endswith(after)
        return prompt.removeprefix(before).removesuffix(after) if fits else None

    def check(self, name: object, kind: Kind, step_rule: StepRule | None = None) -> None:
        """Refuses a scorer of the other kind, or one trained on other steps than it will be sent."""
        if self.kind != kind:
            raise ConfigError(f"{name} has a model of the kind {self.kind}, where {kind} is needed")
        if not step_rule or self.step_rule in (None, step_rule):
            return
        if not (self.also_takes and parse_rule(step_rule).base in (self.step_rule, *self.also_takes)):
            raise ConfigError(f"{name} was trained on the step rule {self.step_rule}, but the task's is {step_rule}")

    def split(self, response: str) -> list[str]:
        """Cuts a response where no task is given. A card may come from anyone, so no function that it names is run."""
        if is_function_rule(self.step_rule):
            raise ConfigError(f"the model was trained on steps cut by {self.step_rule}: give its --task to run that")
        return split_steps(response, self.step_rule or "line")


class Card(Description):
    """A model that we trained has an `encoding`. Someone else's has a `layout`, and names its `weights`."""

    format_version: Literal[1] = 1
    encoding: Encoding | None = None
    layout: Layout | None = None
    weights: str | None = None
    """A hub name, or a folder. None is the folder that holds this card."""
    step_rule: StepRule

    @model_validator(mode="after")
    def _reads_one_way(self) -> "Card":
        if (self.encoding is None) == (self.layout is None):
            raise ValueError("give either an encoding or a layout")
        if self.encoding and self.encoding.readout != "labels" and (self.kind == "orm" or self.encoding.neutral):
            raise ValueError(f"encoding.readout={self.encoding.readout} is for a PRM with two classes")
        if (
            self.encoding
            and self.encoding.caution is not None
            and (self.encoding.readout != "labels" or self.encoding.neutral)
        ):
            raise ValueError("encoding.caution is for the readout labels, with two classes")
        return self

    @property
    def also_takes(self) -> tuple[str, ...]:
        return self.layout.also_takes if self.layout else ()

    @property
    def is_implicit(self) -> bool:
        return self.encoding is not None and self.encoding.readout == "implicit"

    @property
    def pooling(self) -> Pooling:
        if self.layout:
            return self.layout.pooling
        return self.encoding.pooling if self.encoding and not self.is_implicit else super().pooling

    def save(self, folder: Path) -> None:
        write_json(folder / CARD_FILE, self.model_dump(exclude_none=True))


def released() -> dict[str, Path]:
    """The shipped descriptions of other people's models."""
    return {path.stem: path for path in sorted(config.shipped("reward_models").glob("*.yaml"))}


def load_card(model: str | Path, weights: str | None = None) -> Card:
    """Returns the card of a folder, a YAML file, a name in `reward_models/` or a hub name, with its `weights` set."""
    path = Path(model).expanduser()
    if path.is_dir():
        card, home = _of_a_classifier(path) or _from_json(path), str(path.resolve())
    elif path.is_file() or (path := _released_as(str(model)) or path).is_file():
        card = config.validate(Card, config.read_yaml(path), path)
        if not (weights or card.weights):
            raise ConfigError(f"{path} names no `weights`")
        beside = path.parent / Path(card.weights or "").expanduser()
        home = str(beside.resolve()) if beside.is_dir() else str(card.weights)
    else:
        card, home = _of_a_classifier(str(model)) or _from_json(_from_the_hub(str(model))), str(model)
    if card.encoding and "reserved_tokens" not in card.encoding.model_fields_set:  # It is older than that key.
        card = card.model_copy(update={"encoding": card.encoding.model_copy(update={"reserved_tokens": False})})
    return card.model_copy(update={"weights": weights or home})


def refuse_as_policy(model: str | Path) -> None:
    """A reward model loads as a language model, but has learnt to write only its labels."""
    path = Path(model).expanduser()
    if (path / CARD_FILE).is_file() or (not path.exists() and _released_as(str(model))):
        raise ConfigError(f"{model} is a reward model, not a policy: give the model that writes solutions")


def _released_as(name: str) -> Path | None:
    """By its file's name, or by its name on the hub."""
    names = ((path, (stem, config.read_yaml(path)["weights"].lower())) for stem, path in released().items())
    return next((path for path, known in names if name.lower() in known), None)


def _of_a_classifier(model: str | Path) -> Card | None:
    """Returns the card of a PRM from TRL's trainer, which saves none. None for any other model."""
    if saved_file(model, CARD_FILE) or not (file := saved_file(model, "config.json")):
        return None
    if b"ForTokenClassification" not in file.read_bytes():
        return None
    card = load_card(released()["pure-prm-7b"])
    if card.layout and (separator := _step_separator(model)):
        return card.model_copy(update={"layout": card.layout.model_copy(update={"tag": separator})})
    _say_how_it_is_read(str(model))
    return card


def _step_separator(model: str | Path) -> str | None:
    """Returns the separator among the settings that TRL's trainer pickles. The pickle is only scanned, never run."""
    if not (file := saved_file(model, "training_args.bin")):
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            pickled = next(archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
        values = [value for code, value, _ in pickletools.genops(pickled) if not code.name.endswith("PUT")]
        separator = values[values.index("step_separator") + 1]
    except (zipfile.BadZipFile, StopIteration, ValueError):
        return None
    return separator if isinstance(separator, str) else None


@cache
def _say_how_it_is_read(model: str) -> None:
    logger.warning(
        "%s does not record its step_separator, so it is read with a line break after each step. For another, "
        "copy reward_models/pure-prm-7b.yaml and set its `weights` and `tag`.",
        model,
    )


def _from_json(folder: Path) -> Card:
    path = folder / CARD_FILE
    if not path.is_file():
        raise ConfigError(
            f"{folder} is not a reward model's folder: there is no {CARD_FILE}. "
            "For a copy of a released model, give its name and --weights FOLDER"
        )
    try:
        return config.validate(Card, json.loads(path.read_bytes()), path)
    except ValueError as error:
        raise error if isinstance(error, ConfigError) else ConfigError(f"{path} is not JSON: {error}") from None


def _from_the_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(name, CARD_FILE)).parent
    except (OSError, ValueError) as error:
        kind = ConfigError if isinstance(error, RemoteEntryNotFoundError) else hub_error(name, error)
        raise kind(
            f"{name}: no such folder or file, none of {', '.join(released())}, and the hub gave no model of that name "
            f"with a {CARD_FILE} ({str(error).strip().splitlines()[0]})"
        ) from None
