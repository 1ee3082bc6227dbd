"""The figures of one batch of rollouts, and a few of its responses to read."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from mshep_rl.ppo.rollout import Rollout
from mshep_rl.records import ANSWER_AS_GIVEN, cut_into
from mshep_rl.shaping import Payment


def batch_metrics(
    rollouts: Sequence[Rollout], payments: Sequence[Payment], adjustments: Mapping[str, float]
) -> dict[str, float]:
    """Means over the responses, and two counts. What was not measured is left out."""
    facts = [rollout.facts for rollout in rollouts]
    metrics = {
        "accuracy": fmean(fact.correct for fact in facts),
        "no_answer": fmean(not fact.answered for fact in facts),
        "cut_off": fmean(rollout.cut_off for rollout in rollouts),
        "other_form": fmean(rollout.other_form for rollout in rollouts),
        "steps": fmean(len(fact.steps) for fact in facts),
        "one_step": fmean(len(fact.steps) == 1 for fact in facts),
        "past_context": fmean(rollout.past_context for rollout in rollouts),
        "reward": fmean(payment.total for payment in payments),
        "step_reward": fmean(sum(payment.steps) for payment in payments),
        "terminal_reward": fmean(payment.terminal for payment in payments),
        **{f"{term}_reward": fmean(payment.terms[term] for payment in payments) for term in payments[0].terms},
        **adjustments,
        "steps_paid": sum(abs(value) > 1e-9 for payment in payments for value in payment.credit or payment.steps),
        "grader_timeouts": sum(rollout.grader_timeout for rollout in rollouts),
    }
    if scored := [fact.step_scores for fact in facts if fact.step_scores]:
        metrics["step_score"] = fmean(score for scores in scored for score in scores)
        metrics["lowest_step_score"] = fmean(min(scores) for scores in scored)
    if orm_scores := [fact.orm_score for fact in facts if fact.orm_score is not None]:
        metrics["orm_score"] = fmean(orm_scores)
    if completions := sum(rollout.value_completions for rollout in rollouts):
        metrics["value_completions"] = completions
        metrics["value_tokens"] = sum(rollout.value_tokens for rollout in rollouts)
    return {f"mshep/{name}": value for name, value in metrics.items()}


def samples(rollouts: Sequence[Rollout], payments: Sequence[Payment]) -> list[dict[str, Any]]:
    """Scored records of the best-paid response, the best-paid wrong one, the median one and the worst-paid one."""
    ranked = sorted(range(len(rollouts)), key=lambda index: -payments[index].total)
    wrong = [index for index in ranked if not rollouts[index].facts.correct]
    chosen = dict.fromkeys([ranked[0], *wrong[:1], ranked[len(ranked) // 2], ranked[-1]])
    return [_record(rollouts[index], payments[index]) for index in chosen]


def _record(rollout: Rollout, payment: Payment) -> dict[str, Any]:
    facts = rollout.facts
    return {
        "problem": rollout.problem,
        "answer": rollout.answer,
        **cut_into(facts.steps),
        "correct": facts.correct,
        "cut_off": rollout.cut_off,
        "answered": facts.answered,
        "step_scores": facts.step_scores,
        "score": facts.orm_score,
        "step_ends": rollout.step_ends,
        "step_rewards": payment.steps,
        **({} if payment.credit is None else {"step_credit": payment.credit}),
        "terminal_reward": payment.terminal,
        ANSWER_AS_GIVEN: True,  # It has been read once already.
    }
