import pytest

from mshep_rl.data import write_records
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.results import Verification
from mshep_rl.pipeline.stage import Job, Output
from mshep_rl.pipeline.stages.evaluation import VerifyStage, warn_of_a_weak_orm
from mshep_rl.records import Problem
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from tests.helpers import stage_of
from tests.unit.evaluation.fakes import candidate


@pytest.mark.parametrize(("orm", "warns"), [(0.5, True), (0.51, False)])
def test_only_an_orm_that_has_not_beaten_voting_gets_a_warning(orm, warns, caplog):
    warn_of_a_weak_orm(Verification.model_construct(n=16, self_consistency=0.5, orm=orm))
    assert ("The ORM has not beaten majority voting" in caplog.text) == warns


def test_the_card_gives_the_pooling_of_rows_that_do_not_record_it(tmp_path, monkeypatch):
    """An earlier release wrote such rows. The right one has the better last step, and the worse lowest step."""
    Card(kind="prm", step_rule="line", encoding=Encoding(pooling="last")).save(tmp_path)
    rows = [candidate("5", [0.5, 0.5]), candidate("7", [0.1, 0.9])]
    write_records(tmp_path / "test.jsonl", [Problem(id="1", problem="p", answer="7")])
    (tmp_path / ".candidates").mkdir()
    stage = stage_of(load_recipe("lab", ["verify.n=2", "task.answer_form=hashes"]), "verify")
    stage = stage.model_copy(
        update={"scorers": {"prm": str(tmp_path)}, "problems": {"test": Output(path="test.jsonl")}}
    )
    monkeypatch.setattr(VerifyStage, "_scored_candidates", lambda *_: rows)
    assert stage.run(Job(tmp_path, tmp_path)).prm == 1
