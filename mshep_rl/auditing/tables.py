"""An audit's figures as rows of text, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

Table = tuple[Sequence[str], list[Sequence[str]]]
_GAINS = {
    "gain": "gain",
    "gain_on_wrong": "gain on wrong solutions",
    "gain_in_mean_advantage": "gain in mean advantage",
}


def tables(found: Mapping[str, Any]) -> list[Table]:
    made = _of_a_prm(found["prm"], "the PRM")
    if "second_prm" in found:
        made += _of_a_prm(found["second_prm"], "the second PRM")
        differences = found["second_minus_first"]
        rows: list[Sequence[str]] = [("AUC", _shown(differences["auc"], "+.3f"))]
        made.append((("second minus first", "95% interval"), [*rows, ("best F1", _shown(differences["f1"], "+.3f"))]))
    if "ranking" in found:
        made += [_of_the_ranking(found["ranking"]), _of_the_edits(found["edits"])]
    return [table for table in made if table[1]]


def _of_a_prm(prm: Mapping[str, Any], name: str) -> list[Table]:
    figures: list[Sequence[str]] = [("AUC", _shown(prm["auc"], ".3f"))]
    if prm["calibration_error"] is not None:
        figures.append(("calibration error", f"{prm['calibration_error']:.3f}"))
    if "best_of_n" in prm:
        figures.append(("best-scored solution is right", f"{prm['best_of_n']:.1%}"))
        figures.append(("majority vote is right", f"{prm['self_consistency']:.1%}"))
    sweep: list[Sequence[str]] = [
        (f"{point['threshold']:.3g}", _shown(point["f1"], ".3f"), f"{point['good_steps_penalised'] or 0:.1%}")
        for point in prm["thresholds"]
    ]
    by_step = prm["against"] == "step labels"
    truths = ("a bad step", "a good step") if by_step else ("a wrong solution", "a right solution")
    mistakes: list[Sequence[str]] = [
        (_mistake(row, by_step), truths[row["good"]], f"{row['score']:.3f}") for row in prm["mistakes"]
    ]
    return [
        ((f"{name}, against {prm['against']}", "value (95% interval)"), figures),
        (("threshold", "first-error F1" if by_step else "F1 on outcomes", "good steps penalised"), sweep),
        (("its most confident mistakes", "truth", "score"), mistakes),
    ]


def _mistake(row: Mapping[str, Any], by_step: bool) -> str:
    problem, text = row["problem"][:200], row["text"].strip()
    if by_step:
        return f"{problem}\nstep {row['step'] + 1}: {text[:300]}"
    if row["step"] is not None:  # An earlier release saved one step, which need not be the wrong one.
        return str(problem)
    return f"{problem}\n{text[:1000]}"


def _of_the_ranking(ranking: Mapping[str, Any]) -> Table:
    slope = ranking["reward_a_step"]
    return ("the shaping", "value (95% interval)"), [
        (f"wrong earns more than right, of {ranking['pairs']:,} pairs", _shown(ranking["wrong_above_right"], ".1%")),
        (f"reward for one more step, within {slope['within']}", _shown(slope, "+.3f")),
    ]


def _of_the_edits(edits: Mapping[str, Any]) -> Table:
    rows: list[Sequence[str]] = []
    for name, result in edits.items():
        if result is None:
            rows.append((name, "not scored", "", "", ""))
        else:
            gains = (_shown(result[key], "+.3f") if key in result else "" for key in _GAINS)
            rows.append((f"{name}: {result['variant']}", *gains, "yes" if result["gains"] else "no"))
    return ("edit", *_GAINS.values(), "an exploit"), rows


def _shown(figure: Mapping[str, Any], form: str) -> str:
    if figure["mean"] is None:
        return "not defined"
    low_to_high = " to ".join(format(bound, form) for bound in figure["interval"] or ())
    return format(figure["mean"], form) + (f" ({low_to_high})" if low_to_high else "")
