import pytest

from mshep_rl.experiments import summary
from mshep_rl.experiments.comparison import compare
from mshep_rl.experiments.summary import ablation_finding, arms_table, costs_table, run_finding, run_summary
from tests.unit.experiments.fakes import ppo_against_orm_ppo, trained_run, verified_run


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
    rows = {name: cells for name, *cells in summary.margins_table(much_against_little).rows}
    assert rows["little"] == ["70.0 ±24.8", "+20.0 ±24.8", "+10.0 ±24.8", "-10.0 ±0.0"]
    assert (rows["little on longer"][-1], rows["much"][-1]) == ("-5.0 ±0.0", "")


def test_the_labels_table_is_of_the_seeds_that_all_arms_finished(much_against_little):
    assert [row[:2] for row in summary.labels_table(much_against_little).rows] == [("much", "800"), ("little", "10")]


def test_arms_with_equal_labels_in_those_seeds_have_no_labels_table():
    outcomes = {("a", 0): verified_run(0.9, 9), ("a", 1): verified_run(0.1, 1), ("b", 0): verified_run(0.4, 9)}
    assert not summary.labels_table(compare(["a", "b"], [0, 1], outcomes, None, 0.8)).rows


def test_another_models_candidates_are_not_credited_to_the_sft_model():
    run = verified_run(0.9, 9, with_a_further_test=False, verify_model="small", problems={"validation": 1, "test": 1})
    assert [row[0].partition(",")[0] for row in summary.run_table(run).rows] == ["SFT", *["small"] * 4]


def finding_of_arms_with_one_policy(**options):
    outcomes = {
        ("a", 0): verified_run(0.9, 9, **options),
        ("a", 1): verified_run(0.1, 1, **options),
        ("b", 0): verified_run(0.4, 9, **options),
        ("b", 1): "it failed",
    }
    return ablation_finding(compare(["a", "b"], [0, 1], outcomes, None, 0.8))


def test_arms_with_one_policy_are_summed_up_by_their_verifiers_even_if_a_seed_failed():
    finding = finding_of_arms_with_one_policy()
    assert "from the ORM's by" in finding and "-20.0 points for b," in finding


def test_with_no_orm_a_prm_is_set_against_the_baselines():
    finding = finding_of_arms_with_one_policy(orm=None, with_a_further_test=False)
    assert finding == "The PRM's best of N differs from that of a by -50.0 points for b."


def test_a_gain_whose_interval_holds_0_is_called_noise():
    run = trained_run("step_ppo", 0.2, gain={"mean": 0.1, "interval": [-0.05, 0.25]})
    assert run_finding(run).endswith("to 20.0%, a change of +10.0 ±15.0 points, which is within the noise.")
    assert list(run_summary(run)) == ["Gain over SFT on test: +10.0 points (paired 95% interval: -5.0 to +25.0)."]
