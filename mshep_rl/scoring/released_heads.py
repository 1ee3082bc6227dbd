"""The heads of other people's PRMs and of exported ones, so that their weights load with no code from the hub."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from transformers import AutoModelForTokenClassification, Qwen2Model, Qwen2PreTrainedModel

from mshep_rl.errors import ConfigError
from mshep_rl.models import Model, ModelConfig
from mshep_rl.models.packing import inputs_to_read, reads_packed
from mshep_rl.scoring.forward import Batch, class_probabilities, label_logits


@dataclass(frozen=True)
class Head:
    model_class: type | None
    """The class that loads the weights. None is an ordinary language model."""
    logits: Callable[[Model, Batch], torch.Tensor] = lambda model, batch: model(batch)
    """Returns the logits of good and of bad at each step (S, 2)."""

    def scores(self, model: Model, batch: Batch) -> torch.Tensor:
        return class_probabilities(self.logits(model, batch))[:, 0]


class TwoWayQwen(Qwen2PreTrainedModel):
    """The layers of Qwen2.5-Math-PRM."""

    _keys_to_ignore_on_load_unexpected = (r"lm_head",)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        size = config.hidden_size
        self.model = Qwen2Model(config)
        self.score = torch.nn.Sequential(torch.nn.Linear(size, size), torch.nn.ReLU(), torch.nn.Linear(size, 2))
        self.post_init()

    def forward(self, batch: Batch) -> torch.Tensor:
        bad_and_good: torch.Tensor = self.score(_hidden_states_at_steps(self.model, batch))
        return bad_and_good.float().flip(-1)


class ValueQwen(Qwen2PreTrainedModel):
    """The layers of Skywork-o1-Open-PRM. The sigmoid of its one unit is the softmax of that unit beside 0."""

    _keys_to_ignore_on_load_unexpected = (r"lm_head",)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.model = Qwen2Model(config)
        self.v_head = torch.nn.ModuleDict({"summary": torch.nn.Linear(config.hidden_size, 1)})
        self.post_init()

    def forward(self, batch: Batch) -> torch.Tensor:
        values = self.v_head["summary"](_hidden_states_at_steps(self.model, batch))
        return torch.nn.functional.pad(values.float(), (0, 1))


def _hidden_states_at_steps(model: Model, batch: Batch) -> torch.Tensor:
    inputs, (rows, positions) = inputs_to_read(model, batch["input_ids"], batch["places"])
    hidden: torch.Tensor = model(**inputs).last_hidden_state
    return hidden[rows, positions]


def _classifier_logits(model: Model, batch: Batch) -> torch.Tensor:
    if model.config.num_labels != 2:
        raise ConfigError(f"{model.name_or_path} has {model.config.num_labels} classes, and a PRM from TRL has 2")
    input_ids = batch["input_ids"]
    inputs, (rows, positions) = inputs_to_read(model, input_ids, batch["places"])
    if not reads_packed(model):  # It may be an encoder, which would see the padding. Each row ends at its last score.
        ends = rows.new_zeros(len(input_ids)).scatter_reduce(0, rows, positions, "amax")
        mask = torch.arange(input_ids.shape[1], device=input_ids.device) <= ends[:, None]
        inputs = {"input_ids": input_ids, "attention_mask": mask.long()}
    bad_and_good: torch.Tensor = model(**inputs).logits
    return bad_and_good[rows, positions].float().flip(-1)


def classifier_layer(model: Model) -> torch.nn.Module:
    """Returns the last layer of a token classifier, which transformers gives one of two names."""
    layer: torch.nn.Module = model.score if hasattr(model, "score") else model.classifier
    return layer


def _exported_logits(model: Model, batch: Batch) -> torch.Tensor:
    """Runs the last layer in float32, as `label_logits` does, so that an export changes no score in bfloat16."""
    layer: Model = classifier_layer(model)
    hidden = _hidden_states_at_steps(model.base_model, batch).float()
    bias = None if layer.bias is None else layer.bias.float()
    return torch.nn.functional.linear(hidden, layer.weight.float(), bias).flip(-1)


EXPORTED = Head(AutoModelForTokenClassification, _exported_logits)
"""The head of a model from `mshep export`."""

HEADS = {
    "tokens": Head(None, label_logits),
    "two_way": Head(TwoWayQwen),
    "value": Head(ValueQwen),
    "classifier": Head(AutoModelForTokenClassification, _classifier_logits),
}
"""The heads, by a layout's `head`."""
