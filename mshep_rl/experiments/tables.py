"""Results as rows of text, for the terminal and for the report."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

Table = tuple[Sequence[str], list[Sequence[str]]]

_RUN_ROWS = (
    ("greedy", "sft", "{start}, greedy"),
    ("greedy", "rft", "RFT, greedy"),
    ("greedy", "step_ppo", "Step-PPO, greedy"),
    ("greedy", "oracle_ppo", "PPO on the oracle's scores, greedy"),
    ("greedy", "orm_ppo", "ORM-PPO, greedy"),
    ("greedy", "outcome_ppo", "Outcome-only PPO, greedy"),
    ("verification", "self_consistency", "{start}, majority vote of {n}"),
    ("verification", "orm", "{start}, ORM best of {n}"),
    ("verification", "prm", "{start}, PRM best of {n}"),
    ("verification", "pass_at_n", "{start}, any of {n} right"),
)
_VERIFIERS = {"self_consistency": "vote", "orm": "ORM", "orm_vote": "ORM vote", "prm": "PRM", "prm_vote": "PRM vote"}


def run_table(results: dict[str, Any]) -> Table:
    """Returns the accuracies, or the stages' times for a run that has no accuracy yet."""
    start = "SFT" if results.get("fine_tuned", True) else "Starting model"
    rows: list[Sequence[str]] = [
        (
            title.format(n=results[group].get("n"), start=start),
            f"{results['validation'][group][key]:.1%}",
            f"{results[group][key]:.1%}",
        )
        for group, key, title in _RUN_ROWS
        if key in results.get(group, {})
    ]
    if not rows:
        return ("stage", "seconds"), [(name, f"{seconds:.0f}") for name, seconds in results["seconds"].items()]
    counts = results["problems"]
    apart = f"; verifiers, {counts['verify']}" if "verify" in counts else ""
    return ("accuracy", f"validation ({counts['validation']})", f"test ({counts['test']}{apart})"), rows


def arms_table(results: dict[str, Any]) -> Table:
    header = (
        *("arm", "validation %", "greedy test %, ±95%", "by seed", f"minus {results['baseline']}"),
        *(f"rollouts to {results['target']:.0%}", "its reward model's best of N (vote)"),
    )
    rows: list[Sequence[str]] = []
    for name, arm in results["arms"].items():
        by_seed = zip(results["seeds"], arm["greedy"], strict=True)
        rows.append(
            (
                name,
                _mean(arm["validation"]),
                _with_interval(arm),
                " ".join("failed" if str(seed) in arm["failed"] else _percent(value) for seed, value in by_seed),
                _with_interval(arm["difference"], "+"),
                _rollouts(arm),
                _best_of_n(arm["reward_model"]),
            )
        )
    return header, rows


def verification_table(results: dict[str, Any]) -> Table:
    """Each arm's own candidates under each verifier, as in the paper's third table."""
    return ("verified, test %", *_VERIFIERS.values()), [
        (name, *(_mean([seed and seed.get(key) for seed in arm["verification"]]) for key in _VERIFIERS))
        for name, arm in results["arms"].items()
        if any(arm["verification"])
    ]


def _rollouts(arm: dict[str, Any]) -> str:
    if not (arm["policy"] or "").endswith("ppo"):
        return ""
    by_seed = zip(arm["rollouts_to_target"], arm["greedy"], strict=True)
    return " ".join("–" if greedy is None else str(count or "never") for count, greedy in by_seed)


def _best_of_n(scorer: dict[str, Any] | None) -> str:
    if not scorer:
        return ""
    return f"{scorer['kind'].upper()} {' '.join(map(_percent, scorer['best_of_n']))} ({_mean(scorer['vote'])})"


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}"


def _mean(shares: Sequence[float | None]) -> str:
    known = [share for share in shares if share is not None]
    return _percent(fmean(known) if known else None)


def _with_interval(figures: dict[str, Any] | None, sign: str = "") -> str:
    if not figures or figures["mean"] is None:
        return ""
    margin = f" ±{_percent(figures['interval'][1] - figures['mean'])}" if figures["interval"] else ""
    return f"{100 * figures['mean']:{sign}.1f}{margin}"
