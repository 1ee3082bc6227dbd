import json

import pytest

from mshep_rl.data import write_jsonl
from tests.helpers import mshep

STEPS = ["[red]1 + 1[/red] is 2\n", "The answer is: 2"]


@pytest.fixture
def records(tmp_path):
    row = {"problem": "1+1?", "answer": "2", "steps": STEPS}
    rows = [
        row | {"step_scores": [0.25, 0.75]},
        row | {"problem": "Another?", "step_scores": [0, 0]},
        row | {"step_scores": [1, 1], "cut_off": True},
        row | {"problem": "Unscored?", "step_rewards": [0, 0]},
    ]
    write_jsonl(tmp_path / "scored.jsonl", rows)
    return tmp_path / "scored.jsonl"


def shape(tmp_path, yaml, arguments):
    (tmp_path / "s.yaml").write_text(yaml)
    return json.loads(mshep(f"shape {tmp_path}/s.yaml {arguments} --json").stdout)


def test_scores():
    shown = json.loads(mshep("shape clip --scores 0.9,0.8,0.25 --correct --json").stdout)
    assert shown == {"step_rewards": [0, 0, -0.25], "terminal_reward": 1}


def test_a_record_shows_each_steps_text_score_reward_and_return(records):
    rows = [
        [cell.strip() for cell in line.split("│")[1:-1]] for line in mshep(f"shape clip {records}").stdout.splitlines()
    ]
    assert [row for row in rows if row] == [
        ["1  [red]1 + 1[/red] is 2", "0.250", "-0.250", "+0.750"],
        ["2  The answer is: 2", "0.750", "+0.000", "+1.000"],
        ["terminal", "", "+1.000", ""],
    ]


def test_no_advantage_is_shown_under_gae_whose_critic_a_record_lacks(records):
    result = mshep(f"shape clip {records}")
    assert "advantage" not in result.stdout and "gae needs a critic" in result.stderr
    assert json.loads(mshep(f"shape clip {records} --json").stdout)["advantages"] is None


def test_an_advantage_that_ppo_would_whiten_is_headed_so(records, tmp_path):
    (tmp_path / "s.yaml").write_text("{step: {}, advantage: {estimator: reinforce}}")
    assert "whitening" in mshep(f"shape {tmp_path}/s.yaml {records}").stdout


def test_a_records_group_is_the_rows_with_its_id(records, tmp_path):
    yaml = "step: {transforms: [{type: clip, at: group_mean}]}"
    assert shape(tmp_path, yaml, records)["step_rewards"] == [-0.5, 0]
    assert "at least two responses" in mshep(f"shape {tmp_path}/s.yaml {records} --row 2").stderr
    assert "lack the rest of their group" in mshep(f"shape {tmp_path}/s.yaml {records} --row 4").stderr


def test_a_cut_off_record_has_no_answer(records, tmp_path):
    assert (
        shape(tmp_path, "terminal: {outcome_weight: 1, no_answer: -2}", f"{records} --row 3")["terminal_reward"] == -2
    )


def test_returns_are_discounted_on_the_step_clock_and_say_so_when_they_are_not(records, tmp_path):
    assert shape(tmp_path, "{step: {}, advantage: {gamma: 0.5, clock: step}}", records)["returns"] == [0.625, 0.75]
    assert shape(tmp_path, "{step: {}, advantage: {gamma: 0.5}}", records)["undiscounted_returns"] == [1, 0.75]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip", "give --scores or a file"),
        ("clip --scores 0.5,nan", "not a probability"),
        ("clip --scores 0.5;0.2", "separated by commas"),
        ("orm --correct", "no ORM score"),
        ("clip {} --correct", "brings its own facts"),
        ("clip {} --row 4", "row 4: step.weight is set, but there are no step scores"),
        ("clip {} --row 5", "has 4 rows"),
    ],
)
def test_bad_input_is_refused(records, arguments, message):
    result = mshep("shape " + arguments.format(records))
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_mshep_shape_weighs_a_sample_of_ppos_by_its_recorded_tokens(tmp_path):
    row = {"problem": "p", "steps": ["a", "b"], "correct": False, "step_scores": [0.9, 0.1]}
    (tmp_path / "samples.jsonl").write_text(json.dumps(row | {"step_ends": [2, 3], "step_rewards": [0, 0]}))
    shown = json.loads(mshep(f"shape default {tmp_path}/samples.jsonl --json").stdout)
    assert shown["step_credit"] == pytest.approx([0.2, -0.6])


GROUP_SCORES, OUTCOMES = [(0.4, -0.2), (0.1, 0.1, -0.5), (0.3,)], [1, 0, 1]


@pytest.mark.parametrize(
    ("estimator", "baseline", "outcome_weight", "expected"),
    [
        ("rloo", "total", 1, [[0.7, 0.3], [-1.55, -1.65, -1.75], [0.85]]),
        ("rloo", "by_step", 1, [[0.7, 1.0], [-1.55, -0.8, -0.5], [0.85]]),
        ("group_norm", "pooled", 0, [[0.4008, -0.7014], [-1.2024, -1.4028, -1.6032], [0.8016]]),
    ],
)
def test_mshep_shape_gives_a_records_advantages(estimator, baseline, outcome_weight, expected, tmp_path):
    rows = [
        {
            "id": "a",
            "problem": "p",
            "answer": "1",
            "steps": ["s"] * len(own),
            "step_scores": own,
            "correct": bool(right),
        }
        for own, right in zip(GROUP_SCORES, OUTCOMES, strict=True)
    ]
    write_jsonl(tmp_path / "group.jsonl", rows)
    advantage = {"estimator": estimator, "baseline": baseline}
    config = {"step": {}, "terminal": {"outcome_weight": outcome_weight}, "advantage": advantage}
    (tmp_path / "shaping.yaml").write_text(json.dumps(config))
    for row, own in enumerate(expected, 1):
        printed = mshep(f"shape {tmp_path}/shaping.yaml {tmp_path}/group.jsonl --row {row} --json").stdout
        assert json.loads(printed)["advantages"] == pytest.approx(own, abs=1e-4)
