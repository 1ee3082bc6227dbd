"""The sample of each iteration's batch that PPO saves for `mshep inspect`: its format, and its files.

`openrlhf/recording.py` draws the sample. Each iteration has one gzipped JSON file, which appears whole or not at all.
"""

import gzip
import zlib
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from mshep_rl.errors import DataError
from mshep_rl.runtime.files import atomic_write

SAMPLES_FOLDER = "batch-samples"
MOST_BYTES = 2**29
"""Once a run's samples take more disk than this, the older iterations are thinned out."""
_SUFFIX = ".json.gz"

ByToken = list[float | None]
"""A number for each token of a response. A token that the environment wrote has None."""


class SampledResponse(BaseModel):
    """One response as it went into the loss. If the sample had no room for its tokens, its lists of them are empty."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    number: int
    """Its place in the batch, from 1."""
    group: int
    """The place of its prompt in the batch, from 1."""
    problem: str
    """The problem, or what an environment showed first."""
    answer: str | None
    """The gold answer."""
    correct: bool
    answered: bool
    cut_off: bool
    wrong_rank: int | None
    """For a wrong response, its place by `mean_advantage` among all the wrong ones of the batch. The highest has 1."""
    length: int
    """The number of tokens that the policy wrote."""
    total_reward: float
    mean_advantage: float
    """The mean over the policy's tokens."""
    orm_score: float | None
    step_scores: list[float] | None
    step_credit: list[float] | None
    """Under `blame`, all that each step's advantage gets from the PRM, through `rewards` and `credit` together."""

    step_ends: list[int] = []
    """For each step, the index in `tokens` of its last token."""
    token_ids: list[int] = []
    tokens: list[str] = []
    """The text that each token adds. A character of several tokens stands on the last of them."""
    is_action: list[bool] = []
    """Whether the policy wrote each token. The others are an environment's observations, which the loss leaves out."""
    rewards: ByToken = []
    """The rewards that the estimator was given."""
    terms: dict[str, ByToken] = {}
    """The parts that add up to `rewards`. A part that is 0 on every token is left out."""
    kl: ByToken | None = None
    """The estimate of the KL from the reference model, before its coefficient. None if there is no such model."""
    values: ByToken | None = None
    """The critic's values. None if there is no critic."""
    credit: ByToken | None = None
    """Under `blame`, what is added to the estimator's advantages before whitening. It is no part of `rewards`."""
    advantages: ByToken = []
    """The advantages in the policy's loss, after whitening."""


class BatchSample(BaseModel):
    """Some whole groups of one iteration's batch, in the batch's order."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format_version: int = 1
    iteration: int
    batch_responses: int
    """The number of responses in the whole batch."""
    batch_wrong: int
    """The number of wrong ones among them."""
    responses: list[SampledResponse]


class SampleWriter:
    """Saves a run's samples, and keeps them within `MOST_BYTES`."""

    def __init__(self, ppo_folder: Path, done: int) -> None:
        """Opens the samples of a run that has finished `done` iterations, and deletes those of later ones."""
        self._folder = ppo_folder
        self._sizes: dict[int, int] = {}
        for iteration in saved_iterations(ppo_folder):
            if iteration <= done:
                self._sizes[iteration] = _path(ppo_folder, iteration).stat().st_size
            else:
                _path(ppo_folder, iteration).unlink()

    def add(self, sample: BatchSample) -> None:
        """Saves a sample. Past the limit, the older half of the samples is thinned out evenly, and the first stays."""
        packed = gzip.compress(sample.model_dump_json().encode(), compresslevel=1, mtime=0)
        with atomic_write(_path(self._folder, sample.iteration)) as partial:
            partial.write_bytes(packed)
        self._sizes[sample.iteration] = len(packed)
        while sum(self._sizes.values()) > MOST_BYTES and len(self._sizes) > 2:
            kept = list(self._sizes)
            gaps_left = {kept[k]: kept[k + 1] - kept[k - 1] for k in range(1, len(kept) // 2 + 1)}
            iteration = min(gaps_left, key=gaps_left.__getitem__)
            _path(self._folder, iteration).unlink(missing_ok=True)
            del self._sizes[iteration]


def saved_iterations(ppo_folder: Path) -> list[int]:
    """Lists the iterations that have a sample, in order."""
    names = (path.name.removesuffix(_SUFFIX) for path in (ppo_folder / SAMPLES_FOLDER).glob(f"*{_SUFFIX}"))
    return sorted(int(name) for name in names if name.isdecimal())


def read_sample(ppo_folder: Path, iteration: int) -> BatchSample:
    path = _path(ppo_folder, iteration)
    try:
        return BatchSample.model_validate_json(gzip.decompress(path.read_bytes()))
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError):
        raise DataError(f"{path} is damaged, or is of a later release. Delete it, and the others can be read") from None


def _path(ppo_folder: Path, iteration: int) -> Path:
    return ppo_folder / SAMPLES_FOLDER / f"{iteration:06d}{_SUFFIX}"
