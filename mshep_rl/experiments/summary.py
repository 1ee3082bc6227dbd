"""Puts the results of a run or an ablation into tables and sentences, for the terminal and for the report."""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from mshep_rl.evaluation.intervals import Estimate, estimate_mean, paired_gain
from mshep_rl.experiments.comparison import AblationResults, ArmResults, accuracies_of
from mshep_rl.pipeline.results import FurtherTest, Gain, LabelMetrics, Round, Run, Validation, Verification

_POLICY_TITLES = {
    "rft": "RFT",
    "step_ppo": "Step-PPO",
    "oracle_ppo": "PPO on the oracle's scores",
    "monte_carlo_ppo": "PPO on Monte-Carlo values",
    "orm_ppo": "ORM-PPO",
    "outcome_ppo": "Outcome-only PPO",
    "turn_ppo": "Turn-PPO",
    "summed_ppo": "Summed-reward PPO",
}
_VERIFIER_ROWS = {
    "self_consistency": "majority vote of {n}",
    "orm": "ORM best of {n}",
    "prm": "PRM best of {n}",
    "pass_at_n": "any of {n} right",
}
_VERIFIER_COLUMNS = {
    "self_consistency": "vote",
    "orm": "ORM",
    "orm_vote": "ORM vote",
    "prm": "PRM",
    "prm_vote": "PRM vote",
}
_UNKNOWN = "–"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


# A run


def run_table(run: Run) -> Table:
    """Returns the accuracies, or the stages' times for a run that has no accuracy yet."""
    start = "SFT" if run.fine_tuned else "Starting model"
    columns: list[Validation | Run | FurtherTest] = [run.validation, run, *run.tests.values()]
    rows = []
    for model, title in ({"sft": start} | _POLICY_TITLES).items():
        if model in run.greedy:
            rows.append((f"{title}, greedy", *(_share(column.greedy.get(model)) for column in columns)))
    for verifier, title in _VERIFIER_ROWS.items():
        if run.verification and getattr(run.verification, verifier) is not None:
            accuracies = accuracies_of(verifier, [column.verification for column in columns])
            name = f"{run.verify_model or start}, {title.format(n=run.verification.n)}"
            rows.append((name, *map(_share, accuracies)))
    if not rows:
        return Table(("stage", "seconds"), [(name, f"{seconds:.0f}") for name, seconds in run.seconds.items()])
    counts = run.problems
    verified = f"; verifiers, {counts['verify']}" if "verify" in counts else ""
    further = [f"{name} ({test.problems})" for name, test in run.tests.items()]
    header = ("accuracy", f"validation ({counts['validation']})", f"test ({counts['test']}{verified})", *further)
    return Table(header, rows)


def ledger_table(ledger: LabelMetrics) -> Table:
    """Returns the five metrics of a labelling that matter most. results.json has them all."""
    rows = [("steps labelled", f"{ledger.steps:,}")]
    if ledger.completions:
        rows.append(("completions", f"{ledger.completions:,}"))
        if ledger.paper_completions:
            rows.append(("times fewer than the paper's way", f"{ledger.paper_completions / ledger.completions:.1f}"))
        rows.append(("tokens generated", f"{ledger.generated_tokens:,}"))
    if ledger.oracle_agreement is not None:
        rows.append(("labels that agree with the oracle", _share(ledger.oracle_agreement)))
    elif ledger.seconds is not None:
        rows.append(("seconds", f"{ledger.seconds:,.0f}"))
    return Table(("labelling", ""), rows)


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
        f"{_POLICY_TITLES[run.policy]} took greedy test accuracy from {run.greedy['sft']:.1%} to {accuracy:.1%}, "
        f"a change of {_with_interval(run.gain, signed=True)} points{caveat}."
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


# An ablation


def ablation_tables(results: AblationResults) -> list[Table]:
    """Returns those of an ablation's tables that have rows."""
    makers = (arms_table, costs_table, labels_table, verification_table, further_tests_table, margins_table)
    tables = [make(results) for make in makers]
    return [table for table in tables if table.rows]


def arms_table(results: AblationResults) -> Table:
    """Returns each arm's greedy accuracy, and its difference from the baseline's."""
    rows = []
    for name, arm in results.arms.items():
        by_seed = [
            "failed" if str(seed) in arm.failed else _percent(accuracy)
            for seed, accuracy in zip(results.seeds, arm.greedy, strict=True)
        ]
        difference = _with_interval(arm.difference, signed=True)
        rows.append((name, _mean_percent(arm.validation), _with_interval(arm), ", ".join(by_seed), difference))
    return Table(("arm", "validation %", "greedy test %, ±95%", "by seed", f"minus {results.baseline}"), rows)


def costs_table(results: AblationResults) -> Table:
    """Returns what each PPO arm took, and how good its reward model is, as means over the seeds."""
    rows = []
    for name, arm in results.arms.items():
        if not (arm.policy and arm.policy.endswith("ppo")):
            continue
        counts = [count for count in results.generated_tokens.get(name, ()) if count is not None]
        tokens = f"{fmean(counts):,.0f}" if counts else _UNKNOWN
        best_of_n = _mean_percent(arm.reward_model.best_of_n if arm.reward_model else [])
        vote = _mean_percent(arm.reward_model.vote if arm.reward_model else [])
        rows.append((name, _rollouts_to_target(arm), tokens, best_of_n, vote))
    reached = f"rollouts to reach {results.target:.0%}"
    return Table(("arm", reached, "tokens generated", "reward model's best of N, %", "majority vote, %"), rows)


def labels_table(results: AblationResults) -> Table:
    """Returns what each arm sampled and labelled, in the seeds that all have finished. Equal arms give no rows."""
    arms = {name: seeds for name, seeds in results.labels.items() if any(seeds)}
    finished_by_all = [all(one_seed) for one_seed in zip(*arms.values(), strict=True)]
    rows = []
    for name, seeds in arms.items():
        labels = [own for own, is_counted in zip(seeds, finished_by_all, strict=True) if own and is_counted]
        if labels:
            agreement = estimate_mean([own.oracle_agreement for own in labels])
            rows.append((name, f"{fmean(own.solutions for own in labels):,.0f}", _with_interval(agreement)))
    differ = any(row[1:] != rows[0][1:] for row in rows)
    return Table(("arm", "distinct solutions sampled", "labels that agree with the oracle, %"), rows if differ else [])


def verification_table(results: AblationResults) -> Table:
    """Returns each verifier's accuracy on each arm's own candidates, as in the paper's third table."""
    rows = [(name, *_verifier_cells(arm.verification)) for name, arm in results.arms.items() if any(arm.verification)]
    return Table(("verified, test %", *_VERIFIER_COLUMNS.values()), rows)


def further_tests_table(results: AblationResults) -> Table:
    """Returns, for each arm and further test set, its policy's accuracy and the verifiers' on the starting model."""
    rows = []
    for name, arm in results.arms.items():
        for test, seeds in arm.tests.items():
            greedy = _mean_percent([seed.greedy.get(str(arm.policy)) for seed in seeds if seed])
            rows.append((f"{name} on {test}", greedy, *_verifier_cells(_verifications(seeds))))
    return Table(("further tests, %", "greedy", *_VERIFIER_COLUMNS.values()), rows)


def margins_table(results: AblationResults) -> Table:
    """Returns how far each arm's PRM is ahead on the test problems and on each further test set, paired by seed."""
    baseline = _verifications_by_test(results.arms[results.baseline])
    rows = []
    for name, arm in results.arms.items():
        for test, seeds in _verifications_by_test(arm).items():
            prm = accuracies_of("prm", seeds)
            baseline_prm = [] if name == results.baseline else accuracies_of("prm", baseline.get(test, []))
            if any(accuracy is not None for accuracy in prm):
                rivals = [accuracies_of("self_consistency", seeds), accuracies_of("orm", seeds), baseline_prm]
                margins = [_with_interval(paired_gain(prm, rival), signed=True) if rival else "" for rival in rivals]
                rows.append((f"{name} on {test}" if test else name, _with_interval(estimate_mean(prm)), *margins))
    return Table(("PRM's best of N, ±95%", "test %", "minus vote", "minus ORM", f"minus {results.baseline}"), rows)


def _verifications_by_test(arm: ArmResults) -> dict[str | None, list[Verification | None]]:
    """Returns each seed's verification, by the further test set. The task's own test problems are under None."""
    return {None: arm.verification, **{test: _verifications(seeds) for test, seeds in arm.tests.items()}}


def _verifications(seeds: Sequence[FurtherTest | None]) -> list[Verification | None]:
    return [seed.verification if seed else None for seed in seeds]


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
        f"{_with_interval(differences[best], signed=True)} points, {certainty}."
    )


def _finding_of_verifiers(results: AblationResults) -> str | None:
    """Sets the PRMs against the first rival that they have: the ORM, the baseline's PRM, or the vote."""
    rows = margins_table(results).rows
    rivals = {
        "the ORM's": {name: over_orm for name, _, _, over_orm, _ in rows},
        f"that of {results.baseline}": {name: over_baseline for name, _, _, _, over_baseline in rows},
        "the majority vote": {name: over_vote for name, _, over_vote, _, _ in rows},
    }
    for rival, margins in rivals.items():
        phrases = [f"{margin} points for {name}" for name, margin in margins.items() if margin]
        if phrases:
            return f"The PRM's best of N differs from {rival} by {', '.join(phrases)}."
    return None


# Cells


def _with_interval(estimate: Estimate | Gain | None, *, signed: bool = False) -> str:
    """Returns a share in percent, with the half-width of its interval if it has one. An unknown share is empty."""
    if estimate is None or estimate.mean is None:
        return ""
    mean = f"{100 * estimate.mean:+.1f}" if signed else _percent(estimate.mean)
    if not estimate.interval:
        return mean
    _, high = estimate.interval
    return f"{mean} ±{_percent(high - estimate.mean)}"


def _share(share: float | None) -> str:
    return _UNKNOWN if share is None else f"{share:.1%}"


def _percent(share: float | None) -> str:
    return _UNKNOWN if share is None else f"{100 * share:.1f}"


def _mean_percent(shares: Sequence[float | None]) -> str:
    known = [share for share in shares if share is not None]
    return _percent(fmean(known) if known else None)


def _verifier_cells(seeds: Sequence[Verification | None]) -> list[str]:
    return [_mean_percent(accuracies_of(verifier, seeds)) for verifier in _VERIFIER_COLUMNS]


def _rollouts_to_target(arm: ArmResults) -> str:
    counts = [count for count in arm.rollouts_to_target if count]
    if not counts:
        return "not reached"
    finished_seeds = sum(accuracy is not None for accuracy in arm.greedy)
    if len(counts) == finished_seeds:
        return f"{fmean(counts):,.0f}"
    return f"{fmean(counts):,.0f}, in {len(counts)} of {finished_seeds} seeds"
