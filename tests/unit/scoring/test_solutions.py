import pytest

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.data.files import model_digest
from mshep_rl.runtime.processes import free_port
from mshep_rl.scoring import solutions
from tests.helpers import mshep
from tests.unit.scoring.server import fakes
from tests.unit.scoring.server.fakes import HIGH, LOW, serving


@pytest.mark.parametrize(("second", "scores"), [(HIGH, [0.9] * 3), (LOW, [0.1] * 3)])
def test_a_file_resumes_only_with_the_scorer_that_began_it(second, scores, tmp_path, monkeypatch):
    monkeypatch.setattr(solutions, "ROWS_AT_ONCE", 1)
    write_jsonl(tmp_path / "in.jsonl", [{"problem": problem, "steps": ["a"]} for problem in "abc"])
    files, port = f"{tmp_path}/in.jsonl --out {tmp_path}/out.jsonl", free_port()
    monkeypatch.setattr(fakes, "FAILING", {"c"})
    with serving(LOW, port) as url:
        assert mshep(f"score {url} {files}").exit_code == 1
    monkeypatch.setattr(fakes, "FAILING", {"a"})  # So the same scorer must resume.
    with serving(second, port) as url:
        assert mshep(f"score {url} {files}").exit_code == 0
    assert [row.step_scores[0] for row in mshep_rl.read_solutions(tmp_path / "out.jsonl")] == scores


def test_a_model_with_no_further_weights_keeps_the_identity_that_saved_work_has(untrained_reward_models):
    folder = untrained_reward_models["prm"]
    assert solutions._scorer_identity(str(folder), mshep_rl.load_scorer(folder))["weights"] == model_digest(folder)
