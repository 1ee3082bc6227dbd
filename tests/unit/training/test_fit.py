"""However a micro-batch is packed or cut into passes, an update has the gradient of the padded batch."""

from types import SimpleNamespace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from mshep_rl.models import packing
from mshep_rl.tasks import load_task
from mshep_rl.training import PrmTraining
from mshep_rl.training.fit import _passes
from mshep_rl.training.reward_model import train_reward_model
from tests.unit.scoring.fakes import LAB, embedded_ids, save_tiny_prm, uneven_solutions


def one_update(base, out, readout, **settings):
    """Returns the update's gradient, its loss, and the share of padding in its passes."""
    gradients = []

    def record(optimizer, *_):
        weights = [own for group in optimizer.param_groups for own in group["params"]]
        gradients.append(torch.cat([own.grad.flatten() for own in weights]))

    encoding = LAB.model_copy(update={"readout": readout})
    chosen = PrmTraining(encoding=encoding, steps=1, batch_size=16, micro_batch_size=8, **settings)
    with embedded_ids() as passes, register_optimizer_step_pre_hook(record):
        report = train_reward_model(base, uneven_solutions(problems=8), load_task("lab"), chosen, 0, out)
    return gradients[0], report["loss"], (torch.cat(passes) == 0).float().mean()


@pytest.mark.parametrize("architecture", ["llama", "olmo2"])
@pytest.mark.parametrize(
    ("readout", "settings"),
    [("labels", {}), ("implicit", {}), ("likelihood", {"lora_rank": 2, "gradient_checkpointing": True})],
)
def test_an_update_pads_a_tenth_at_most_and_has_the_padded_gradient(
    tmp_path, monkeypatch, architecture, readout, settings
):
    base = save_tiny_prm(tmp_path / "base", architecture)
    gradient, loss, padding = one_update(base, tmp_path / "ours", readout, **settings)
    monkeypatch.setattr(packing, "ARCHITECTURES", ())
    monkeypatch.setattr(packing, "by_length", lambda lengths: [range(len(lengths))])
    padded_gradient, padded_loss, plain_padding = one_update(base, tmp_path / "padded", readout, **settings)
    assert padding <= 0.1 and plain_padding > 0.3
    assert loss == pytest.approx(padded_loss, abs=2e-4)
    assert (gradient - padded_gradient).norm() < 1e-4 * padded_gradient.norm()


def test_a_rank_makes_as_many_passes_as_the_one_that_needs_most():
    two_ranks = SimpleNamespace(device="cpu", gather=lambda own: torch.cat([own, torch.tensor([4])]))
    lengths = [0, 100, 50, 99, 98, 49]
    assert _passes([1, 2, 3, 4, 5], lengths, two_ranks) == [[1], [2, 5], [4], [3]]
