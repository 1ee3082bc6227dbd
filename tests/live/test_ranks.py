"""Each rollout's gradient reaches the actor and the critic once, on two real DeepSpeed ranks."""

import pytest
import torch

from tests.live.rank_cases import BATCHINGS, MODELS, WITHOUT_THE_FIX, OnAnyRanks, members, run_ranks


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return run_ranks(2, tmp_path_factory.mktemp("ranks"))


class TestTwoRanks(OnAnyRanks):
    pass


@pytest.mark.parametrize("model", MODELS)
def test_deepspeed_loses_gradients_unless_it_is_told_where_an_update_ends(found, model):
    (update,) = found[f"{model} without the fix"]["updates"]
    assert len(members(update)) < BATCHINGS[WITHOUT_THE_FIX].rollouts


def test_after_a_resume_adams_state_holds_no_offload_buffers(in_process):
    """On a GPU, torch would have loaded the saved buffers onto the device, where they would stay."""
    from deepspeed.runtime.zero.offload_states import offload_adam_states

    from mshep_rl.ppo.openrlhf.ranks import drop_offload_buffers

    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)
    saved, resumed = (torch.optim.Adam([weight]) for _ in range(2))
    saved.step()
    offload_adam_states(saved, "cpu")
    resumed.load_state_dict(saved.state_dict())
    assert len(resumed.state[weight]) == 5
    drop_offload_buffers(resumed)
    assert resumed.state[weight].keys() == {"step", "exp_avg", "exp_avg_sq"}
