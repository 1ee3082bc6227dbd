"""Sampling, labelling and training on episodes, with the calculator and a policy whose turns are known."""

import logging
import random
from itertools import islice

import pytest

from mshep_rl import lab
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation import Completion, Request, Sampling, load_generator, sample_solutions
from mshep_rl.generation.episodes import EpisodeGenerator, Transcripts
from mshep_rl.generation.local import Stops
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.lab.problems import solve
from mshep_rl.labeling.run import label_solutions
from mshep_rl.labeling.settings import Label
from mshep_rl.records import Problem
from mshep_rl.scoring import card
from mshep_rl.scoring.model import RewardModel
from mshep_rl.tasks import load_task
from mshep_rl.training import sft
from mshep_rl.training.preparation import guess_step_rule
from mshep_rl.training.reward_model import train_new_reward_model
from tests.unit.agents.environments import Scripted, scripted

PROBLEMS = list(islice(lab.problems("calculator:validation"), 12))
TURN = Sampling(max_new_tokens=8)


class Policy:
    """Reads the transcript, and makes the next call. It flips a sign at the given rate, and never recovers."""

    def __init__(self, task, error_rate):
        self.task, self.error_rate, self.tokenizer = task, error_rate, new_tokenizer()

    def generate(self, requests, sampling):
        return [[Completion(self.turn(request), "end", len(request.ids), 4)] for request in requests]

    def turn(self, request):
        problem, *lines = self.tokenizer.decode(list(request.ids)).strip().split("\n")
        assert all(" <eos> = " in line for line in lines)
        value = lines[-1].split()[-1] if lines else problem.split()[1]
        operations = [line.split()[2] for line in solve(problem)[:-1]]
        if len(lines) == len(operations):
            return f"The answer is: {value}"
        operation = operations[len(lines)]
        if random.Random(request.seed).random() < self.error_rate:
            operation = operation.translate(str.maketrans("+-", "-+"))
        return f"#{len(lines) + 1} {value} {operation}"


def generator(error_rate):
    return EpisodeGenerator(Policy(load_task("calculator"), error_rate), new_tokenizer())


@pytest.fixture(scope="module")
def episodes():
    return sample_solutions(generator(0.15), PROBLEMS, 3, TURN)


def test_sampled_episodes_are_graded_by_their_environment(episodes):
    assert [row.correct for row in episodes] == [row.steps[-1] == f"The answer is: {row.answer}" for row in episodes]
    assert 5 < sum(row.correct for row in episodes) < 31


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast", "adaptive"])
def test_a_turn_is_good_if_a_faultless_policy_succeeds_from_it(episodes, strategy):
    labelled, _ = label_solutions(generator(0), episodes, Label(strategy=strategy, n=2, max_new_tokens=8))
    # Where two errors have cancelled out, a search takes their prefixes for good.
    lucky = {
        row.id for row in labelled if row.correct and not all(lab.oracle_labels(row.problem, row.steps, "calculator"))
    }
    wrong = [row for row in labelled if not row.correct and row.id not in lucky]
    assert any(True in row.labels for row in wrong)
    assert all(row.labels == lab.oracle_labels(row.problem, row.steps, "calculator") for row in wrong)
    assert all(row.is_episode for row in labelled)


def test_a_rollout_refuses_a_prefix_that_is_answered_otherwise(episodes):
    row = episodes[0]
    changed = row.model_copy(update={"turn_observations": ["= 101\n", *row.turn_observations[1:]]})
    with pytest.raises(DataError, match=r"does not replay alike.*turn 1"):
        label_solutions(generator(0), [changed], Label(strategy="paper"))


def test_episodes_are_not_completed_as_plain_text(episodes):
    with pytest.raises(ConfigError, match="these are episodes"):
        label_solutions(Policy(load_task("lab"), 0), episodes, Label())


def test_a_prm_reads_observations_but_scores_only_the_turns(episodes, untrained_reward_models):
    row = episodes[0]
    other = row.model_copy(update={"turn_observations": ["?\n", *row.turn_observations[1:]]})
    ours, others = (
        each.step_scores for each in RewardModel(untrained_reward_models["prm"]).score_solutions([row, other])
    )
    assert len(ours) == len(row.steps)
    assert ours[0] == pytest.approx(others[0], abs=1e-6) and ours[1] != pytest.approx(others[1], abs=1e-6)


def test_fine_tuning_has_a_loss_on_actions_alone():
    tokenizer = new_tokenizer()
    problem = Problem(id="p", problem="Start 46 #1 wins 9 ?", answer="55", solution="#1 46 +9\nThe answer is: 55")
    batch = sft._collate(sft._encode_episodes([problem], load_task("calculator"), tokenizer))
    ids, labels = batch["input_ids"][0], batch["labels"][0]
    assert tokenizer.decode(ids) == "Start 46 #1 wins 9 ?\n#1 46 +9 <eos> = 55\nThe answer is: 55 <eos>"
    assert tokenizer.decode(labels[labels >= 0]) == "#1 46 +9 <eos> The answer is: 55 <eos>"


def test_an_episode_that_fills_the_context_is_cut_off(lab_model):
    endless = load_generator(lab_model, scripted(rewards=[1] * 99, feedback="= 1 " * 20))
    (row,) = sample_solutions(endless, PROBLEMS[:1], 1, TURN)
    assert row.cut_off and not row.correct and 2 < len(row.steps) < 9


def test_a_turn_ends_in_its_stop_text(lab_model):
    task = scripted().model_copy(update={"turn_stop": ("1", "2", "3", "4", "5")})
    rows = sample_solutions(load_generator(lab_model, task), PROBLEMS[:2], 2, Sampling(max_new_tokens=24))
    turns = [step for row in rows for step in row.steps]
    assert sum(map(task.stops_turn, turns)) > 8
    assert not any(set(turn[:-1]) & set(task.turn_stop) for turn in turns)


def test_an_action_keeps_a_tools_special_token_but_not_the_one_that_ends_it():
    tokenizer = new_tokenizer()
    tokenizer.add_tokens(["<|python_tag|>", "<|eom_id|>"], special_tokens=True)
    ids = tokenizer.convert_tokens_to_ids(["<|python_tag|>", "Start", "<|eom_id|>"])
    turn = Stops((), tokenizer, scripted()).completion(Request("Start"), [], ids, cut_off=False)
    assert turn.text == "<|python_tag|> Start"
    assert Transcripts(scripted(), tokenizer).action(turn.text)[:-1] == ids[:-1]


def test_environments_are_closed_when_the_policy_fails(monkeypatch):
    monkeypatch.setattr(Scripted, "open_count", 0)
    with pytest.raises(ValueError):  # This policy knows only the calculator's problems.
        sample_solutions(EpisodeGenerator(Policy(scripted(), 0), new_tokenizer()), PROBLEMS[:2], 2, TURN)
    assert Scripted.open_count == 0


def test_the_oracle_labels_the_calculators_turns(episodes):
    labelled, _ = label_solutions(generator(0), episodes, Label(method="oracle"))
    assert [row.labels for row in labelled] == [
        lab.oracle_labels(row.problem, row.steps, "calculator") for row in episodes
    ]


def test_a_prm_warns_of_the_kind_of_step_that_it_never_saw(
    episodes, lab_model, untrained_reward_models, tmp_path, caplog
):
    def warnings(folder, row):
        card._warn_once.cache_clear()
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            RewardModel(folder).score_solutions([row])
        return caplog.text

    labelled = [row.model_copy(update={"labels": [row.correct] * len(row.steps)}) for row in episodes]
    keys = {"steps": 1, "validation_share": 0, "encoding": {"tag": "\n", "separator": ""}}
    train_new_reward_model(lab_model, labelled, None, "prm", keys, 0, tmp_path / "prm")
    plain = episodes[0].model_copy(update={"turn_observations": None, "turn_rewards": None})
    assert not warnings(tmp_path / "prm", episodes[0])
    assert "was trained on an agent's turns" in warnings(tmp_path / "prm", plain)
    assert "is sent an agent's turns" in warnings(untrained_reward_models["prm"], episodes[0])


def test_an_implicit_prm_is_not_trained_on_episodes(episodes, lab_model, tmp_path):
    keys = {"steps": 1, "encoding": {"readout": "implicit", "tag": "\n", "separator": ""}}
    with pytest.raises(ConfigError, match="observations as the policy's own text"):
        train_new_reward_model(lab_model, episodes, None, "prm", keys, 0, tmp_path / "prm")


def test_actions_of_several_lines_do_not_pass_for_paragraphs(episodes):
    row = episodes[0]
    assert guess_step_rule([row.model_copy(update={"steps": [f"So:\n{step}" for step in row.steps]})]) == "line"
