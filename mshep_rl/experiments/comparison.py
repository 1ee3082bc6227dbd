"""An ablation's results.json: each arm over its seeds, and against the baseline."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from mshep_rl.evaluation.intervals import over_seeds

WINDOW = 3
"""Iterations whose mean accuracy must reach the target, since one batch is noisy."""


def compare(
    arms: Sequence[str],
    seeds: Sequence[int],
    outcomes: Mapping[tuple[str, int], dict[str, Any] | str],
    baseline: str | None,
    target: float,
) -> dict[str, Any]:
    """`outcomes` holds each finished run's results, or its error. Every list has one value a seed, or null."""
    baseline = baseline if baseline and baseline in arms else arms[0]
    runs = {arm: [outcomes.get((arm, seed)) for seed in seeds] for arm in arms}
    found = {arm: _arm(own, seeds, target) for arm, own in runs.items()}
    for arm, own in found.items():
        pairs = zip(own["greedy"], found[baseline]["greedy"], strict=True)
        differences = [None if None in pair else pair[0] - pair[1] for pair in pairs]
        own["difference"] = None if arm == baseline else {"values": differences, **over_seeds(differences)}
    tokens = {arm: list(map(_tokens, own)) for arm, own in runs.items()}
    labels = {arm: list(map(_labels, own)) for arm, own in runs.items()}
    settings = {"format_version": 1, "seeds": list(seeds), "baseline": baseline, "target": target}
    return settings | {"arms": found, "generated_tokens": tokens, "labels": labels}


def _labels(run: dict[str, Any] | str | None) -> dict[str, Any] | None:
    """Returns what a run's first reward models learnt from, or None if it sampled nothing."""
    if not isinstance(run, dict) or "sampling" not in run:
        return None
    agreement = run.get("labeling", {}).get("oracle_agreement")
    return {"solutions": run["sampling"]["distinct"], "oracle_agreement": agreement}


def _tokens(run: dict[str, Any] | str | None) -> int | None:
    """Returns what a PPO run generated, with the sampling and labelling behind the reward model that paid it.

    It is None where a stage has not counted its tokens.
    """
    if not isinstance(run, dict) or "ppo" not in run:
        return None
    counts: list[float | None] = []
    for own in run.get("rounds", [run]):
        counts.append(own.get("ppo", {}).get("generated_tokens"))
        if run["policy"] in ("step_ppo", "orm_ppo") and (sampling := own.get("sampling")):
            labeling = own.get("labeling") if run["policy"] == "step_ppo" else None
            share = labeling["problems"] / sampling["problems"] if labeling else 1  # A PRM needs only those labelled.
            sampled = sampling.get("generated_tokens")
            counts += [sampled and share * sampled, labeling["generated_tokens"] if labeling else 0]
    return None if None in counts else round(sum(filter(None, counts)))


def rollouts_to_reach(target: float, accuracies: Sequence[float], rollouts: int) -> int | None:
    """By the accuracy of the sampled training rollouts. None if it was never reached."""
    ends = range(WINDOW, len(accuracies) + 1)
    reached = next((end for end in ends if fmean(accuracies[end - WINDOW : end]) >= target), None)
    return reached and reached * rollouts // len(accuracies)


def _rollouts_over_rounds(target: float, run: dict[str, Any]) -> int | None:
    trainings = [own["ppo"] for own in run.get("rounds", [run]) if "ppo" in own]
    accuracies = [accuracy for ppo in trainings for accuracy in ppo["accuracies"]]
    return rollouts_to_reach(target, accuracies, sum(ppo["rollouts"] for ppo in trainings))


def _arm(outcomes: Sequence[dict[str, Any] | str | None], seeds: Sequence[int], target: float) -> dict[str, Any]:
    runs = [outcome if isinstance(outcome, dict) else None for outcome in outcomes]
    policy = next((run["policy"] for run in runs if run), "")

    def each(*path: str) -> list[Any]:
        values: list[Any] = runs
        for key in path:
            values = [value and value.get(key) for value in values]
        return values

    kind = {"step_ppo": "prm", "orm_ppo": "orm"}.get(policy, "")
    scorer = {"kind": kind, "best_of_n": each("verification", kind), "vote": each("verification", "self_consistency")}
    tests = {name: each("tests", name) for run in runs if run for name in run.get("tests", {})}
    return {
        **({"tests": tests} if tests else {}),
        "policy": policy or None,
        "greedy": each("greedy", policy),
        **over_seeds(each("greedy", policy)),
        "validation": each("validation", "greedy", policy),
        "rollouts_to_target": [run and _rollouts_over_rounds(target, run) for run in runs],
        "reward_model": scorer if kind else None,
        "verification": each("verification" if policy == "sft" else "policy_verification"),
        "warnings": each("warnings"),
        "failed": {str(seed): error for seed, error in zip(seeds, outcomes, strict=True) if isinstance(error, str)},
    }
