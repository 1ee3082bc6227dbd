"""Puts the results of a run or an ablation into sentences, for the terminal and for the report."""

import json
from collections.abc import Iterator
from statistics import fmean

from mshep_rl.experiments.comparison import AblationResults
from mshep_rl.experiments.tables import POLICY_TITLES, prm_margins, with_interval
from mshep_rl.pipeline.results import Round, Run


def run_finding(run: Run) -> str:
    """Returns the main result of a run, in one sentence."""
    if run.policy not in run.greedy:
        return "The run has not reached its evaluation yet."
    accuracy = run.greedy[run.policy]
    if not (run.gain and run.gain.interval):
        return f"The model answers {accuracy:.1%} of the test problems rightly."
    low, high = run.gain.interval
    caveat = ", which is within the noise" if low <= 0 <= high else ""
    return (
        f"{POLICY_TITLES[run.policy]} took greedy test accuracy from {run.greedy['sft']:.1%} to {accuracy:.1%}, "
        f"a change of {with_interval(run.gain, signed=True)} points{caveat}."
    )


def run_summary(run: Run) -> Iterator[str]:
    """Yields the lines that follow a run's table: its gain, each round's work, and what a user's stages returned."""
    if run.gain and run.gain.interval:
        low, high = run.gain.interval
        start = "SFT" if run.fine_tuned else "the starting model"
        yield (
            f"Gain over {start} on test: {100 * run.gain.mean:+.1f} points "
            f"(paired 95% interval: {100 * low:+.1f} to {100 * high:+.1f})."
        )
    for number, own in enumerate(run.every_round, 1):
        title = f"Round {number}. " if run.rounds else ""
        yield from (title + line for line in _round_summary(own))
    for name, report in run.stages.items():
        yield f"{name}: {json.dumps(report)}"


def _round_summary(metrics: Round) -> Iterator[str]:
    ledger, audit, ppo = metrics.labeling, metrics.audit, metrics.ppo
    if ledger and ledger.completions:
        line = f"Labels: {ledger.steps:,} steps from {ledger.completions:,} completions"
        line += f" (the paper's way: {ledger.paper_completions:,})"
        if ledger.oracle_agreement is not None:
            line += f"; {ledger.oracle_agreement:.1%} agree with the oracle"
        yield f"{line}."
    if audit and audit.passed:  # Any other verdict is among the warnings.
        yield f"Audit: {audit.verdict}"
    if ppo:
        line = f"PPO: {ppo.iterations} iterations, {ppo.rollouts:,} rollouts, {ppo.steps_paid:,} non-zero step rewards"
        if ppo.weight_change is not None:
            line += f"; the weights moved by {ppo.weight_change:.2g} of their norm"
        yield f"{line}."


def ablation_finding(results: AblationResults) -> str:
    """Returns the main result of an ablation, in one sentence. Arms with equal policies differ by their verifiers."""
    policies_differ = any(any(arm.difference.values) for arm in results.arms.values() if arm.difference)
    if policies_differ:
        return _finding_of_policies(results)
    return _finding_of_verifiers(results) or _finding_of_policies(results)


def _finding_of_policies(results: AblationResults) -> str:
    """Sets the leading arm against the baseline. It is chosen on validation, so its test result is not the luckiest."""
    baseline = results.baseline
    differences = {
        name: arm.difference for name, arm in results.arms.items() if arm.difference and arm.difference.mean is not None
    }
    if not differences:
        return f"No arm can be compared with {baseline} yet."

    def validation_accuracy(name: str) -> float:
        return fmean(share for share in results.arms[name].validation if share is not None)

    best = max(differences, key=validation_accuracy)
    interval = differences[best].interval
    if not interval:
        certainty = "in one seed, which gives no interval"
    elif interval[0] <= 0 <= interval[1]:
        certainty = "which is within the seeds' noise"
    else:
        certainty = "which is beyond the seeds' noise"
    return (
        f"Of the arms beside {baseline}, {best} did best on validation, and on test it differs from {baseline} by "
        f"{with_interval(differences[best], signed=True)} points, {certainty}."
    )


def _finding_of_verifiers(results: AblationResults) -> str | None:
    """Sets the PRMs against the first rival that they have: the ORM, the baseline's PRM, or the vote."""
    rows = prm_margins(results)
    rivals = {
        "the ORM's": {row.name: row.over_the_orm for row in rows},
        f"that of {results.baseline}": {row.name: row.over_the_baseline for row in rows},
        "the majority vote": {row.name: row.over_the_vote for row in rows},
    }
    for rival, margins in rivals.items():
        phrases = [f"{margin} points for {name}" for name, margin in margins.items() if margin]
        if phrases:
            return f"The PRM's best of N differs from {rival} by {', '.join(phrases)}."
    return None
