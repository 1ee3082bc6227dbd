import os
import stat

import pytest

from mshep_rl.data import write_jsonl
from tests.helpers import mshep


@pytest.mark.filterwarnings("ignore:Cannot enable progress bars")
def test_a_training_saves_weights_by_the_umask_and_draws_no_bar_in_its_log(lab_model, tmp_path, monkeypatch):
    from transformers.utils.logging import enable_progress_bar

    for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
        monkeypatch.delenv(name, raising=False)
    enable_progress_bar()
    rows = [{"problem": f"Start {n} ?", "answer": "1", "steps": ["1"], "correct": n % 2 == 0} for n in range(4)]
    write_jsonl(tmp_path / "in.jsonl", rows)
    settings = 'steps=1 encoding.tag="\\n" encoding.separator="" --kind implicit'
    before = os.umask(0o027)
    try:
        result = mshep(f"train-rm {lab_model} {tmp_path}/in.jsonl {settings} --task lab --out {tmp_path}/rm")
    finally:
        os.umask(before)
    assert result.exit_code == 0, result.stderr
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "rm").rglob("*.safetensors")] == [0o640] * 2
    assert "%|" not in result.stderr
