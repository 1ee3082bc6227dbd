"""The ledger's sums and its report."""

from mshep_rl.labeling.ledger import Ledger


def test_a_methods_own_counts_add_up_beside_the_common_ones():
    ledger = Ledger.from_counts({"steps": 2, "mine": 1}) + Ledger.from_counts({"steps": 3, "mine": 4})
    assert (ledger.steps, ledger.own) == (5, {"mine": 5})


def test_the_report_leaves_out_an_own_count_of_zero_as_an_earlier_journal_lists_it():
    report = Ledger.from_counts({"completions": 0, "kept_rollouts": 0, "unused": 0, "mine": 1}).report()
    assert report.keys() & {"completions", "kept_rollouts", "unused", "mine"} == {"completions", "mine"}
