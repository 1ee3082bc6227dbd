import shutil

from mshep_rl.scoring.loading import load_scorer
from tests.unit.scoring.server.fakes import save_implicit_prm


def test_a_reward_model_is_known_by_its_weights_and_not_by_its_folder(lab_model, tmp_path):
    from mshep_rl.lab.model import new_model

    implicit_prm = save_implicit_prm(lab_model, tmp_path / "implicit")
    copy = shutil.copytree(implicit_prm, tmp_path / "copy")
    contents = [load_scorer(implicit_prm).content(), load_scorer(copy).content()]
    for part in (copy / "reference", copy):
        new_model(seed=1)[0].save_pretrained(part)
        contents.append(load_scorer(copy).content())
    assert contents[0] == contents[1] and len(set(contents)) == 3
