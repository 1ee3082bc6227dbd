"""An ablation's results.json: each arm over its seeds, and against the baseline.

Every list here has one value for each seed. That value is None if the seed has failed or has not finished.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, TypeVar

from pydantic import Field

from mshep_rl.errors import ConfigError
from mshep_rl.evaluation.intervals import Difference, Estimate, estimate_mean, paired_gain
from mshep_rl.pipeline.results import RESULTS_FILE, FurtherTest, Metrics, Run, Verification
from mshep_rl.scoring.card import Kind

_WINDOW = 3
"""The number of iterations whose mean accuracy must reach the target, since one batch is noisy."""

_REWARD_MODEL_OF: dict[str, Kind] = {"step_ppo": "prm", "orm_ppo": "orm"}
"""The reward model that each of these policies learns by."""

Value = TypeVar("Value")


class RewardModelResults(Metrics):
    """The test accuracy of best-of-N under an arm's reward model, and of the vote among the same candidates."""

    kind: Kind
    best_of_n: list[float | None]
    vote: list[float | None]


class ArmResults(Estimate):
    """One arm's results. Its `mean` and its `interval` are those of `greedy`."""

    policy: str | None
    greedy: list[float | None]
    """The policy's greedy accuracy on the test problems."""
    validation: list[float | None]
    """The policy's greedy accuracy on the validation problems."""
    difference: Difference | None
    """`greedy` minus the baseline's, or None for the baseline itself."""
    rollouts_to_target: list[int | None]
    reward_model: RewardModelResults | None
    verification: list[Verification | None]
    """The verifiers on the policy's own candidates."""
    tests: dict[str, list[FurtherTest | None]] = Field(default_factory=dict)
    warnings: list[list[str] | None]
    failed: dict[str, str]
    """The error of each seed that failed."""


class Labels(Metrics):
    """What a run's first reward models learnt from."""

    solutions: int
    oracle_agreement: float | None


class AblationResults(Metrics):
    """An ablation's results. The fields with a default may be absent from an earlier release's."""

    format_version: Literal[1]
    seeds: list[int]
    baseline: str
    target: float
    arms: dict[str, ArmResults]
    generated_tokens: dict[str, list[int | None]] = Field(default_factory=dict)
    labels: dict[str, list[Labels | None]] = Field(default_factory=dict)

    @classmethod
    def read(cls, root: Path) -> "AblationResults":
        file = root / RESULTS_FILE
        try:
            return cls.model_validate(json.loads(file.read_bytes()))
        except ValueError as error:
            raise ConfigError(f"{file} is damaged: {error}") from None


def compare(
    arms: Sequence[str],
    seeds: Sequence[int],
    outcomes: Mapping[tuple[str, int], Run | str],
    baseline: str | None,
    target: float,
) -> AblationResults:
    """Gathers an ablation's results. `outcomes` has each finished run, or its error, by its arm and its seed."""
    if baseline is None or baseline not in arms:
        baseline = arms[0]
    finished = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Run)}
    errors = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, str)}
    runs = {arm: [finished.get((arm, seed)) for seed in seeds] for arm in arms}
    greedy = {arm: _each(runs[arm], lambda run: run.greedy.get(run.policy)) for arm in arms}

    def results_of(arm: str) -> ArmResults:
        own = runs[arm]
        policy = next((run.policy for run in own if run), None)
        results = ArmResults(
            policy=policy,
            greedy=greedy[arm],
            **estimate_mean(greedy[arm]).model_dump(),
            validation=_each(own, lambda run: run.validation.greedy.get(run.policy)),
            difference=None if arm == baseline else paired_gain(greedy[arm], greedy[baseline]),
            rollouts_to_target=_each(own, lambda run: _rollouts_over_rounds(target, run)),
            reward_model=_reward_model(own, policy),
            verification=_each(own, lambda run: run.verification if policy == "sft" else run.policy_verification),
            warnings=_each(own, lambda run: run.warnings),
            failed={str(seed): errors[arm, seed] for seed in seeds if (arm, seed) in errors},
        )
        names = dict.fromkeys(name for run in own if run for name in run.tests)
        if names:
            results.tests = {name: [run.tests.get(name) if run else None for run in own] for name in names}
        return results

    return AblationResults(
        format_version=1,
        seeds=list(seeds),
        baseline=baseline,
        target=target,
        arms={arm: results_of(arm) for arm in arms},
        generated_tokens={arm: _each(runs[arm], _generated_tokens) for arm in arms},
        labels={arm: _each(runs[arm], _labels) for arm in arms},
    )


def accuracies_of(verifier: str, verifications: Sequence[Verification | None]) -> list[float | None]:
    """Returns each seed's accuracy under one verifier, which is named by its field of `Verification`."""
    return [getattr(verification, verifier) if verification else None for verification in verifications]


def rollouts_to_reach(target: float, accuracies: Sequence[float], rollouts: int) -> int | None:
    """Returns the rollouts after which the iterations' `accuracies` first reached the target, or None if never."""
    for end in range(_WINDOW, len(accuracies) + 1):
        if fmean(accuracies[end - _WINDOW : end]) >= target:
            return end * rollouts // len(accuracies)
    return None


def _each(runs: Sequence[Run | None], measure: Callable[[Run], Value | None]) -> list[Value | None]:
    return [measure(run) if run else None for run in runs]


def _reward_model(runs: Sequence[Run | None], policy: str | None) -> RewardModelResults | None:
    if policy not in _REWARD_MODEL_OF:
        return None
    kind = _REWARD_MODEL_OF[policy]
    verifications = _each(runs, lambda run: run.verification)
    best_of_n, vote = accuracies_of(kind, verifications), accuracies_of("self_consistency", verifications)
    return RewardModelResults(kind=kind, best_of_n=best_of_n, vote=vote)


def _rollouts_over_rounds(target: float, run: Run) -> int | None:
    trainings = [own.ppo for own in run.every_round if own.ppo]
    accuracies = [accuracy for ppo in trainings for accuracy in ppo.accuracies]
    return rollouts_to_reach(target, accuracies, sum(ppo.rollouts for ppo in trainings))


def _labels(run: Run) -> Labels | None:
    if not run.sampling:
        return None
    agreement = run.labeling.oracle_agreement if run.labeling else None
    return Labels(solutions=run.sampling.distinct, oracle_agreement=agreement)


def _generated_tokens(run: Run) -> int | None:
    """Returns the tokens of a run's PPO, and of the sampling and labelling behind its reward model.

    It returns None if the run has no PPO, or if a stage did not count its tokens.
    """
    reward_model = _REWARD_MODEL_OF.get(run.policy)
    total = 0.0
    for own in run.every_round:
        if not own.ppo or own.ppo.generated_tokens is None:
            return None
        total += own.ppo.generated_tokens
        if not reward_model or not own.sampling:
            continue
        sampled = own.sampling.generated_tokens
        if sampled is None:
            return None
        if reward_model == "prm" and own.labeling:  # A PRM needs only the samples of the problems that were labelled.
            total += (own.labeling.problems or 0) / own.sampling.problems * sampled
            total += own.labeling.generated_tokens or 0
        else:
            total += sampled
    return round(total)
