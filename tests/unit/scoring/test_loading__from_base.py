from mshep_rl.scoring.loading import load_scorer, score_kind
from tests.unit.scoring.server.fakes import LOW, save_implicit_prm, serving


def test_a_scorer_says_what_its_scores_are_from_a_folder_or_a_url(lab_model, untrained_reward_models, tmp_path):
    implicit_prm = save_implicit_prm(lab_model, tmp_path / "implicit")
    for source, kind in ((implicit_prm, "log_ratios"), (untrained_reward_models["prm"], "probabilities"), (LOW, None)):
        with serving(source) as url:
            assert [score_kind(source), score_kind(url), score_kind(load_scorer(url))] == [kind] * 3
    assert score_kind("lab:oracle") == score_kind(load_scorer("lab:oracle")) == "probabilities"
