"""BetaPRM's loss, and a PRM that is trained on counts."""

import math

import pytest
import torch
from pydantic import ValidationError
from transformers import AutoModelForCausalLM

from mshep_rl.errors import ConfigError, DataError
from mshep_rl.scoring.card import Card, load_card
from mshep_rl.scoring.model import RewardModel
from mshep_rl.scoring.readouts import READOUTS, beta
from mshep_rl.tasks import load_task
from mshep_rl.training import OrmTraining, PrmTraining
from mshep_rl.training.preparation import step_targets
from mshep_rl.training.reward_model import train_reward_model
from tests.unit.scoring.fakes import LAB, solution


@pytest.mark.parametrize(
    ("hits", "mean", "concentration", "first_term"), [(3, 0.5, 2, 2.1972), (6, 0.75, 4, 1.7737), (0, 0.75, 4, 5.1059)]
)
def test_the_loss_and_a_penalty_that_does_not_move_the_mean(hits, mean, concentration, first_term):
    outputs = torch.tensor([[math.log(mean), math.log(1 - mean), concentration]], requires_grad=True)
    counts = torch.tensor([[hits, 8.0 - hits]])
    loss = beta.count_loss(outputs, counts)
    assert loss.item() == pytest.approx(first_term + 0.05 * abs(mean - hits / 8) * concentration, abs=1e-4)
    alone = beta.negative_log_likelihood(outputs[:, :2].softmax(-1)[:, 0], outputs[:, 2], *counts.T)
    whole, without = (torch.autograd.grad(value, outputs)[0] for value in (loss, alone))
    assert torch.allclose(whole[:, :2], without[:, :2], atol=1e-4)


def test_a_score_is_the_mean_less_its_deviation():
    outputs = torch.tensor([[0.0, 0.0, 3.0], [-9.0, 0.0, 1.0]])
    assert beta.cautious_scores(outputs, 0.5).tolist() == pytest.approx([0.5 - 0.5 * 0.25, 0])


def test_counts_that_stopped_early_are_targets_and_a_label_with_none_counts_once():
    row = solution(["a"] * 4, labels=[True, True, False, False], hits=[1, 0, 0, 0], rollouts=[3, 2, 8, 0])
    assert step_targets(row, PrmTraining(labels="beta")) == {0: (1, 2), 1: (1, 2), 2: (0, 8), 3: (0, 1)}


def test_labels_with_no_counts_are_refused():
    with pytest.raises(DataError, match="labels=beta needs"):
        step_targets(solution(labels=[True] * 3), PrmTraining(labels="beta"))


@pytest.mark.parametrize("kind", [PrmTraining, OrmTraining])
def test_caution_needs_beta_labels(kind):
    with pytest.raises(ValidationError, match=r"encoding\.caution is for a PRM with labels=beta"):
        kind(encoding={"caution": 0})


@pytest.mark.parametrize("name", [readout.name for readout in READOUTS if readout.name not in (None, "labels")])
def test_beta_labels_cannot_train_another_readout(name):
    with pytest.raises(ValidationError, match=r"need encoding\.readout=labels"):
        PrmTraining(labels="beta", encoding={"readout": name})


def test_a_model_with_no_weights_for_the_concentration_is_refused(lab_model):
    encoding = LAB.model_copy(update={"caution": 0.5})
    with pytest.raises(ConfigError, match="no weights for concentration"):
        RewardModel(Card(kind="prm", step_rule="line", encoding=encoding, weights=str(lab_model)))


@pytest.mark.parametrize("more", [{}, {"lora_rank": 4, "lr": 1e-2}])
def test_a_step_whose_counts_disagree_scores_lower_than_one_of_the_same_mean(lab_model, tmp_path, more):
    rows = [solution(labels=[True, hits > 0, True], hits=[4, hits, 8], rollouts=[8] * 3) for hits in (0, 8)]
    settings = PrmTraining(**{"encoding": LAB, "labels": "beta", "lr": 2e-3, "steps": 80, "batch_size": 2} | more)
    train_reward_model(lab_model, rows, load_task("lab"), settings, 0, tmp_path)
    card = load_card(tmp_path)
    means = RewardModel(card.model_copy(update={"encoding": LAB})).score_solutions(rows)[0].step_scores
    assert means[:2] == pytest.approx([0.5, 0.5], abs=0.07) and means[2] > 0.9
    sure, unsure, _ = RewardModel(card).score_solutions(rows)[0].step_scores
    assert means[0] - sure < 0.08 and means[1] - unsure > 0.2
    assert AutoModelForCausalLM.from_pretrained(tmp_path)
