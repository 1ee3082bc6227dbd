"""The implicit PRM."""

import json
import shutil

import pytest
import torch
from pydantic import ValidationError

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.lab.model import new_model
from mshep_rl.scoring.loading import load_scorer, score_kind
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.readouts import implicit
from mshep_rl.training import PrmTraining
from tests.helpers import mshep
from tests.unit.scoring.server.fakes import save_implicit_prm, serving


@pytest.mark.parametrize(("right", "loss"), [(1, 0.3133), (0, 1.3133)])
def test_the_loss_is_the_cross_entropy_of_the_summed_scores(right, loss):
    scores, rows = 0.05 * torch.tensor([12.0, 8.0]), torch.tensor([0, 0])
    assert implicit.outcome_loss(scores, rows, torch.tensor([right] * 2)).item() == pytest.approx(loss, abs=1e-4)


def test_it_learns_from_outcomes_which_step_is_to_blame(lab_model, tmp_path):
    """A solution is wrong if any of its steps ends in 8. Its last step never tells."""
    rows = [
        {"problem": f"Start {k}", "steps": [f"#1 {a}", f"#2 {b}", "The answer is: 1"], "correct": 8 not in (a, b)}
        for k in range(20)
        for a, b in ((7, 7), (7, 7), (7, 8), (8, 7))
    ]
    write_jsonl(tmp_path / "in.jsonl", rows)
    settings = 'lr=3e-3 steps=40 validation_share=0.2 encoding={"tag":"\\n","separator":""} --kind implicit --json'
    report = json.loads(mshep(f"train-rm {lab_model} {tmp_path}/in.jsonl {settings} --out {tmp_path}/prm").stdout)
    assert report["loss"][-1] < 0.6 and report["validation"]["auc"] == 1
    items = [("Start 50", row["steps"]) for row in rows[1:4]]
    right, second_is_bad, first_is_bad = mshep_rl.load_scorer(tmp_path / "prm").score(items)
    assert second_is_bad[0] == pytest.approx(right[0], abs=1e-5) and second_is_bad[1] < right[1] - 0.1
    assert first_is_bad[0] < right[0] - 0.1 and sum(first_is_bad) < 0 < sum(right)


def test_it_cannot_take_soft_labels():
    with pytest.raises(ValidationError, match="cannot take labels=soft: use hard"):
        PrmTraining(encoding={"readout": "implicit"}, labels="soft")


@pytest.mark.parametrize(("encoding", "counted"), [({}, None), ({"readout": "implicit"}, 0.05), ({"beta": 0.1}, 0.1)])
def test_its_factor_counts_in_an_identity_only_if_it_is_used_or_changed(encoding, counted):
    assert PrmTraining(encoding=encoding).identity["encoding"].get("beta") == counted


def test_its_digest_covers_both_of_its_models(lab_model, tmp_path):
    original = save_implicit_prm(lab_model, tmp_path / "implicit")
    copy = shutil.copytree(original, tmp_path / "copy")
    contents = [load_scorer(original).content(), load_scorer(copy).content()]
    for part in (copy / "reference", copy):
        new_model(seed=1)[0].save_pretrained(part)
        contents.append(load_scorer(copy).content())
    assert contents[0] == contents[1] and len(set(contents)) == 3


@pytest.mark.parametrize("reference_changes", [False, True])
def test_mshep_score_resumes_only_with_the_same_reference(lab_model, tmp_path, monkeypatch, reference_changes):
    def second_is_interrupted(model, rows, **options):
        asked.append(rows[0].problem)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return score_solutions(model, rows, **options)

    asked, score_solutions = [], RewardModel.score_solutions
    monkeypatch.setattr(RewardModel, "score_solutions", second_is_interrupted)
    monkeypatch.setattr("mshep_rl.scoring.solutions.ROWS_AT_ONCE", 1)
    folder = save_implicit_prm(lab_model, tmp_path / "implicit")
    write_jsonl(tmp_path / "in.jsonl", [{"problem": f"Start {k}", "steps": ["#1 3"]} for k in (1, 2)])
    line = f"score {folder} {tmp_path}/in.jsonl --out {tmp_path}/out.jsonl"
    assert mshep(line).exit_code == 130
    if reference_changes:
        new_model(seed=1)[0].save_pretrained(folder / "reference")
    assert mshep(line).exit_code == 0
    assert asked[2:] == (["Start 1", "Start 2"] if reference_changes else ["Start 2"])


def test_its_scores_are_log_ratios_from_a_folder_or_a_url(lab_model, tmp_path):
    folder = save_implicit_prm(lab_model, tmp_path / "implicit")
    with serving(folder) as url:
        assert [score_kind(folder), score_kind(url), score_kind(load_scorer(url))] == ["log_ratios"] * 3
