"""Each rollout's gradient arrives once, on one rank and on three. `make test-cluster` runs these."""

import pytest

from tests.live.rank_cases import OnAnyRanks, run_ranks


@pytest.fixture(scope="module", params=[1, 3])
def found(request, tmp_path_factory):
    return run_ranks(request.param, tmp_path_factory.mktemp("ranks"))


class TestOtherRankCounts(OnAnyRanks):
    pass
