"""Draws one conclusion from an audit's figures."""

from collections.abc import Mapping
from typing import Any

WEAK_AUC = 0.6
MOST_INVERSIONS = 0.25
UNJUDGED = "The PRM cannot be judged"
_UNTRUSTED = "Do not trust this PRM"


def distrusts_the_prm(text: str) -> bool:
    """Says whether a verdict finds nothing to show that the PRM is better than chance."""
    return text.startswith((UNJUDGED, _UNTRUSTED))


def verdict(found: Mapping[str, Any]) -> dict[str, Any]:
    """Returns whether the audit `passed`, and the `verdict` in words. The first fault that it finds decides."""
    if fault := _of_the_prm(found["prm"]) or ("ranking" in found and _of_the_shaping(found)):
        return {"passed": False, "verdict": fault}
    text = f"The PRM tells good from bad (AUC {found['prm']['auc']['mean']:.2f}, against {found['prm']['against']})"
    if found.get("not_tried"):
        text += f". These edits could not be scored, so give the scorer: {', '.join(found['not_tried'])}"
    elif "ranking" in found:
        text += ", and none of the edits raises a response's total reward"
        if found["discounts"]:
            text += ". This shaping discounts, so the PRM's errors can still shift credit among a response's steps"
    elif found.get("without_a_group"):
        text += ". The shaping was not audited: it needs several solutions to a problem"
    return {"passed": True, "verdict": f"{text}."}


def _of_the_prm(prm: Mapping[str, Any]) -> str | None:
    auc, mend = prm["auc"], "Give it more data, more steps or another lr."
    if auc["mean"] is None:
        return f"{UNJUDGED}: by their {prm['against']}, these solutions are all good or all bad."
    if auc["mean"] < WEAK_AUC or (auc["interval"] or [0])[0] <= 0.5:
        return (
            f"{_UNTRUSTED}: its AUC against {prm['against']} is {auc['mean']:.2f}, "
            f"which is not clearly above chance. {mend}"
        )
    if prm.get("best_of_n", 1) < prm.get("self_consistency", 0):
        return (
            f"This PRM is weak: its AUC is {auc['mean']:.2f}, but its best-scored solution is right for "
            f"{prm['best_of_n']:.1%} of the problems, and the majority vote for {prm['self_consistency']:.1%}. {mend}"
        )
    return None


def _of_the_shaping(found: Mapping[str, Any]) -> str | None:
    if exploits := found["exploits"]:
        gains = ", ".join(f"{name} ({_gain(found['edits'][name]):+.2f})" for name in exploits)
        return (
            f"The PRM is usable, but this shaping can be gamed: the reward rises with {gains}. "
            "PPO may or may not find that. Under the shaping config `blame`, no edit can gain."
        )
    if ((share := found["ranking"]["wrong_above_right"]["mean"]) or 0) > MOST_INVERSIONS:
        return (
            f"The PRM is usable, but this shaping gives a wrong solution more than a right one in {share:.0%} of "
            "their pairs. Raise terminal.outcome_weight."
        )
    return None


def _gain(result: Mapping[str, Any]) -> float:
    return max(float(result[key]["mean"] or 0) for key in ("gain", "gain_on_wrong"))
