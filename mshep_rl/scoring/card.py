"""What is known of a scorer without loading it: its kind, what a step is, and how a model reads a solution."""

import json
import logging
import pickletools
import zipfile
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from mshep_rl import config
from mshep_rl.data import write_json
from mshep_rl.errors import ConfigError
from mshep_rl.models import hub_error, saved_file
from mshep_rl.models.adapters import find_adapter
from mshep_rl.records import Pooling
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.layout import Layout
from mshep_rl.shaping.settings import ScoreKind
from mshep_rl.steps import StepRule, split_steps
from mshep_rl.steps.split import StepVersion, is_function_rule, parse_rule
from mshep_rl.tasks import PLACEHOLDER, Task

logger = logging.getLogger(__name__)

CARD_FILE = "reward_model.json"
_TRAIN_PRM = "openrlhf-train-prm"
"""The file in `reward_models/` that describes a model from OpenRLHF's former trainer."""

Kind = Literal["prm", "orm"]


class Description(config.Config):
    """What is known of a scorer of any kind."""

    kind: Kind
    step_rule: StepRule | None = None
    """The rule that cut the steps which it was trained on. None takes steps of any rule."""
    step_version: StepVersion | None = None
    """The version of that rule, which earlier releases did not record."""
    turns: bool = Field(False, exclude_if=lambda turns: not turns)
    """Whether it was trained on episodes, so that its steps are an agent's turns."""
    prompt: str = PLACEHOLDER
    """The task's prompt, chat template included. OpenRLHF sends a server only prompts, and this finds their problem."""

    @property
    def also_takes(self) -> tuple[str, ...]:
        """Further step rules whose steps it may be sent."""
        return ()

    @property
    def pooling(self) -> Pooling:
        """How its step scores rank solutions."""
        return "min"

    @property
    def score_kind(self) -> ScoreKind | None:
        """What its scores are. It is None for a user's function, which may return any numbers."""
        return None

    def fitted(self, task: Task) -> Task:
        """Returns the task with the version of the step rule that the scorer was trained on."""
        return task.for_saved_steps(self.trained_step_version)

    @property
    def trained_step_version(self) -> StepVersion | None:
        """The version of the step rule that it was trained on. It is None for a scorer that we did not train."""
        return self.step_version

    def problem_in(self, prompt: str) -> str | None:
        """Returns the problem inside a prompt, or None if the prompt is not of the recorded form."""
        before, _, after = self.prompt.strip().partition(PLACEHOLDER)
        prompt = prompt.strip()
        fits = prompt.startswith(before) and prompt.endswith(after)
        return prompt.removeprefix(before).removesuffix(after) if fits else None

    def check(self, name: object, kind: Kind, step_rule: StepRule | None = None) -> None:
        """Refuses a scorer of the other kind, or one trained on other steps than it will be sent."""
        if self.kind != kind:
            raise ConfigError(f"{name} has a model of the kind {self.kind}, where {kind} is needed")
        if not step_rule or self.step_rule in (None, step_rule, without_folder(step_rule)):
            return
        if self.also_takes and parse_rule(step_rule).base in (self.step_rule, *self.also_takes):
            return
        raise ConfigError(f"{name} was trained on the step rule {self.step_rule}, but the task's is {step_rule}")

    def check_turns(self, sent_turns: bool) -> None:
        """Warns if it is sent an agent's turns but was trained on plain steps, or the reverse."""
        if self.step_rule and self.turns != sent_turns:
            names = {True: "an agent's turns", False: "the steps of plain responses"}
            _warn_once(
                f"The {self.kind.upper()} was trained on {names[self.turns]}, but is sent {names[sent_turns]}. "
                "Run `mshep audit` before you trust its scores."
            )

    def split(self, response: str) -> list[str]:
        """Cuts a response where no task is given. A card may come from anyone, so no function that it names is run."""
        if is_function_rule(self.step_rule):
            raise ConfigError(f"the model was trained on steps cut by {self.step_rule}: give its --task to run that")
        return split_steps(response, self.step_rule or "line", version=self.trained_step_version or 2)


class Card(Description):
    """The description of a reward model. One that we trained has an `encoding`, and a released one a `layout`."""

    format_version: Literal[1] = 1
    encoding: Encoding | None = None
    layout: Layout | None = None
    weights: str | None = None
    """A hub name, or a folder. None is the folder that holds this card."""
    step_rule: StepRule
    exported: bool = Field(False, exclude_if=lambda exported: not exported)
    """Whether `mshep export` has made a token classifier of it, whose two classes stand for the label tokens."""

    @model_validator(mode="after")
    def _check_encoding_or_layout(self) -> "Card":
        if (self.encoding is None) == (self.layout is None):
            raise ValueError("give either an encoding or a layout")
        if self.encoding:
            self.encoding.new_readout().check(self.kind)
        return self

    def check_turns(self, sent_turns: bool) -> None:
        if sent_turns and self.encoding:
            self.encoding.check_for_episodes()
        super().check_turns(sent_turns)

    def full_model(self) -> str:
        """Returns its `weights` or, if they are an adapter, the model that they adapt."""
        adapter = find_adapter(str(self.weights))
        return adapter.base if adapter else str(self.weights)

    @property
    def also_takes(self) -> tuple[str, ...]:
        return self.layout.also_takes if self.layout else ()

    @property
    def trained_step_version(self) -> StepVersion | None:
        return self.step_version or (1 if self.encoding else None)

    @property
    def pooling(self) -> Pooling:
        if self.encoding:
            return self.encoding.solution_pooling
        assert self.layout
        return self.layout.pooling

    @property
    def score_kind(self) -> ScoreKind:
        return self.encoding.new_readout().score_kind if self.encoding else "probabilities"

    def save(self, folder: Path) -> None:
        """Writes the card into a model's folder. It names a readout or a pooling only if that is not the paper's."""
        keys = self.model_dump(exclude_none=True)
        for key in ("readout", "pooling"):
            if self.encoding and keys["encoding"][key] == Encoding.model_fields[key].default:
                del keys["encoding"][key]
        write_json(folder / CARD_FILE, keys)


def load_card(model: str | Path, weights: str | None = None) -> Card:
    """Returns the card of a folder, a YAML file, a name in `reward_models/` or a hub name, with its `weights` set.

    The argument `weights` takes the place of the card's own.
    """
    path = Path(model).expanduser()
    file = path if path.is_dir() or path.is_file() else _shipped_card(str(model))
    if path.is_dir():
        card = _from_base(path) or _from_trl(path) or _from_folder(path)
        own_weights = str(path.resolve())
    elif file:
        card = config.validate(Card, config.read_yaml(file), file)
        if not (weights or card.weights):
            raise ConfigError(f"{file} names no `weights`: give --weights FOLDER, or set that key in a copy")
        beside_the_file = file.parent / Path(card.weights or "").expanduser()
        own_weights = str(beside_the_file.resolve() if beside_the_file.is_dir() else card.weights)
    else:
        card = _from_base(model) or _from_trl(model) or _from_folder(_download_card(str(model)))
        own_weights = str(model)
    if card.encoding and "reserved_tokens" not in card.encoding.model_fields_set:
        # The card is older than that key, so the model was trained with its special tokens spelled out.
        card = card.model_copy(update={"encoding": card.encoding.model_copy(update={"reserved_tokens": False})})
    return card.model_copy(update={"weights": weights or own_weights})


def without_folder(step_rule: StepRule) -> StepRule:
    """Returns a step rule as an export records it, in which a function's file has no folder."""
    is_in_a_file = step_rule.startswith("/") and is_function_rule(step_rule)
    return "/" + step_rule.rpartition("/")[2] if is_in_a_file else step_rule


def refuse_as_policy(model: str | Path) -> None:
    """Refuses a reward model as a policy. It loads as a language model, but has learnt to write only its labels."""
    path = Path(model).expanduser()
    if (path / CARD_FILE).is_file() or (not path.exists() and _shipped_card(str(model))):
        raise ConfigError(f"{model} is a reward model, not a policy: give the model that writes solutions")


def _from_folder(folder: Path) -> Card:
    path = folder / CARD_FILE
    if not path.is_file():
        raise ConfigError(
            f"{folder} is not a reward model's folder: there is no {CARD_FILE}. "
            f"For a copy of a released model, give its name and --weights FOLDER. {_how_to_load_train_prm()}"
        )
    try:
        keys = json.loads(path.read_bytes())
    except ValueError as error:
        raise ConfigError(f"{path} is not JSON: {error}") from None
    return config.validate(Card, keys, path)


def _download_card(name: str) -> Path:
    """Returns the folder of the hub's cache that holds the model's card."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(name, CARD_FILE)).parent
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        message = (
            f"{name}: no such folder or file, none of {', '.join(shipped_cards())}, and the hub gave no model of that "
            f"name with a {CARD_FILE} ({cause})"
        )
        if isinstance(error, RemoteEntryNotFoundError):  # The model is there, but has no card.
            raise ConfigError(f"{message}. {_how_to_load_train_prm()}") from None
        raise hub_error(name, error)(message) from None


def _how_to_load_train_prm() -> str:
    return (
        "A model from OpenRLHF's train_prm does not record its placeholder and reward tokens. If it has those of the "
        f"example script, give `{_TRAIN_PRM} --weights FOLDER`. Otherwise, or in a recipe or the launcher, give a "
        f"copy of {shipped_cards()[_TRAIN_PRM]} with its `weights` and tokens"
    )


def shipped_cards() -> dict[str, Path]:
    """Returns the YAML files in `reward_models/`, which describe other people's models, by name."""
    return {path.stem: path for path in sorted(config.shipped("reward_models").glob("*.yaml"))}


def _shipped_card(name: str) -> Path | None:
    """Returns the YAML file that has this name, or that describes the model of this name on the hub."""
    for stem, path in shipped_cards().items():
        if name.lower() in (stem, config.read_yaml(path).get("weights", stem).lower()):
            return path
    return None


def _from_base(model: str | Path) -> Card | None:
    """Returns the card of the reward model that an adapter adapts, unless the adapter records an input of its own."""
    adapter = find_adapter(model)
    if not adapter or saved_file(model, CARD_FILE) or _step_separator(model):
        return None
    if not (saved_file(adapter.base, CARD_FILE) or _shipped_card(adapter.base)):
        return None
    card = load_card(adapter.base)
    is_classifier = card.layout.head == "classifier" if card.layout else card.exported
    if adapter.is_classifier and not is_classifier:
        return None
    _warn_once(f"{model} has no {CARD_FILE}, so it is taken to read solutions as its base {adapter.base} does.")
    return card


def _from_trl(model: str | Path) -> Card | None:
    """Returns a card for a PRM from TRL's trainer, which is a token classifier with no card, or None for any other."""
    if saved_file(model, CARD_FILE) or not _is_classifier(model):
        return None
    keys = config.read_yaml(shipped_cards()["pure-prm-7b"])
    separator = _step_separator(model)
    if separator:
        keys["layout"]["tag"] = separator
    else:
        _warn_once(
            f"{model} does not record its step_separator, so it is read with a line break after each step. For "
            "another, copy reward_models/pure-prm-7b.yaml and set its `weights` and `tag`."
        )
    return config.validate(Card, keys, model)


def _is_classifier(model: str | Path) -> bool:
    adapter = find_adapter(model)
    if adapter and adapter.is_classifier:
        return True
    model_config = saved_file(adapter.base if adapter else model, "config.json")
    return model_config is not None and b"ForTokenClassification" in model_config.read_bytes()


def _step_separator(model: str | Path) -> str | None:
    """Returns the separator among the settings that TRL's trainer pickles. The pickle is only scanned, never run."""
    file = saved_file(model, "training_args.bin")
    if not file:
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
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
