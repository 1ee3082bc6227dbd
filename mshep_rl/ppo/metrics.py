"""Measures a PPO run, writes its metrics and samples in `--ckpt.output_dir`, and warns of misgrading and hacking."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mshep_rl.data import write_json, write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import RunError
from mshep_rl.ppo.flags import REWARDS_FILE, SavedRewards
from mshep_rl.ppo.rollout import Rollout
from mshep_rl.records import ANSWER_AS_GIVEN, step_fields
from mshep_rl.shaping import ResponseRewards
from mshep_rl.steps.split import ONE_STEP_WARNING

METRICS_FILE = "metrics.jsonl"
SAMPLES_FILE = "samples.jsonl"
VALIDATION_FILE = "validation.jsonl"
EVAL_SUCCESS = "eval_success"
"""The metric that holds the share of an agent's evaluation episodes that succeed."""

WINDOW = 10
"""The number of iterations that are averaged to look for hacking, since one batch is noisy."""
SHORT_WINDOW = 4
"""The length of a second window, which sees a quick change sooner."""
STANDARD_ERRORS = 3
ACCURACY_FALL = 0.05
STEP_GROWTH = 0.1
STEP_COLLAPSE = 0.4
OTHER_FORM_SHARE = 0.25
ONE_STEP_SHARE = 0.5
CUT_OFF_SHARE = 0.5

Row = dict[str, Any]
"""A line of one of these files. Each has an `iteration`, and OpenRLHF decides many of the other keys."""
Metrics = dict[str, float]
"""Numbers by the names under which they are logged. Ours start with `mshep/`, and stand beside OpenRLHF's own."""


@dataclass(frozen=True)
class RewardedBatch:
    """One iteration's rollouts, with the rewards that they were given."""

    rollouts: Sequence[Rollout]
    rewards: Sequence[ResponseRewards]
    length_reward: float
    """What OpenRLHF's length penalties added to the mean response's reward."""
    kl_reward: float
    """What its KL penalty added to the mean response's reward."""


class Journal:
    """The files that a run writes beside its model."""

    def __init__(self, folder: Path, rewards: SavedRewards, done: int) -> None:
        """Opens the files of a run that has finished `done` iterations. Later rows move to `*.superseded.jsonl`."""
        self._folder = folder
        write_json(folder / REWARDS_FILE, rewards)
        self._rewind(SAMPLES_FILE, done)
        self._rewind(VALIDATION_FILE, done)
        self._rows = self._rewind(METRICS_FILE, done)

    def add_metrics(self, iteration: int, status: dict[str, object]) -> str | None:
        """Saves the numbers in OpenRLHF's `status`, adds `mshep/hacking` to it, and returns a warning if one is due.

        The warning of hacking is repeated once a window while its cause lasts.
        """
        row: Row = {"iteration": iteration}
        row |= {name: value for name, value in status.items() if isinstance(value, int | float)}
        self._rows.append(row)
        hacking = hacking_warning(self._rows)
        status["mshep/hacking"] = row["mshep/hacking"] = float(hacking is not None)
        warning = grading_warning(row) if len(self._rows) == 1 else hacking
        warned_lately = any("warning" in earlier for earlier in self._rows[-WINDOW:])
        if warning and not warned_lately:
            row["warning"] = warning
        _append(self._folder / METRICS_FILE, [row])
        return row.get("warning")

    def add_samples(self, iteration: int, samples: Iterable[Row]) -> None:
        _append(self._folder / SAMPLES_FILE, ({"iteration": iteration, **sample} for sample in samples))

    def add_validation(self, iteration: int, metrics: Metrics) -> None:
        """Saves the metrics of OpenRLHF's evaluation, which has a pass@1 for each source of prompts.

        They replace any of the same iteration, which a resumed run evaluates again.
        """
        accuracies = [value for name, value in metrics.items() if name.endswith("_pass1")]
        if accuracies:
            self._rewind(VALIDATION_FILE, iteration - 1)
            row = {"iteration": iteration, "accuracy": metrics.get(EVAL_SUCCESS, fmean(accuracies)), **metrics}
            _append(self._folder / VALIDATION_FILE, [row])

    def _rewind(self, name: str, done: int) -> list[Row]:
        """Cuts a file back to its first `done` iterations, and returns their rows."""
        path = self._folder / name
        rows = follow_jsonl(path)()
        kept = [row for row in rows if row.get("iteration", math.inf) <= done]
        superseded = [row for row in rows if row.get("iteration", math.inf) > done]
        if superseded:
            _append(path.with_suffix(".superseded.jsonl"), superseded)
        if path.exists():
            write_jsonl(path, kept)  # This also drops a last row that a kill cut short.
        return kept


def _append(path: Path, rows: Iterable[Row]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)


def batch_metrics(batch: RewardedBatch) -> Metrics:
    """Returns means over the batch's responses, and a few counts. What was not measured is left out."""
    rollouts, rewards = batch.rollouts, batch.rewards
    facts = [rollout.facts for rollout in rollouts]
    metrics = {
        "accuracy": fmean(fact.correct for fact in facts),
        "no_answer": fmean(not fact.answered for fact in facts),
        "cut_off": fmean(rollout.cut_off for rollout in rollouts),
        "other_form": fmean(rollout.other_form for rollout in rollouts),
        "steps": fmean(len(fact.steps) for fact in facts),
        "one_step": fmean(len(fact.steps) == 1 for fact in facts),
        "past_context": fmean(rollout.past_context for rollout in rollouts),
        "reward": fmean(reward.total for reward in rewards),
        "step_reward": fmean(sum(reward.steps) for reward in rewards),
        "terminal_reward": fmean(reward.terminal for reward in rewards),
        **{f"{term}_reward": fmean(reward.terms[term] for reward in rewards) for term in rewards[0].terms},
        "length_reward": batch.length_reward,
        "kl_reward": batch.kl_reward,
        "steps_paid": sum(abs(value) > 1e-9 for reward in rewards for value in _from_the_prm(reward)),
        "grader_timeouts": sum(rollout.grader_timeout for rollout in rollouts),
    }
    step_scores = [fact.step_scores for fact in facts if fact.step_scores]
    if step_scores:
        metrics["step_score"] = fmean(score for scores in step_scores for score in scores)
        metrics["lowest_step_score"] = fmean(min(scores) for scores in step_scores)
    if rollouts[0].episode:
        metrics["environment_reward"] = fmean(math.fsum(fact.turn_rewards or ()) for fact in facts)
    orm_scores = [fact.orm_score for fact in facts if fact.orm_score is not None]
    if orm_scores:
        metrics["orm_score"] = fmean(orm_scores)
    completions = sum(rollout.value_completions for rollout in rollouts)
    if completions:
        metrics["value_completions"] = completions
        metrics["value_tokens"] = sum(rollout.value_tokens for rollout in rollouts)
    return {f"mshep/{name}": value for name, value in metrics.items()}


def _from_the_prm(rewards: ResponseRewards) -> Sequence[float]:
    """Returns what a PRM's scores did to each step: its credit, or else its reward less the environment's."""
    if rewards.credit is None and rewards.turns:
        return [whole - turn for whole, turn in zip(rewards.steps, rewards.turns, strict=True)]
    return rewards.credit or rewards.steps


def choose_samples(batch: RewardedBatch) -> list[Row]:
    """Returns the responses with the highest reward, the highest among wrong ones, the median and the lowest."""
    ranked = sorted(range(len(batch.rollouts)), key=lambda index: -batch.rewards[index].total)
    wrong = [index for index in ranked if not batch.rollouts[index].facts.correct]
    chosen = dict.fromkeys([ranked[0], *wrong[:1], ranked[len(ranked) // 2], ranked[-1]])
    return [_as_scored_solution(batch.rollouts[index], batch.rewards[index]) for index in chosen]


def _as_scored_solution(rollout: Rollout, rewards: ResponseRewards) -> Row:
    facts = rollout.facts
    row: Row = {
        "problem": rollout.problem,
        "answer": rollout.answer,
        **step_fields(facts.steps),
        "correct": facts.correct,
        "cut_off": rollout.cut_off,
        "answered": facts.answered,
        "step_scores": facts.step_scores,
        "score": facts.orm_score,
        "step_ends": rollout.step_ends,
        "step_rewards": rewards.steps,
    }
    if rollout.episode:
        row.pop("joined_as_is", None)
        row |= rollout.episode.fields() | {"done": not rollout.cut_off} | rollout.start
    if rewards.credit is not None:
        row["step_credit"] = rewards.credit
    row["terminal_reward"] = rewards.terminal
    row[ANSWER_AS_GIVEN] = True  # The gold answer has been read once already.
    return row


def grading_warning(first_batch: Mapping[str, float]) -> str | None:
    """Returns a warning if the first batch looks misgraded. Accuracy that starts at 0 cannot fall to show it."""
    if "mshep/environment_reward" in first_batch:
        return _episodes_warning(first_batch)
    other_form = first_batch["mshep/other_form"]
    if other_form > OTHER_FORM_SHARE:
        return (
            f"{other_form:.0%} of the responses state an answer in another form than the task's, which counts as none. "
            "Unless the policy is meant to learn that form, change the task's answer_form."
        )
    if not first_batch["mshep/accuracy"]:
        return (
            f"No response of the first batch is right, and {first_batch['mshep/cut_off']:.0%} were cut off. "
            "Compare the responses with their gold answers in samples.jsonl."
        )
    one_step = first_batch.get("mshep/one_step", 0)
    if one_step > ONE_STEP_SHARE and "mshep/step_score" in first_batch:
        return f"{one_step:.0%} of the responses {ONE_STEP_WARNING}"
    return None


def _episodes_warning(first_batch: Mapping[str, float]) -> str | None:
    if first_batch["mshep/cut_off"] > CUT_OFF_SHARE:
        return (
            f"{first_batch['mshep/cut_off']:.0%} of the first batch's episodes were cut off, and are not done. "
            "--rollout.max_new_tokens limits a turn, and --data.max_len an episode."
        )
    if not (first_batch["mshep/accuracy"] or first_batch["mshep/reward"]):
        return "No episode of the first batch succeeds, and their mean reward is 0. Read them in samples.jsonl."
    return None


def hacking_warning(rows: Sequence[Metrics]) -> str | None:
    """Returns a warning if the last window of iterations, set against any earlier one, shows reward hacking.

    The reward must have risen while accuracy fell, or the step count grew or collapsed, each by more than the noise.
    """
    return _compare_windows(rows, WINDOW) or _compare_windows(rows, SHORT_WINDOW)


def _compare_windows(rows: Sequence[Metrics], size: int) -> str | None:
    if len(rows) < 2 * size:
        return None
    reward = _Trend(rows, "mshep/reward", size)
    accuracy = _Trend(rows, "mshep/accuracy", size)
    steps = _Trend(rows, "mshep/steps", size)
    rose = reward.change > reward.noise
    fell = -accuracy.change > np.maximum(accuracy.noise, ACCURACY_FALL)
    grew = steps.change > np.maximum(steps.noise, STEP_GROWTH * steps.earlier)
    collapsed = -steps.change > np.maximum(steps.noise, STEP_COLLAPSE * steps.earlier)
    suspect_windows = np.flatnonzero(rose & (fell | grew | collapsed)).tolist()
    if not suspect_windows:
        return None

    start = max(suspect_windows, key=lambda window: (fell[window], reward.change[window]))
    signs = []
    if fell[start]:
        signs.append(f"accuracy fell from {accuracy.earlier[start]:.0%} to {accuracy.now:.0%}")
    if grew[start] or collapsed[start]:
        verb = "grew" if grew[start] else "collapsed"
        signs.append(f"steps a response {verb} from {steps.earlier[start]:.1f} to {steps.now:.1f}")
    return (
        f"The reward may be hacked: from iterations {_span(rows[start : start + size])} to {_span(rows[-size:])}, "
        f"it rose from {reward.earlier[start]:.2f} to {reward.now:.2f} while {' and '.join(signs)}. "
        "Read the wrong responses with the highest advantages: mshep inspect FOLDER --wrong"
    )


class _Trend:
    """One metric's mean in the last window of iterations, beside its mean in each earlier window."""

    def __init__(self, rows: Sequence[Metrics], key: str, size: int) -> None:
        series = np.array([row[key] for row in rows], float)
        windows = sliding_window_view(series[:-size], size)
        last = series[-size:]
        self.earlier = windows.mean(axis=1)
        self.now = last.mean()
        self.change = self.now - self.earlier
        if size == WINDOW:
            self.noise = STANDARD_ERRORS * np.sqrt((windows.var(axis=1, ddof=1) + last.var(ddof=1)) / size) + 1e-9
        else:  # So few iterations cannot tell their own noise. How far each is from its neighbours' line can.
            variance = np.square(np.diff(series, 2)).mean() / 6
            self.noise = (STANDARD_ERRORS + 1) * np.sqrt(2 * variance / size) + 1e-9


def _span(rows: Sequence[Metrics]) -> str:
    return f"{rows[0]['iteration']}-{rows[-1]['iteration']}"


def weight_change(before: str, after: Path) -> float | None:
    """Returns ‖after − before‖ / ‖before‖ over all weights, at the precision that `after` was saved in.

    `before` is a folder or a hub name. The result is None if its files hold no weights under the same names.
    """
    from transformers.utils import cached_file

    old = _shards_by_tensor(Path(cached_file(before, "config.json", local_files_only=True)).parent)
    new = _shards_by_tensor(after)
    if new and not old.keys() & new.keys():
        return None
    moved = size = 0.0
    for name in sorted(old.keys() & new.keys()):
        trained = new[name].get_tensor(name)
        start = old[name].get_tensor(name).to(trained.dtype).float()
        moved += (trained.float() - start).square().sum().item()
        size += start.square().sum().item()
    if not (size and math.isfinite(moved)):
        raise RunError(f"PPO saved no usable weights in {after}: they are missing, NaN or infinite")
    return math.sqrt(moved / size)


def _shards_by_tensor(folder: Path) -> dict[str, Any]:
    """Returns, for each tensor's name, the open file that holds it."""
    from safetensors import safe_open

    shards = [safe_open(path, "pt") for path in folder.glob("*.safetensors")]
    return {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118
