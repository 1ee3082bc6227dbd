import json
import math

import pytest

from tests.helpers import mshep, unpack_saved
from tests.unit.cli.test_cli import loaded_by
from tests.unit.ppo.fakes import sampled_response, save_sample


@pytest.fixture
def folder(tmp_path):
    for iteration in (1, 2, 6):
        save_sample(tmp_path / "ppo", iteration)
    return tmp_path / "ppo"


def as_json(line):
    return json.loads(mshep(f"inspect {line} --json").stdout)


def lines(line):
    return [" ".join(text.split()) for text in mshep(f"inspect {line}").stdout.splitlines()]


def test_json_has_a_reward_and_an_advantage_for_each_token(folder):
    responses = as_json(folder)["responses"]
    assert [[len(each[key]) for key in ("tokens", "rewards", "advantages")] for each in responses] == [[4, 4, 4]] * 4


@pytest.mark.parametrize(("options", "iteration"), [("", 6), ("--iteration 2", 2)])
def test_the_iteration_is_the_latest_unless_one_is_picked(folder, options, iteration):
    assert as_json(f"{folder} {options}")["iteration"] == iteration


@pytest.mark.parametrize(("options", "numbers"), [("--wrong", [5, 6, 2]), ("--response 2", [2, 1])])
def test_the_options_choose_and_order_the_responses(folder, options, numbers):
    assert [each["number"] for each in as_json(f"{folder} {options}")["responses"]] == numbers


def test_a_response_is_shown_beside_its_group_by_step_and_by_token(folder):
    shown = lines(f"{folder} --wrong")
    assert shown[shown.index("Response 5: wrong, reward +0.250, mean advantage +0.500") + 1 :] == [
        "Problem: problem 3",
        "Gold answer: 7",
        "",
        "response prompt verdict rank tokens lowest score reward mean advantage",
        "5 3 wrong 1 3 0.200 +0.250 +0.500",
        "6 3 wrong 2 3 0.200 +0.250 +0.000",
        "",
        "step score reward mean advantage text",
        r"1 0.900 +0.250 +1.000 'look\n'",
        "2 0.200 +0.000 -0.500 ' 7'",
        "",
        "token step: score reward KL value advantage terms of the reward",
        "'look' -0.250 +2.500 +0.100 +1.500 kl -0.250",
        r"'\n' 1: 0.900 +0.500 +0.000 +0.200 +0.500 step +0.500",
        "'a door' (observation)",
        "' 7' 2: 0.200 +0.000 +0.000 +0.300 -0.500",
    ]


def test_a_batch_with_no_wrong_response_lists_none(tmp_path):
    save_sample(tmp_path, 1, [sampled_response(1, 0)])
    assert as_json(f"{tmp_path} --wrong")["responses"] == [] and len(lines(f"{tmp_path} --wrong")) == 1


def test_a_response_that_was_kept_without_its_tokens_says_so(tmp_path):
    save_sample(tmp_path, 1, [sampled_response(1, 0, tokens=[], step_ends=[]), sampled_response(2, math.nan)])
    assert "no room" in lines(f"{tmp_path} --response 1")[-1]
    assert "Response 2: right, reward +1.250, mean advantage +nan" in lines(tmp_path)


def test_a_models_text_cannot_steer_the_terminal(tmp_path):
    hostile = "\x1b[2J\r\x9b\u202e[red]"
    save_sample(tmp_path, 1, [sampled_response(1, 0, tokens=[hostile] * 4, problem=hostile, answer=hostile)])
    for options in ("", "--json"):
        printed = mshep(f"inspect {tmp_path} {options}").stdout
        assert printed.replace("\n", "").isprintable() and printed.count("[2J") == printed.count("[red]") >= 6


def test_a_secret_that_is_spread_over_tokens_is_hidden(tmp_path):
    save_sample(tmp_path, 1, [sampled_response(1, 0, tokens=["api_key=", "abcd", "1234", " done"])])
    printed = mshep(f"inspect {tmp_path}").stdout
    assert "abcd" not in printed and "1234" not in printed and "' done'" in printed


@pytest.mark.parametrize(
    ("stages", "given"),
    [(["ppo"], ""), (["ppo", "ppo.partial"], ""), (["ppo.partial"], "ppo"), (["ppo_2", "ppo", "ppo_10.partial"], "")],
)
def test_a_runs_folder_leads_to_its_latest_ppo_though_it_is_unfinished(tmp_path, stages, given):
    for iteration, stage in enumerate(stages, 1):
        save_sample(tmp_path / stage, iteration)
    assert as_json(tmp_path / given)["iteration"] == len(stages)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--iteration 5", "It has 3 from 1 to 6, and the nearest is 6"),
        ("--response 3", "It has 1, 2, 5, 6"),
        ("--response 1 --wrong", "either"),
    ],
)
def test_what_the_sample_lacks_is_refused_with_what_it_has(folder, options, message):
    result = mshep(f"inspect {folder} {options}")
    assert result.exit_code == 1 and message in " ".join(result.stderr.split())


def refusal(folder):
    return " ".join(mshep(f"inspect {folder}").stderr.split())


def test_a_folder_with_no_samples_is_told_why(tmp_path):
    assert "PPO has written nothing" in refusal(tmp_path) and "PPO has written nothing" in refusal(tmp_path / "absent")
    (tmp_path / "rewards.json").write_text("{}")
    assert "has not finished an iteration" in refusal(tmp_path)


def test_a_run_of_an_earlier_release_is_told_so(tmp_path):
    unpack_saved(2, tmp_path)
    assert "an earlier release trained it" in refusal(next(tmp_path.glob("**/ppo/metrics.jsonl")).parents[1])


def test_it_loads_no_torch(folder):
    assert {"torch", "ray", "transformers", "openrlhf"} & loaded_by([f"inspect {folder}"]) == set()
