"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from mshep_rl.experiments.cells import Table, mean_percent, percent, with_interval
from mshep_rl.experiments.margins import finding_of_verifiers, labels_table, margins_table

_RUN_ROWS = (
    ("greedy", "sft", "{start}, greedy"),
    ("greedy", "rft", "RFT, greedy"),
    ("greedy", "step_ppo", "Step-PPO, greedy"),
    ("greedy", "oracle_ppo", "PPO on the oracle's scores, greedy"),
    ("greedy", "monte_carlo_ppo", "PPO on Monte-Carlo values, greedy"),
    ("greedy", "orm_ppo", "ORM-PPO, greedy"),
    ("greedy", "outcome_ppo", "Outcome-only PPO, greedy"),
    ("verification", "self_consistency", "{writer}, majority vote of {n}"),
    ("verification", "orm", "{writer}, ORM best of {n}"),
    ("verification", "prm", "{writer}, PRM best of {n}"),
    ("verification", "pass_at_n", "{writer}, any of {n} right"),
)
_VERIFIERS = {"self_consistency": "vote", "orm": "ORM", "orm_vote": "ORM vote", "prm": "PRM", "prm_vote": "PRM vote"}


def run_table(results: dict[str, Any]) -> Table:
    """Returns the accuracies, or the stages' times for a run that has no accuracy yet."""
    start, tests = "SFT" if results.get("fine_tuned", True) else "Starting model", results.get("tests", {})
    columns = [results.get("validation", {}), results, *tests.values()]
    rows: list[Sequence[str]] = [
        (
            title.format(n=results[group].get("n"), start=start, writer=results.get("verify_model", start)),
            *(f"{own[group][key]:.1%}" if group in own else "–" for own in columns),
        )
        for group, key, title in _RUN_ROWS
        if key in results.get(group, {})
    ]
    if not rows:
        return ("stage", "seconds"), [(name, f"{seconds:.0f}") for name, seconds in results["seconds"].items()]
    counts = results["problems"]
    apart = f"; verifiers, {counts['verify']}" if "verify" in counts else ""
    further = [f"{name} ({own['problems']})" for name, own in tests.items()]
    return ("accuracy", f"validation ({counts['validation']})", f"test ({counts['test']}{apart})", *further), rows


def arms_table(results: dict[str, Any]) -> Table:
    header = ("arm", "validation %", "greedy test %, ±95%", "by seed", f"minus {results['baseline']}")
    rows: list[Sequence[str]] = []
    for name, arm in results["arms"].items():
        by_seed = zip(results["seeds"], arm["greedy"], strict=True)
        each = ", ".join("failed" if str(seed) in arm["failed"] else percent(value) for seed, value in by_seed)
        rows.append(
            (name, mean_percent(arm["validation"]), with_interval(arm), each, with_interval(arm["difference"], "+"))
        )
    return header, rows


def costs_table(results: dict[str, Any]) -> Table:
    """Returns what each PPO arm took, and how good its reward model is. Each figure is a mean over the seeds."""
    reached = f"rollouts to reach {results['target']:.0%}"
    rows: list[Sequence[str]] = []
    for name, arm in results["arms"].items():
        if (arm["policy"] or "").endswith("ppo"):
            counts = [count for count in results.get("generated_tokens", {}).get(name, ()) if count is not None]
            scorer = arm["reward_model"] or {"best_of_n": [], "vote": []}
            tokens = f"{fmean(counts):,.0f}" if counts else "–"
            rows.append((name, _rollouts(arm), tokens, mean_percent(scorer["best_of_n"]), mean_percent(scorer["vote"])))
    return ("arm", reached, "tokens generated", "reward model's best of N, %", "majority vote, %"), rows


def finding(results: dict[str, Any]) -> str:
    """Returns the main result of a run or of an ablation, in one sentence."""
    return _finding_of_arms(results) if "arms" in results else _finding_of_a_run(results)


def _finding_of_a_run(results: dict[str, Any]) -> str:
    greedy, policy = results.get("greedy", {}), results.get("policy", "")
    if policy not in greedy:
        return "The run has not reached its evaluation yet."
    gain = results.get("gain")
    if not (gain and gain["interval"]):
        return f"The model answers {greedy[policy]:.1%} of the test problems rightly."
    title = next(title for _, key, title in _RUN_ROWS if key == policy).removesuffix(", greedy")
    low, high = gain["interval"]
    return (
        f"{title} took greedy test accuracy from {greedy['sft']:.1%} to {greedy[policy]:.1%}, a change of "
        f"{with_interval(gain, '+')} points{', which is within the noise' if low <= 0 <= high else ''}."
    )


def _finding_of_arms(results: dict[str, Any]) -> str:
    """The leading arm is chosen on the validation problems, so that its test figure is not the luckiest of many."""
    baseline, arms = results["baseline"], results["arms"]
    differences = [value for arm in arms.values() if arm["difference"] for value in arm["difference"]["values"]]
    if not any(differences) and (of_verifiers := finding_of_verifiers(results)):
        return of_verifiers
    rivals = [
        name for name, arm in arms.items() if name != baseline and (arm["difference"] or {}).get("mean") is not None
    ]
    if not rivals:
        return f"No arm can be compared with {baseline} yet."
    best = max(rivals, key=lambda name: fmean(share for share in arms[name]["validation"] if share is not None))
    difference = arms[best]["difference"]
    if not difference["interval"]:
        certainty = "in one seed, which gives no interval"
    elif difference["interval"][0] <= 0 <= difference["interval"][1]:
        certainty = "which is within the seeds' noise"
    else:
        certainty = "which is beyond the seeds' noise"
    return (
        f"Of the arms beside {baseline}, {best} did best on validation, and on test it differs from {baseline} by "
        f"{with_interval(difference, '+')} points, {certainty}."
    )


def ledger_table(ledger: dict[str, Any]) -> Table:
    """Returns the five figures of a labelling that matter most. results.json has them all."""
    rows: list[Sequence[str]] = [("steps labelled", f"{ledger['steps']:,}")]
    if completions := ledger.get("completions"):
        rows.append(("completions", f"{completions:,}"))
        if ledger["paper_completions"]:
            rows.append(("times fewer than the paper's way", f"{ledger['paper_completions'] / completions:.1f}"))
        rows.append(("tokens generated", f"{ledger['generated_tokens']:,}"))
    if (agreement := ledger.get("oracle_agreement")) is not None:
        rows.append(("labels that agree with the oracle", f"{agreement:.1%}"))
    elif "seconds" in ledger:
        rows.append(("seconds", f"{ledger['seconds']:,.0f}"))
    return ("labelling", ""), rows


def verification_table(results: dict[str, Any]) -> Table:
    """Each arm's own candidates under each verifier, as in the paper's third table."""
    return ("verified, test %", *_VERIFIERS.values()), [
        (name, *(mean_percent([seed and seed.get(key) for seed in arm["verification"]]) for key in _VERIFIERS))
        for name, arm in results["arms"].items()
        if any(arm["verification"])
    ]


def further_tests_table(results: dict[str, Any]) -> Table:
    """Returns, for each arm and further test set, its policy's accuracy and the verifiers' on the starting model."""
    rows: list[Sequence[str]] = []
    for name, arm in results["arms"].items():
        for test, seeds in arm.get("tests", {}).items():
            greedy = mean_percent([seed and seed["greedy"][arm["policy"]] for seed in seeds])
            verified = [
                mean_percent([seed and seed.get("verification", {}).get(key) for seed in seeds]) for key in _VERIFIERS
            ]
            rows.append((f"{name} on {test}", greedy, *verified))
    return ("further tests, %", "greedy", *_VERIFIERS.values()), rows


def ablation_tables(results: dict[str, Any]) -> list[Table]:
    """Returns those of an ablation's tables that have rows."""
    kinds = arms_table, costs_table, labels_table, verification_table, further_tests_table, margins_table
    made = [table(results) for table in kinds]
    return [(header, rows) for header, rows in made if rows]


def _rollouts(arm: dict[str, Any]) -> str:
    counts, seeds = list(filter(None, arm["rollouts_to_target"])), sum(share is not None for share in arm["greedy"])
    if not counts:
        return "not reached"
    return f"{fmean(counts):,.0f}" + ("" if len(counts) == seeds else f", in {len(counts)} of {seeds} seeds")
