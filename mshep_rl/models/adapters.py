"""A LoRA adapter as peft saves it: finding one, checking its files, and loading it onto its base model for scoring."""

import json
from dataclasses import dataclass
from pathlib import Path

from mshep_rl.errors import ConfigError
from mshep_rl.models.files import WEIGHT_FILES, Shapes, shapes_in
from mshep_rl.models.loading import (
    CpuDtype,
    Model,
    Tokenizer,
    check_weights,
    load_config,
    load_model,
    load_tokenizer,
    saved_file,
)

CONFIG_FILE = "adapter_config.json"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")


@dataclass(frozen=True)
class Adapter:
    """An adapter's files, and the model that they name as their base."""

    name: str
    base: str
    is_classifier: bool
    config_file: Path
    weights_file: Path

    def check(self) -> None:
        """Refuses an adapter that lacks its base or its head, or whose weights are not whole. It loads no weights."""
        try:
            base_config = load_config(self.base)
        except ConfigError as error:
            raise type(error)(
                f"the base model of the adapter {self.name} did not load: {error}. "
                f"If it has moved, set base_model_name_or_path in {CONFIG_FILE}"
            ) from error
        check_weights(self.base)
        has_head = not self._saved_shapes().keys().isdisjoint({"score.weight", "classifier.weight"})
        base_has_head = "ForTokenClassification" in str(base_config.architectures)
        if self.is_classifier and not (has_head or base_has_head):
            raise ConfigError(f"{self.weights_file} lacks the classifier's trained head, which would be left random")

    def tokenizer(self) -> Tokenizer:
        """Returns the tokenizer that was saved with it, or else its base's."""
        has_own = any(saved_file(self.name, file) for file in _TOKENIZER_FILES)
        return load_tokenizer(self.name if has_own else self.base)

    def load(self, *, kind: type | None, device: str | None, cpu_dtype: CpuDtype | None) -> tuple[Model, Tokenizer]:
        """Returns the adapted model and its tokenizer. The arguments are those of `load_model`."""
        from transformers.utils import logging

        self.check()
        saved = self._saved_shapes()
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # transformers would call the head random, though the adapter then supplies it.
        try:
            model, base_tokenizer = load_model(self.base, kind=kind, device=device, cpu_dtype=cpu_dtype, supplied=saved)
        finally:
            logging.set_verbosity(verbosity)
        self._resize_embeddings(model, saved)
        tokenizer = self.tokenizer()
        if len(tokenizer) > max(len(base_tokenizer), model.get_input_embeddings().num_embeddings):
            raise ConfigError(f"the adapter {self.name} adds tokens to its base's, but has no embeddings for them")
        return self._applied_to(model).eval(), tokenizer

    def _saved_shapes(self) -> Shapes:
        """Returns the shape of each saved tensor, by the name that it has in the base model."""
        return {
            name.removeprefix("base_model.model.").replace(".base_layer.", "."): shape
            for name, shape in shapes_in(self.weights_file).items()
        }

    def _resize_embeddings(self, model: Model, saved: Shapes) -> None:
        """Makes room for the tokens that training added, if the adapter has all the embeddings that they need."""
        embeddings = model.get_input_embeddings()
        layers = (embeddings, model.get_output_embeddings())
        names = [name for name, weight in model.named_parameters() if any(weight is x.weight for x in layers if x)]
        if all(name in saved for name in names) and saved[names[0]][0] != embeddings.num_embeddings:
            model.resize_token_embeddings(saved[names[0]][0], mean_resizing=False)

    def _applied_to(self, model: Model) -> Model:
        import peft
        import torch

        output_layer = model.get_output_embeddings()
        settings = peft.LoraConfig.from_pretrained(str(self.config_file.parent))
        settings.task_type = None  # The model is not called through peft's wrapper for its task.
        misfit = f"the adapter {self.name} does not fit {self.base} as a {type(model).__name__}"
        try:
            adapted = peft.PeftModel(model, settings)
            weights = peft.load_peft_weights(str(self.weights_file.parent), device="cpu")
            result = peft.set_peft_model_state_dict(adapted, weights)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(f"{misfit}: {' '.join(str(error).split())[:300]}") from error
        missing = [name for name in result.missing_keys if ".default" in name]
        if missing:
            raise ConfigError(f"{misfit}: it has no weights for {missing[0]}")
        if result.unexpected_keys:
            raise ConfigError(f"{misfit}: there is no place for its {result.unexpected_keys[0]}")

        if output_layer:  # If it stayed tied to the embeddings, merging into either would change both.
            output_layer.weight = torch.nn.Parameter(output_layer.weight.to(torch.float32, copy=True))
            model.config.tie_word_embeddings = False
        if model.dtype == torch.float32:
            return adapted.merge_and_unload()
        # In bfloat16, merging would round small updates away. Only the output layer needs it, as it is read directly.
        if isinstance(model.get_output_embeddings(), peft.tuners.lora.LoraLayer):
            model.get_output_embeddings().merge()
        return model


def find_adapter(name: str | Path) -> Adapter | None:
    """Returns the adapter in a folder or on the hub, or None if that has no adapter or has a whole model."""
    config_file = saved_file(name, CONFIG_FILE)
    if not config_file or any(saved_file(name, file + end) for file in WEIGHT_FILES for end in ("", ".index.json")):
        return None
    try:
        settings = dict(json.loads(config_file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{config_file} is not a JSON object: {error}") from None
    if settings.get("peft_type") != "LORA" or settings.get("alora_invocation_tokens"):
        raise ConfigError(f"{name} is not a LoRA adapter that acts on every token: merge it into its base with peft")
    base = settings.get("base_model_name_or_path")
    if not base:
        raise ConfigError(f"{config_file} names no base model: set its base_model_name_or_path")
    if settings.get("revision") not in (None, "main") and not Path(base).is_dir():
        raise ConfigError(f"{config_file} needs a revision of {base}: download that, and name its folder there")
    weights_file = saved_file(name, "adapter_model.safetensors") or saved_file(name, "adapter_model.bin")
    if not weights_file:
        raise ConfigError(f"the adapter {name} has no adapter_model.safetensors and no adapter_model.bin")
    saved_as = (settings.get("auto_mapping") or {}).get("base_model_class", "")  # peft notes it if there is no task.
    is_classifier = settings.get("task_type") == "TOKEN_CLS" or saved_as.endswith("ForTokenClassification")
    return Adapter(str(name), base, is_classifier, config_file, weights_file)
