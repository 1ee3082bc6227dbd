from mshep_rl.experiments.comparison import compare
from mshep_rl.experiments.findings import ablation_finding, run_finding, run_summary
from tests.unit.experiments.fakes import trained_run, verified_run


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
