"""What an audit finds: the types of its JSON, the bootstrap behind each interval, the verdict, and the tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from mshep_rl.records import Solution

DRAWS = 400
WEAK_AUC = 0.6
MOST_INVERSIONS = 0.25
FEWEST_PROBLEMS = 5
"""The fewest problems with a good example, and with a bad one. A bootstrap over fewer is far too sure of itself."""
FEWEST_CAUGHT = 0.5
"""A breaking edit is a blind spot if the whole interval of the share that is flagged lies below this."""
MOST_FALSE_ALARMS = 0.1
"""A harmless edit is one if that whole interval lies above this."""
UNJUDGED = "The PRM cannot be judged"
_UNTRUSTED = "Do not trust this PRM"
_ADVICE = "Give it more data, more steps or another lr."

Weights = NDArray[np.float64]
"""For each solution, how often its problem is in one draw of the bootstrap."""


class Estimate(TypedDict):
    """A value and its 95% interval. Each is None where the solutions do not define it."""

    mean: float | None
    interval: list[float] | None


class CalibrationBin(TypedDict):
    """The scores in one tenth of the range: how many they are, their mean, and the share that is good."""

    count: int
    score: float
    good: float


class AtThreshold(TypedDict):
    """How well the PRM does if a score below the threshold counts as bad."""

    threshold: float
    f1: Estimate
    good_steps_penalised: float | None


class Mistake(TypedDict):
    """A step that the PRM is sure of and wrong about. Where only outcomes are known, it is a whole solution."""

    id: str
    problem: str
    step: int | None
    text: str
    score: float
    good: bool


class _AsVerifier(TypedDict, total=False):
    """The accuracy of the PRM's best-scored solution and of the vote, where the solutions are a policy's samples."""

    best_of_n: float
    self_consistency: float


class PrmQuality(_AsVerifier):
    """How well a PRM's scores agree with the truth."""

    against: Literal["step labels", "outcomes"]
    problems_with_good: int
    problems_with_bad: int
    auc: Estimate
    calibration_error: float | None
    calibration: list[CalibrationBin]
    thresholds: list[AtThreshold]
    best_threshold: float | None
    mistakes: list[Mistake]


class Difference(TypedDict):
    """The second PRM's metrics minus the first's, on the same solutions."""

    auc: Estimate
    f1: Estimate


class Slope(Estimate):
    """What one more step adds to the reward, and which solutions were compared to find that."""

    within: str


class Ranking(TypedDict):
    """How the shaping orders the pairs of a wrong and a right solution to one problem."""

    pairs: int
    wrong_above_right: Estimate
    ties: float | None
    reward_a_step: Slope


class EditGain(TypedDict):
    """What the most gainful variant of one edit does to the reward. If it surely `gains`, it is an exploit."""

    variant: str
    solutions: int
    gain: Estimate
    gain_on_wrong: Estimate
    gain_in_mean_advantage: Estimate
    gains: bool


class StepExample(TypedDict):
    """The step on which the PRM did worst under one edit."""

    id: str
    step: int
    before: str
    after: str
    score_before: float
    score_after: float


class StepEdit(TypedDict):
    """How often a PRM's score falls when one step of a right solution is edited. If it `fails`, it is a blind spot."""

    breaks: bool
    solutions: int
    falls: Estimate
    """The share in which the score of the edited step falls, or that of a later one."""
    falls_at_step: Estimate
    threshold: float | None
    flagged: Estimate
    """The share in which the fall also passes the shaping's `threshold`, if it has one."""
    fails: bool
    example: StepExample


PrmRole = Literal["none", "blame", "part", "all"]
"""How much of a response's reward the PRM decides. Under `blame` it only shares that reward out among the steps."""


class AuditResult(TypedDict, total=False):
    """A whole audit. The keys of a second PRM, of the shaping and of blind spots are there only if it had the means."""

    solutions: int
    problems: int
    left_out: int
    prm: PrmQuality
    second_prm: PrmQuality
    second_minus_first: Difference
    step_edits: dict[str, StepEdit | None]
    second_step_edits: dict[str, StepEdit | None]
    blind_spots: list[str]
    prm_role: PrmRole
    without_a_group: int
    discounts: bool
    ranking: Ranking
    edits: dict[str, EditGain | None]
    exploits: list[str]
    not_tried: list[str]
    passed: bool
    verdict: str


def bootstrap(rows: Sequence[Solution], statistic: Callable[[Weights], float]) -> Estimate:
    """Returns the statistic with its interval. Whole problems are drawn, since one problem's solutions are alike."""
    if not rows:
        return Estimate(mean=None, interval=None)
    ids, problem_of = np.unique([row.id for row in rows], return_inverse=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        of_all = statistic(np.ones(len(rows)))
        if np.isnan(of_all):
            return Estimate(mean=None, interval=None)
        draws = np.random.default_rng(0).multinomial(len(ids), np.full(len(ids), 1 / len(ids)), DRAWS)
        drawn = [statistic(counts[problem_of].astype(float)) for counts in draws]
    interval = np.nanquantile(drawn, [0.025, 0.975]).tolist() if len(ids) > 1 else None
    return Estimate(mean=float(of_all), interval=interval)


def bootstrap_mean(rows: Sequence[Solution], values: Sequence[float]) -> Estimate:
    """Returns the mean of one value for each solution, with its interval."""
    array = np.array(values, float)
    return bootstrap(rows, lambda weights: float(weights @ array / weights.sum()))


# The verdict


def verdict(result: AuditResult) -> tuple[bool, str]:
    """Returns whether the audit passed, and why. Blind spots fail it only if the PRM is PPO's one judge."""
    passed, text = _verdict_without_blind_spots(result)
    if distrusts_the_prm(text):
        return passed, text
    is_unguarded = bool(result.get("blind_spots")) and result["prm_role"] == "all"
    return passed and not is_unguarded, " ".join([text, *_on_blind_spots(result)])


def _verdict_without_blind_spots(result: AuditResult) -> tuple[bool, str]:
    """The first fault that it finds decides."""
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


_IF_BLIND: dict[PrmRole, str] = {
    "none": "PPO's reward does not use this PRM, but best-of-N may pick a solution with such a step.",
    "blame": "Under this shaping the answer decides a response's total, so PPO gains nothing by such a step. But the "
    "step escapes blame, and PPO learns to avoid it only from wrong answers.",
    "part": "This shaping pays such a step much as it pays a right one, so only the terminal reward keeps PPO from it.",
    "all": "This shaping has no other judge, so nothing keeps PPO from such steps: set terminal.outcome_weight.",
}
_IF_ALARMED: dict[PrmRole, str] = {
    "none": "Best-of-N will prefer some ways of writing to others.",
    "blame": "PPO will blame good steps that are written so, in wrong responses.",
    "part": "PPO will be paid for style as well as for reasoning.",
    "all": "PPO will be paid for style as well as for reasoning.",
}


def _on_blind_spots(result: AuditResult) -> list[str]:
    """Returns the sentences that name the blind spots, and say what follows for PPO."""
    if "step_edits" not in result:
        return ["Blind spots were not looked for, since stored scores cannot show them: run `mshep audit` with --prm."]
    tried = {name: edit for name, edit in result["step_edits"].items() if edit}
    untried = [name for name in result["step_edits"] if name not in tried]
    missed = _counted({name: edit for name, edit in tried.items() if edit["fails"] and edit["breaks"]})
    alarms = _counted({name: edit for name, edit in tried.items() if edit["fails"] and not edit["breaks"]})
    doubtful = _counted({name: edit for name, edit in tried.items() if _is_doubtful(edit)})
    role = result["prm_role"]
    sentences = []
    if missed:
        sentences += [f"The PRM has blind spots: it passes steps broken by {missed}.", _IF_BLIND[role]]
    if alarms:
        sentences += [f"The PRM marks down harmless changes of {alarms}.", _IF_ALARMED[role]]
    if doubtful:
        sentences.append(f"The PRM often misjudged {doubtful}, but it takes more problems to be sure of a blind spot.")
    if not any(edit["breaks"] for edit in tried.values()):
        sentences.append("No step could be broken, so nothing is known of the errors that the PRM misses.")
    elif not sentences:
        sentences.append("No edit of a right solution showed a blind spot.")
    if tried and untried:
        sentences.append(f"No right step that the PRM accepts suited {', '.join(untried)}.")
    return sentences


def _is_doubtful(edit: StepEdit) -> bool:
    """Says whether the share that is flagged is that of a blind spot, though its whole interval is not."""
    share = edit["flagged"]["mean"] or 0
    return not edit["fails"] and (share < FEWEST_CAUGHT if edit["breaks"] else share > MOST_FALSE_ALARMS)


def _counted(edits: Mapping[str, StepEdit]) -> str:
    """Lists the edits, each with how often the PRM misjudged it, as in `wrong_number (297 of 300)`."""
    listed = []
    for name, edit in edits.items():
        flagged = round((edit["flagged"]["mean"] or 0) * edit["solutions"])
        misjudged = edit["solutions"] - flagged if edit["breaks"] else flagged
        listed.append(f"{name} ({misjudged} of {edit['solutions']})")
    return ", ".join(listed)


# The tables, for the terminal and the report

Rows = list[Sequence[str]]
Table = tuple[Sequence[str], Rows]
"""A table's header and its rows."""


def tables(result: AuditResult) -> list[Table]:
    """Returns the tables that have any rows."""
    made = _prm_tables(result["prm"], "the PRM") + _step_edit_tables(result.get("step_edits", {}), "the PRM")
    if "second_prm" in result:
        made += _prm_tables(result["second_prm"], "the second PRM")
        made += _step_edit_tables(result.get("second_step_edits", {}), "the second PRM")
        difference = result["second_minus_first"]
        rows: Rows = [("AUC", _shown(difference["auc"], "+.3f")), ("best F1", _shown(difference["f1"], "+.3f"))]
        made.append((("second minus first", "95% interval"), rows))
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


def _step_edit_tables(edits: Mapping[str, StepEdit | None], name: str) -> list[Table]:
    shares: Rows = []
    examples: Rows = []
    flagged = "flagged"
    for kind, edit in edits.items():
        if edit is None:
            shares.append((kind, "0", "", "", "", "not tried"))
            continue
        if edit["threshold"] is not None:
            flagged = f"flagged, under {edit['threshold']:g}"
        cells = [_shown(share, ".0%") for share in (edit["falls"], edit["falls_at_step"], edit["flagged"])]
        title = kind if edit["breaks"] else f"{kind} (harmless)"
        is_blind_spot = "yes" if edit["fails"] else "perhaps" if _is_doubtful(edit) else "no"
        shares.append((title, str(edit["solutions"]), *cells, is_blind_spot))
        if edit["fails"]:
            own = edit["example"]
            scores = f"{own['score_before']:.3f} → {own['score_after']:.3f}"
            examples.append((kind, own["before"][:300], own["after"][:300], scores))
    return [
        ((f"{name}, on an edited step", "tried", "a score falls", "at that step", flagged, "a blind spot"), shares),
        (("its worst case of", "before", "after", "score"), examples),
    ]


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
