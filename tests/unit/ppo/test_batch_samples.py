import math
from itertools import pairwise
from pathlib import Path

import pytest

from mshep_rl.errors import DataError
from mshep_rl.ppo import batch_samples
from mshep_rl.ppo.batch_samples import SAMPLES_FOLDER, SampleWriter, read_sample, saved_iterations
from tests.unit.ppo.fakes import sampled_response, save_sample


def test_a_resumed_run_keeps_no_sample_of_a_superseded_iteration(tmp_path):
    samples = [save_sample(tmp_path, iteration) for iteration in (1, 2, 3, 4)]
    SampleWriter(tmp_path, done=2)
    assert [read_sample(tmp_path, iteration) for iteration in saved_iterations(tmp_path)] == samples[:2]


def test_an_iteration_is_not_listed_while_it_is_being_written(tmp_path, monkeypatch):
    save_sample(tmp_path, 1)
    listed, write = [], Path.write_bytes

    def write_and_look(path, data):
        write(path, data)
        listed.append(saved_iterations(tmp_path))

    monkeypatch.setattr(Path, "write_bytes", write_and_look)
    save_sample(tmp_path, 2)
    assert [*listed, saved_iterations(tmp_path)] == [[1], [1, 2]]


def test_a_long_run_stays_within_the_limit_by_thinning_its_older_iterations(tmp_path, monkeypatch):
    sample = save_sample(tmp_path, 1)
    (first,) = (tmp_path / SAMPLES_FOLDER).iterdir()
    limit = 40 * first.stat().st_size
    monkeypatch.setattr(batch_samples, "MOST_BYTES", limit)
    for done in (1, 100):  # It resumes once.
        writer = SampleWriter(tmp_path, done)
        for iteration in range(done + 1, done + 100):
            writer.add(sample.model_copy(update={"iteration": iteration}))
            assert sum(path.stat().st_size for path in first.parent.iterdir()) <= limit
    kept = saved_iterations(tmp_path)
    assert kept[0] == 1 and kept[-15:] == list(range(185, 200))
    assert max(later - earlier for earlier, later in pairwise(kept)) <= 20


def test_a_diverged_batch_is_saved_as_it_was(tmp_path):
    save_sample(tmp_path, 1, [sampled_response(1, math.nan, values=[math.inf, 0, None, 0])])
    (response,) = read_sample(tmp_path, 1).responses
    assert math.isnan(response.advantages[0]) and response.values == [math.inf, 0, None, 0]


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: b"", lambda data: data[::-1]])
def test_a_damaged_file_is_named(tmp_path, damage):
    save_sample(tmp_path, 1)
    (path,) = (tmp_path / SAMPLES_FOLDER).iterdir()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=f"{path.name} is damaged"):
        read_sample(tmp_path, 1)
