import pytest

from mshep_rl.pipeline.results import Verification
from mshep_rl.pipeline.stages.evaluation import warn_of_a_weak_orm


@pytest.mark.parametrize(("orm", "warns"), [(0.5, True), (0.51, False)])
def test_only_an_orm_that_has_not_beaten_voting_gets_a_warning(orm, warns, caplog):
    warn_of_a_weak_orm(Verification.model_construct(n=16, self_consistency=0.5, orm=orm))
    assert ("The ORM has not beaten majority voting" in caplog.text) == warns
