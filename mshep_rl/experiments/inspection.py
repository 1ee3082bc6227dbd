"""Finds PPO's sample of a batch, and puts it into tables and sentences, for `mshep inspect` and for the report."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean

from mshep_rl.errors import ConfigError
from mshep_rl.experiments.summary import Table
from mshep_rl.ppo.batch_samples import SAMPLES_FOLDER, BatchSample, SampledResponse, read_sample, saved_iterations
from mshep_rl.ppo.flags import REWARDS_FILE
from mshep_rl.ppo.metrics import METRICS_FILE, SAMPLES_FILE
from mshep_rl.runtime.credentials import HIDDEN, redact

_PPO_STAGE = re.compile(r"ppo(?:_(\d+))?(\.partial)?")


def find_ppo_folder(folder: Path) -> Path:
    """Returns the folder that PPO writes in: this one, its unfinished form, or that of a run's latest round."""
    stages = {}
    for path in folder.glob("ppo*"):
        name = _PPO_STAGE.fullmatch(path.name)
        if name:
            stages[int(name[1] or 1), bool(name[2])] = path
    for candidate in (folder, Path(f"{folder}.partial"), *(stages[key] for key in sorted(stages, reverse=True))):
        if any((candidate / name).exists() for name in (SAMPLES_FOLDER, METRICS_FILE, REWARDS_FILE)):
            return candidate
    raise ConfigError(
        f"PPO has written nothing in {folder}. Give the launcher's --ckpt.output_dir, the folder of a run that has "
        "reached PPO, or an ablation's ARM/seed-K"
    )


def load_sample(folder: Path, iteration: int | None) -> BatchSample:
    """Returns the sample of an iteration, or of the latest one."""
    saved = saved_iterations(folder)
    if not saved:
        if not (folder / METRICS_FILE).exists() or not (folder / METRICS_FILE).stat().st_size:
            raise ConfigError(f"PPO has not finished an iteration in {folder}")
        raise ConfigError(
            f"{folder} has no {SAMPLES_FOLDER}/: an earlier release trained it, or they were deleted. "
            f"Its {SAMPLES_FILE} has some responses with their step rewards"
        )
    if iteration is None:
        return read_sample(folder, saved[-1])
    if iteration not in saved:
        nearest = min(saved, key=lambda other: abs(other - iteration))
        raise ConfigError(
            f"{folder} has no sample of iteration {iteration}. "
            f"It has {len(saved)} from {saved[0]} to {saved[-1]}, and the nearest is {nearest}"
        )
    return read_sample(folder, iteration)


def wrong_responses(sample: BatchSample) -> list[SampledResponse]:
    """Returns the sample's wrong responses, from the highest mean advantage down."""
    return sorted((each for each in sample.responses if not each.correct), key=lambda each: each.wrong_rank or 0)


def group_of(response: SampledResponse, sample: BatchSample) -> list[SampledResponse]:
    """Returns the response, and then the others to its prompt."""
    return [response, *(each for each in sample.responses if each.group == response.group and each is not response)]


def describe_sample(sample: BatchSample) -> str:
    return (
        f"Iteration {sample.iteration} had {sample.batch_responses} responses, {sample.batch_wrong} of them wrong. "
        f"The sample has {len(sample.responses)}."
    )


def describe_response(response: SampledResponse) -> str:
    orm_score = "" if response.orm_score is None else f", ORM score {response.orm_score:.3f}"
    return (
        f"Response {response.number}: {_verdict(response)}{orm_score}, reward {_signed(response.total_reward)}, "
        f"mean advantage {_signed(response.mean_advantage)}"
    )


def responses_table(responses: Sequence[SampledResponse]) -> Table:
    """Returns a row for each response. `rank` is a wrong one's place by advantage among those of the whole batch."""
    rows = [
        {
            "response": str(response.number),
            "prompt": str(response.group),
            "verdict": _verdict(response),
            "rank": str(response.wrong_rank or ""),
            "tokens": str(response.length),
            "lowest score": f"{min(response.step_scores):.3f}" if response.step_scores else "",
            "reward": _signed(response.total_reward),
            "mean advantage": _signed(response.mean_advantage),
        }
        for response in responses
    ]
    return _table(rows)


def steps_table(response: SampledResponse) -> Table:
    """Returns a row for each step, with the sum of its tokens' rewards and the mean of their advantages."""
    texts = token_texts(response)
    rows = []
    for step, (before, end) in enumerate(pairwise([-1, *response.step_ends])):
        places = [place for place in range(before + 1, end + 1) if response.is_action[place]]
        advantages = [response.advantages[place] or 0.0 for place in places]
        rows.append(
            {
                "step": str(step + 1),
                "score": f"{response.step_scores[step]:.3f}" if response.step_scores else "",
                "blame": _signed(response.step_credit[step]) if response.step_credit else "",
                "reward": _signed(sum(response.rewards[place] or 0.0 for place in places)),
                "mean advantage": _signed(fmean(advantages)) if places else "",
                "text": repr("".join(texts[place] for place in places)),
            }
        )
    return _table(rows)


def tokens_table(response: SampledResponse) -> Table:
    """Returns a row for each token. Its text is quoted, which shows its spaces and spells out control characters."""
    ending = steps_by_token(response)
    by_token = {
        "reward": response.rewards,
        "KL": response.kl,
        "value": response.values,
        "credit": response.credit,
        "advantage": response.advantages,
    }
    rows = []
    for place, text in enumerate(token_texts(response)):
        row = {"token": repr(text), "step: score": ending.get(place, "")}
        row |= {name: _signed(numbers[place]) for name, numbers in by_token.items() if numbers}
        terms = [
            f"{name} {_signed(term[place])}" for name, term in response.terms.items() if round(term[place] or 0, 3)
        ]
        row["terms of the reward"] = ", ".join(terms) if response.is_action[place] else "(observation)"
        rows.append(row)
    return _table(rows)


def steps_by_token(response: SampledResponse) -> dict[int, str]:
    """Returns, for each token on which steps end, their numbers and their scores."""
    ending: dict[int, list[str]] = {}
    for step, end in enumerate(response.step_ends):
        score = f": {response.step_scores[step]:.3f}" if response.step_scores else ""
        ending.setdefault(end, []).append(f"{step + 1}{score}")
    return {end: ", ".join(steps) for end, steps in ending.items()}


def token_texts(response: SampledResponse) -> list[str]:
    """Returns the tokens, with those from the first secret to the last hidden. No single token would look like one."""
    text = "".join(response.tokens)
    redacted = redact(text)
    if redacted == text:
        return response.tokens
    start = _shared_start(text, redacted)
    stop = len(text) - _shared_start(text[::-1], redacted[::-1])
    spans = pairwise(accumulate(map(len, response.tokens), initial=0))
    return [HIDDEN if left < stop and right > start else text[left:right] for left, right in spans]


def _shared_start(one: str, other: str) -> int:
    """Returns the number of characters before the first that differs."""
    return next((place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)


def _table(rows: list[dict[str, str]]) -> Table:
    """Leaves out the columns that are empty in every row."""
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    return Table(header, [[row[name] for name in header] for row in rows])


def _verdict(response: SampledResponse) -> str:
    if response.correct:
        return "right"
    if response.cut_off:
        return "cut off"
    return "wrong" if response.answered else "no answer"


def _signed(number: float | None) -> str:
    return "" if number is None else f"{round(number, 3) + 0.0:+.3f}"  # Adding 0.0 turns -0.0 into 0.0.
