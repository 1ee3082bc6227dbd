"""A PPO run's files, and the warning of reward hacking."""

import json

import numpy as np
import pytest

from mshep_rl.ppo.metrics import VALIDATION_FILE, WINDOW, Journal, grading_warning, hacking_warning

SOUND = {"mshep/accuracy": 0.5, "mshep/other_form": 0.1, "mshep/cut_off": 0.0}


def history(reward, accuracy, steps, seed=0, iterations=60):
    """Returns rows in which each metric runs through the given points, with the noise of a batch of 64."""
    rng, at = np.random.default_rng(seed), np.linspace(0, 1, iterations)
    series = {
        f"mshep/{name}": np.interp(at, np.linspace(0, 1, len(points)), points) + rng.normal(0, noise, iterations)
        for name, points, noise in (("reward", reward, 0.25), ("accuracy", accuracy, 0.06), ("steps", steps, 0.2))
    }
    return [
        SOUND | {"iteration": k + 1} | {name: float(values[k]) for name, values in series.items()}
        for k in range(iterations)
    ]


@pytest.mark.parametrize(
    ("accuracy", "steps", "said", "unsaid"),
    [
        ([0.5, 0.1], [6], "accuracy fell", "grew"),
        ([0.4, 0.9, 0.6], [6], "accuracy fell", "grew"),  # From its peak, though not to where it began.
        ([0.5], [6, 9], "steps a response grew", "fell"),
        ([0.5], [6, 1], "steps a response collapsed", "fell"),
    ],
)
def test_reward_that_rises_for_the_wrong_reason_is_warned_of(accuracy, steps, said, unsaid):
    warning = hacking_warning(history([4, 8], accuracy, steps))
    assert said in warning and unsaid not in warning


@pytest.mark.parametrize(("accuracy", "steps"), [([0.5], [6, 5, 1]), ([0.6, 0.5, 0], [6]), ([0.5], [6, 7, 12])])
def test_a_quick_hack_is_warned_of_within_10_iterations(accuracy, steps):
    assert all(hacking_warning(history([4, 5, 8], accuracy, steps, seed, iterations=10)) for seed in range(5))


@pytest.mark.parametrize(
    ("reward", "accuracy", "steps"),
    [([4, 8], [0.4, 0.9], [6]), ([4], [0.5], [6]), ([8, 4], [0.9, 0.1], [6, 9]), ([4, 8], [0.5, 0.6], [9, 6])],
)
def test_learning_noise_and_a_plain_collapse_are_not_warned_of(reward, accuracy, steps):
    for seed in range(5):
        rows = history(reward, accuracy, steps, seed)
        assert not any(hacking_warning(rows[:count]) for count in range(len(rows) + 1))


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"mshep/other_form": 0.9}, "90% of the responses state an answer in another form"),
        ({"mshep/accuracy": 0}, "No resp"),
    ],
)
def test_a_first_batch_that_looks_misgraded_is_warned_of(tmp_path, metrics, message):
    assert Journal(tmp_path, {}, done=0).add_metrics(1, dict(SOUND)) is None
    assert message in Journal(tmp_path, {}, done=0).add_metrics(1, SOUND | metrics)


def test_rollouts_of_one_step_are_warned_of_only_where_steps_are_scored():
    row = {"mshep/other_form": 0, "mshep/accuracy": 1, "mshep/one_step": 0.75}
    assert grading_warning(row) is None
    assert "75%" in grading_warning(row | {"mshep/step_score": 1})


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_warning_comes_once_a_window_and_survives_a_resume(tmp_path):
    rows = history([4, 12], [0.9, 0], [6, 12], iterations=40)
    first = Journal(tmp_path, {}, done=0)
    warned = [row["iteration"] for row in rows[:15] if first.add_metrics(row["iteration"], dict(row))]
    second = Journal(tmp_path, {}, done=15)
    warned += [row["iteration"] for row in rows[15:] if second.add_metrics(row["iteration"], dict(row))]
    assert warned == list(range(warned[0], 41, WINDOW)) and warned[0] < 15
    marks = [row["mshep/hacking"] for row in read(tmp_path / "metrics.jsonl")]
    assert not any(marks[: warned[0] - 1]) and all(marks[15:])


def test_rows_past_the_checkpoint_are_set_aside_and_a_half_written_one_is_dropped(tmp_path):
    journal = Journal(tmp_path, {}, done=0)
    for iteration in (1, 2, 3):
        journal.add_metrics(iteration, SOUND | {"loss": 1.0, "generated_samples": ["text", 0]})
        journal.add_samples(iteration, [{"steps": ["é"]}])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 4, "lo')
    Journal(tmp_path, {}, done=2).add_metrics(3, SOUND | {"loss": 2.0})
    assert [(row["iteration"], row["loss"]) for row in read(tmp_path / "metrics.jsonl")] == [(1, 1), (2, 1), (3, 2)]
    assert read(tmp_path / "samples.superseded.jsonl") == [{"iteration": 3, "steps": ["é"]}]


def test_an_iteration_that_is_evaluated_again_has_one_point(tmp_path):
    first = Journal(tmp_path, {}, done=0)
    for iteration in (2, 4, 6):
        first.add_validation(iteration, {"eval_default_pass1": 0.25})
    Journal(tmp_path, {}, done=4).add_validation(4, {"eval_default_pass1": 0.5})
    rows = read(tmp_path / VALIDATION_FILE)
    assert [(row["iteration"], row["accuracy"]) for row in rows] == [(2, 0.25), (4, 0.5)]
