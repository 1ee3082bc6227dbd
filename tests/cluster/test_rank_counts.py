"""The tests of tests/live/test_ranks.py, on other numbers of ranks. `make test-cluster` runs these."""

import pytest

from tests.live.test_ranks import (  # noqa: F401
    run_ranks,
    test_each_rollout_is_trained_on_once_with_its_weight,
    test_filler_passes_do_not_count_in_the_logged_reward,
    test_the_logged_loss_is_the_updates_whatever_its_passes,
    test_the_reference_model_runs_though_its_ranks_cannot_share_a_training_batch,
)


@pytest.fixture(scope="module", params=[1, 3])
def found(request, tmp_path_factory):
    return run_ranks(request.param, tmp_path_factory.mktemp("ranks"))
