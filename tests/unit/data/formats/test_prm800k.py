from mshep_rl.data import Reading, read_solutions
from tests.unit.data.fakes import PRM800K, saved


def test_the_meaning_of_prm800ks_rating_0_is_a_setting(tmp_path):
    (solution,) = read_solutions(saved(tmp_path, [PRM800K]), reading=Reading(neutral="bad"))
    assert solution.labels == [True, False, True, False]
