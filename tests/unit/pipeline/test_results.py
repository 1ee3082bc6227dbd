import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.results import RESULTS_FILE, read_run


@pytest.mark.parametrize("content", [b"{", b"{}", b"[]", b'"\xff"'])
def test_a_damaged_results_file_is_named(content, tmp_path):
    (tmp_path / RESULTS_FILE).write_bytes(content)
    with pytest.raises(ConfigError, match=r"results\.json is damaged"):
        read_run(tmp_path)
