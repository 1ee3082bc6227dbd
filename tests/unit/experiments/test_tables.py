import pytest

from mshep_rl.experiments import tables
from mshep_rl.experiments.comparison import compare
from mshep_rl.experiments.tables import arms_table, costs_table
from tests.unit.experiments.fakes import ppo_against_orm_ppo, verified_run


def test_the_arms_table_shows_a_failed_seed_and_the_paired_difference():
    assert arms_table(ppo_against_orm_ppo()).rows[0][3:] == ("30.0, failed, 92.0", "+11.0 ±12.7")


def test_the_costs_table_says_what_was_not_reached_or_counted():
    assert costs_table(ppo_against_orm_ppo()).rows[0] == ("step", "not reached", "–", "90.0", "50.0")


@pytest.fixture
def much_against_little():
    outcomes = {("much", 0): verified_run(0.9, 900), ("much", 1): verified_run(0.7, 700), ("much", 2): "it failed"}
    outcomes |= {("little", seed): verified_run(prm, 10) for seed, prm in enumerate((0.8, 0.6, 0.7))}
    return compare(["much", "little"], [0, 1, 2], outcomes, None, 0.8)


def test_the_margins_are_paired_by_seed_and_leave_out_a_seed_that_failed(much_against_little):
    rows = {name: cells for name, *cells in tables.margins_table(much_against_little).rows}
    assert rows["little"] == ["70.0 ±24.8", "+20.0 ±24.8", "+10.0 ±24.8", "-10.0 ±0.0"]
    assert (rows["little on longer"][-1], rows["much"][-1]) == ("-5.0 ±0.0", "")


def test_the_labels_table_is_of_the_seeds_that_all_arms_finished(much_against_little):
    assert [row[:2] for row in tables.labels_table(much_against_little).rows] == [("much", "800"), ("little", "10")]


def test_arms_with_equal_labels_in_those_seeds_have_no_labels_table():
    outcomes = {("a", 0): verified_run(0.9, 9), ("a", 1): verified_run(0.1, 1), ("b", 0): verified_run(0.4, 9)}
    assert not tables.labels_table(compare(["a", "b"], [0, 1], outcomes, None, 0.8)).rows


def test_another_models_candidates_are_not_credited_to_the_sft_model():
    run = verified_run(0.9, 9, with_a_further_test=False, verify_model="small", problems={"validation": 1, "test": 1})
    assert [row[0].partition(",")[0] for row in tables.run_table(run).rows] == ["SFT", *["small"] * 4]
