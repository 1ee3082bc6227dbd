"""Exports a reward model that we trained as a token classifier with two labels, as TRL's `PRMTrainer` saves one.

A score is the softmax over two rows of the language model's output layer. Those rows become the classifier's head.
"""

import copy
from pathlib import Path

import torch
from transformers import MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING, AutoModelForTokenClassification

from mshep_rl.errors import ConfigError
from mshep_rl.exporting.folder import new_folder
from mshep_rl.exporting.model_card import EXAMPLE, model_card
from mshep_rl.models import Model, config_once_trained, load_config
from mshep_rl.scoring.card import Card, load_card, without_folder
from mshep_rl.scoring.encoding import Encoder
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.released_heads import classifier_layer

_TOLERANCE = 1e-4


def export_reward_model(model: str | Path, out: Path) -> dict[str, object]:
    """Writes the classifier, its tokenizer and its cards into the new folder `out`, and returns what it wrote.

    The folder is kept only if, loaded again, it gives an example the scores that `model` gives.
    """
    card = load_card(model)
    obstacle = _why_not_exportable(card)
    if obstacle:
        raise ConfigError(f"{model} cannot be exported: {obstacle}")
    with new_folder(out) as folder:
        expected, dtype = _write(card, folder)
        (found,) = _on_the_cpu(load_card(folder)).score([EXAMPLE])
        difference = max(abs(before - after) for before, after in zip(expected, found, strict=True))
        if difference > _TOLERANCE:
            raise ConfigError(
                f"{model} cannot be exported: its architecture's token classifier moves a score by {difference:.2g}"
            )
    return {"exported": card.kind, "out": str(out), "dtype": dtype, "score_difference": difference}


def _why_not_exportable(card: Card) -> str | None:
    if card.exported or (card.layout and card.layout.head == "classifier"):
        return "it is a token classifier already"
    if not card.encoding:
        return "it has its authors' input layout, and only that of `mshep train-rm` can be written into a snippet"
    readout_obstacle = card.encoding.new_readout().why_not_exportable()
    if readout_obstacle:
        return readout_obstacle
    model_config = config_once_trained(load_config(card.full_model()))
    if type(model_config) not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        return f"transformers has no token classifier for its architecture, {model_config.model_type}"
    if getattr(model_config.get_text_config(), "final_logit_softcapping", None):
        return f"{model_config.model_type} caps its logits with a tanh, which its token classifier does not do"
    if getattr(model_config, "quantization_config", None):
        return "its weights are quantised"
    return None


def _write(card: Card, folder: Path) -> tuple[list[float], str]:
    """Fills the folder. Returns the original's scores for the example, and the precision of the saved weights."""
    assert card.encoding
    original = _on_the_cpu(card)
    (scores,) = original.score([EXAMPLE])
    good, bad = Encoder(card.encoding, original.tokenizer).label_ids
    classifier = _as_classifier(original.model, [bad, good])
    dtype = load_config(card.full_model()).dtype or torch.float32
    if not all(weights.to(dtype).float().equal(weights) for weights in classifier.parameters()):
        dtype = torch.float32  # A merged adapter, for one, would be rounded.
    classifier.to(dtype).save_pretrained(folder)
    original.tokenizer.save_pretrained(folder)

    changes = {"exported": True, "weights": None, "step_version": card.trained_step_version}
    exported = card.model_copy(update=changes | {"step_rule": without_folder(card.step_rule)})
    exported.save(folder)
    readme = model_card(exported, str(card.weights), original.context_length, scores)
    (folder / "README.md").write_text(readme, "utf-8")
    return scores, str(dtype).removeprefix("torch.")


def _on_the_cpu(card: Card) -> RewardModel:
    return RewardModel(card, device="cpu", cpu_dtype="float32")


def _as_classifier(language_model: Model, label_ids: list[int]) -> Model:
    """Returns a classifier that shares the model's layers, and whose classes have the logits of these tokens."""
    model_config = copy.deepcopy(language_model.config)
    model_config.num_labels = len(label_ids)
    with torch.device("meta"):
        classifier = AutoModelForTokenClassification.from_config(model_config)
    setattr(classifier, classifier.base_model_prefix, language_model.base_model)

    output_layer, head = language_model.get_output_embeddings(), classifier_layer(classifier)
    head.weight = torch.nn.Parameter(output_layer.weight[label_ids])
    if head.bias is not None:
        bias = torch.zeros(len(label_ids)) if output_layer.bias is None else output_layer.bias[label_ids]
        head.bias = torch.nn.Parameter(bias)
    return classifier
