import pytest

from mshep_rl.data import Columns, Reading, read_problems, read_solutions
from mshep_rl.errors import DataError
from tests.helpers import mshep
from tests.unit.data.fakes import saved


@pytest.fixture
def table(tmp_path):
    return saved(tmp_path, [{"Exercise": "Add.", "Key": "007", "Work": "a\nb"}], "mine.csv")


def test_a_table_with_unknown_columns_is_refused_with_the_flag_that_names_them(table, tmp_path):
    assert "--column problem=NAME" in mshep(f"convert {table} {tmp_path}/out.jsonl").stderr


def test_flags_name_a_users_columns(table, tmp_path):
    flags = "--column problem=exercise --column answer=Key --column response=Work"
    assert mshep(f"convert {table} {tmp_path}/out.jsonl {flags}").exit_code == 0
    (solution,) = read_solutions(tmp_path / "out.jsonl")
    assert (solution.problem, solution.answer, solution.steps) == ("Add.", "007", ["a\n", "b"])


def test_a_named_column_that_a_row_lacks_is_refused(table):
    with pytest.raises(DataError, match="line 2: there is no column `Q`"):
        read_problems(table, reading=Reading(Columns(problem="Q")))
