import pytest

from mshep_rl.data.journal import appending
from mshep_rl.records import Problem


def test_a_burst_of_rows_is_kept_whole_if_the_run_ends_just_after_it(tmp_path):
    with pytest.raises(KeyboardInterrupt), appending(tmp_path / "out.jsonl", {}) as output:
        for k in range(3):
            output.add([Problem(id=str(k), problem="p", answer="7")], {})
        raise KeyboardInterrupt
    with appending(tmp_path / "out.jsonl", {}) as output:
        assert output.done == 3
