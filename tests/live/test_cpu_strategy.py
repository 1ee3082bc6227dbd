"""The CPU adapter's forward pass, beside OpenRLHF's own. This fails if upstream changes what it returns."""

import copy

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from tests.helpers import wide_model

ROLLOUTS = [([5, 6, 7], [8, 9, 2]), ([5, 6, 7], [8, 3]), ([5, 4], [3, 3, 3, 3, 2]), ([5, 6, 7], [8, 9, 2])]


def batch(side):
    def padded(rows):
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_side=side)

    actions = padded([[False] * (len(prompt) - 1) + [True] * len(response) for prompt, response in ROLLOUTS])
    rows = [prompt + response for prompt, response in ROLLOUTS]
    return padded(rows), actions, padded([[1] * len(row) for row in rows])


@pytest.mark.parametrize(
    ("side", "entropy", "tokens"), [("right", False, 10), ("left", False, 28), ("right", True, 28)]
)
def test_log_probs_and_gradients_equal_openrlhfs(in_process, side, entropy, tokens):
    from mshep_rl.ppo.openrlhf.stand_ins import cpu

    ours = cpu.Actor(wide_model(), temperature=0.7)
    ours.packing_samples = False
    original, seen = copy.deepcopy(ours), []
    ours.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0].numel()))
    options = {"return_output": True, "return_entropy": entropy, "ring_attn_group": None}
    found, output = cpu.packed_forward(ours, *batch(side), **options)
    expected, _ = cpu.openrlhf_forward(original, *batch(side), **options)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert seen == [tokens] and hasattr(output, "entropy") == entropy
    weights = torch.randn_like(expected)
    for log_probs in (found, expected):
        (log_probs * weights).mean().backward()
    for own, plain in zip(ours.parameters(), original.parameters(), strict=True):
        torch.testing.assert_close(own.grad, plain.grad, atol=1e-4, rtol=1e-3)
