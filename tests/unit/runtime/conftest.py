import os
import warnings
from types import SimpleNamespace

import pytest

from mshep_rl.data import write_jsonl
from tests.helpers import mshep


@pytest.fixture(scope="session")
def short_training(lab_model, tmp_path_factory):
    """The `folder` and the `log` of one update of an implicit PRM, under the umask 027 and with libraries' bars on."""
    from transformers.utils.logging import enable_progress_bar

    folder = tmp_path_factory.mktemp("short-training")
    rows = [{"problem": f"Start {n} ?", "answer": "1", "steps": ["1"], "correct": n % 2 == 0} for n in range(4)]
    write_jsonl(folder / "in.jsonl", rows)
    settings = 'steps=1 encoding.tag="\\n" encoding.separator="" --kind implicit'
    with pytest.MonkeyPatch.context() as monkeypatch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot enable progress bars")
        for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
            monkeypatch.delenv(name, raising=False)
        enable_progress_bar()
        umask = os.umask(0o027)
        try:
            result = mshep(f"train-rm {lab_model} {folder}/in.jsonl {settings} --task lab --out {folder}/rm")
        finally:
            os.umask(umask)
    assert result.exit_code == 0, result.stderr
    return SimpleNamespace(folder=folder / "rm", log=result.stderr)
