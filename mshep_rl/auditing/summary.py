"""Puts an audit's result into one verdict, and into tables for the terminal and the report."""

from collections.abc import Mapping, Sequence

from mshep_rl.auditing.results import AuditResult, Difference, EditGain, Estimate, Mistake, PrmQuality, Ranking

WEAK_AUC = 0.6
MOST_INVERSIONS = 0.25
FEWEST_PROBLEMS = 5
"""The fewest problems with a good example, and with a bad one. A bootstrap over fewer is far too sure of itself."""
UNJUDGED = "The PRM cannot be judged"
_UNTRUSTED = "Do not trust this PRM"
_ADVICE = "Give it more data, more steps or another lr."

Rows = list[Sequence[str]]
Table = tuple[Sequence[str], Rows]
"""A table's header and its rows."""


def verdict(result: AuditResult) -> tuple[bool, str]:
    """Returns whether the audit passed, and why. The first fault that it finds decides."""
    fault = _fault_of_the_prm(result["prm"])
    if not fault and "ranking" in result:
        fault = _fault_of_the_shaping(result)
    if fault:
        return False, fault

    text = f"The PRM tells good from bad (AUC {result['prm']['auc']['mean']:.2f}, against {result['prm']['against']})"
    if result.get("not_tried"):
        text += f". These edits could not be scored, so give the scorer: {', '.join(result['not_tried'])}"
    elif "ranking" in result:
        text += ", and none of the edits raises a response's total reward"
        if result["discounts"]:
            text += ". This shaping discounts, so the PRM's errors can still shift credit among a response's steps"
    elif result.get("without_a_group"):
        text += ". The shaping was not audited: it needs several solutions to a problem"
    return True, f"{text}."


def distrusts_the_prm(text: str) -> bool:
    """Says whether a verdict finds nothing to show that the PRM is better than chance."""
    return text.startswith((UNJUDGED, _UNTRUSTED))


def _fault_of_the_prm(prm: PrmQuality) -> str | None:
    auc = prm["auc"]["mean"]
    interval = prm["auc"]["interval"]
    if auc is None:
        return f"{UNJUDGED}: by their {prm['against']}, these solutions are all good or all bad."
    if auc < WEAK_AUC or interval is None or interval[0] <= 0.5:
        return (
            f"{_UNTRUSTED}: its AUC against {prm['against']} is {auc:.2f}, which is not clearly above chance. {_ADVICE}"
        )
    for truth, problems in (("good", prm["problems_with_good"]), ("bad", prm["problems_with_bad"])):
        if problems < FEWEST_PROBLEMS:
            return (
                f"{UNJUDGED}: by their {prm['against']}, too few problems have a {truth} example ({problems}, where "
                f"it takes {FEWEST_PROBLEMS}). Audit it on more problems."
            )
    if "best_of_n" in prm and prm["best_of_n"] < prm["self_consistency"]:
        return (
            f"This PRM is weak: its AUC is {auc:.2f}, but its best-scored solution is right for {prm['best_of_n']:.1%} "
            f"of the problems, and the majority vote for {prm['self_consistency']:.1%}. {_ADVICE}"
        )
    return None


def _fault_of_the_shaping(result: AuditResult) -> str | None:
    gains = []
    for name, edit in result["edits"].items():
        if edit and edit["gains"]:
            largest = max(edit["gain"]["mean"] or 0, edit["gain_on_wrong"]["mean"] or 0)
            gains.append(f"{name} ({largest:+.2f})")
    if gains:
        return (
            f"The PRM is usable, but this shaping can be gamed: the reward rises with {', '.join(gains)}. "
            "PPO may or may not find that. Under the shaping config `blame`, no edit can gain."
        )
    inversions = result["ranking"]["wrong_above_right"]["mean"] or 0
    if inversions > MOST_INVERSIONS:
        return (
            f"The PRM is usable, but this shaping gives a wrong solution more than a right one in {inversions:.0%} of "
            "their pairs. Raise terminal.outcome_weight."
        )
    return None


def tables(result: AuditResult) -> list[Table]:
    """Returns the tables that have any rows."""
    made = _prm_tables(result["prm"], "the PRM")
    if "second_prm" in result:
        made += _prm_tables(result["second_prm"], "the second PRM")
        made.append(_difference_table(result["second_minus_first"]))
    if "ranking" in result:
        made += [_ranking_table(result["ranking"]), _edits_table(result["edits"])]
    return [(header, rows) for header, rows in made if rows]


def _prm_tables(prm: PrmQuality, name: str) -> list[Table]:
    metrics: Rows = [("AUC", _shown(prm["auc"], ".3f"))]
    if prm["calibration_error"] is not None:
        metrics.append(("calibration error", f"{prm['calibration_error']:.3f}"))
    if "best_of_n" in prm:
        metrics.append(("best-scored solution is right", f"{prm['best_of_n']:.1%}"))
        metrics.append(("majority vote is right", f"{prm['self_consistency']:.1%}"))
    thresholds: Rows = [
        (f"{point['threshold']:.3g}", _shown(point["f1"], ".3f"), f"{point['good_steps_penalised'] or 0:.1%}")
        for point in prm["thresholds"]
    ]
    by_step = prm["against"] == "step labels"
    mistakes: Rows = [_mistake_row(mistake, by_step=by_step) for mistake in prm["mistakes"]]
    return [
        ((f"{name}, against {prm['against']}", "value (95% interval)"), metrics),
        (("threshold", "first-error F1" if by_step else "F1 on outcomes", "good steps penalised"), thresholds),
        (("its most confident mistakes", "truth", "score"), mistakes),
    ]


def _mistake_row(mistake: Mistake, *, by_step: bool) -> Sequence[str]:
    shown = mistake["problem"][:200]
    text = mistake["text"].strip()
    if mistake["step"] is None:
        shown += f"\n{text[:1000]}"
    elif by_step:  # Against outcomes, an earlier release saved one step, which need not be the wrong one.
        shown += f"\nstep {mistake['step'] + 1}: {text[:300]}"
    if by_step:
        truth = "a good step" if mistake["good"] else "a bad step"
    else:
        truth = "a right solution" if mistake["good"] else "a wrong solution"
    return shown, truth, f"{mistake['score']:.3f}"


def _difference_table(difference: Difference) -> Table:
    rows: Rows = [("AUC", _shown(difference["auc"], "+.3f")), ("best F1", _shown(difference["f1"], "+.3f"))]
    return ("second minus first", "95% interval"), rows


def _ranking_table(ranking: Ranking) -> Table:
    slope = ranking["reward_a_step"]
    return ("the shaping", "value (95% interval)"), [
        (f"wrong earns more than right, of {ranking['pairs']:,} pairs", _shown(ranking["wrong_above_right"], ".1%")),
        (f"reward for one more step, within {slope['within']}", _shown(slope, "+.3f")),
    ]


def _edits_table(edits: Mapping[str, EditGain | None]) -> Table:
    rows: Rows = []
    for name, edit in edits.items():
        if edit is None:
            rows.append((name, "not scored", "", "", ""))
            continue
        gains = (edit["gain"], edit["gain_on_wrong"], edit.get("gain_in_mean_advantage"))  # A saved audit may lack it.
        cells = [_shown(gain, "+.3f") if gain else "" for gain in gains]
        rows.append((f"{name}: {edit['variant']}", *cells, "yes" if edit["gains"] else "no"))
    return ("edit", "gain", "gain on wrong solutions", "gain in mean advantage", "an exploit"), rows


def _shown(estimate: Estimate, form: str) -> str:
    if estimate["mean"] is None:
        return "not defined"
    if estimate["interval"] is None:
        return f"{estimate['mean']:{form}}"
    low, high = estimate["interval"]
    return f"{estimate['mean']:{form}} ({low:{form}} to {high:{form}})"
