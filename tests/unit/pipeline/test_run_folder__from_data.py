from mshep_rl.data import write_jsonl
from mshep_rl.pipeline.fingerprints import settings_of
from mshep_rl.pipeline.recipe import load_recipe
from tests.helpers import stage_of


def test_a_stage_runs_again_when_its_glob_loses_a_file(tmp_path):
    for number in (1, 2):
        write_jsonl(tmp_path / f"train-{number}.jsonl", [{"problem": f"What is {number}?", "answer": number}])

    def data_settings():
        return settings_of(stage_of(load_recipe("lab", [f"task.train='{tmp_path}/*.jsonl'"]), "data"), tmp_path / "run")

    before = data_settings()
    (tmp_path / "train-2.jsonl").rename(tmp_path / "train-2.incomplete")
    assert data_settings() != before
