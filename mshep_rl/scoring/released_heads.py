"""The heads of other people's PRMs, so that their weights load with no code from the hub."""

from typing import Any

import torch
from transformers import AutoModelForTokenClassification, Qwen2Model, Qwen2PreTrainedModel

from mshep_rl.errors import ConfigError


class TwoWayQwen(Qwen2PreTrainedModel):
    """The layers of Qwen2.5-Math-PRM."""

    _keys_to_ignore_on_load_unexpected = (r"lm_head",)

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model, size = Qwen2Model(config), config.hidden_size
        self.score = torch.nn.Sequential(torch.nn.Linear(size, size), torch.nn.ReLU(), torch.nn.Linear(size, 2))
        self.post_init()

    def forward(self, input_ids: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        hidden = self.model(input_ids=input_ids, use_cache=False).last_hidden_state
        logits: torch.Tensor = self.score(hidden[places[0], places[1]])
        return logits.float().flip(-1)


class ValueQwen(Qwen2PreTrainedModel):
    """The layers of Skywork-o1-Open-PRM. The sigmoid of its one unit is the softmax of that unit beside 0."""

    _keys_to_ignore_on_load_unexpected = (r"lm_head",)

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = Qwen2Model(config)
        self.v_head = torch.nn.ModuleDict({"summary": torch.nn.Linear(config.hidden_size, 1)})
        self.post_init()

    def forward(self, input_ids: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        hidden = self.model(input_ids=input_ids, use_cache=False).last_hidden_state
        return torch.nn.functional.pad(self.v_head["summary"](hidden[places[0], places[1]]).float(), (0, 1))


MODELS = {"two_way": TwoWayQwen, "value": ValueQwen, "classifier": AutoModelForTokenClassification}
"""By a layout's `head`."""


def head_logits(head: str, model: Any, input_ids: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Returns (S, 2), with good first."""
    if head != "classifier":
        logits: torch.Tensor = model(input_ids, places)
        return logits
    if model.config.num_labels != 2:
        raise ConfigError(f"{model.name_or_path} has {model.config.num_labels} classes, and a PRM from TRL has 2")
    # A classifier may be an encoder, which would see the padding. Each row ends at its last score.
    ends = places.new_zeros(len(input_ids)).scatter_reduce(0, places[0], places[1], "amax")
    mask = torch.arange(input_ids.shape[1], device=input_ids.device) <= ends[:, None]
    logits = model(input_ids=input_ids, attention_mask=mask.long()).logits
    return logits[places[0], places[1]].float().flip(-1)
