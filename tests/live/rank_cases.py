"""The cases that gradients.py runs on real DeepSpeed ranks, and the tests that hold for any number of ranks."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import fmean

import pytest
from transformers import LlamaConfig, LlamaForCausalLM, set_seed

from mshep_rl.lab.model import new_tokenizer
from mshep_rl.runtime.processes import log_tail, supervised
from tests.live.launching import ROOT, environment


@dataclass(frozen=True)
class Batching:
    rollouts: int
    update: int
    sizes: list[int]
    """The rollouts that each update of an epoch is due."""
    micro: int = 2
    tokens: int | None = None
    """The most in a pass, which turns dynamic batching on."""
    epochs: int = 1


BATCHINGS = {
    "fixed, even": Batching(12, 12, [12]),
    "fixed, uneven": Batching(11, 5, [4, 4, 3], micro=1),
    "fixed, two epochs": Batching(7, 12, [7], micro=3, epochs=2),
    "fixed, one rollout": Batching(1, 4, [1]),
    "dynamic, even": Batching(12, 12, [12], tokens=14),
    "dynamic, uneven": Batching(11, 8, [6, 5], tokens=7),
    "dynamic, one rollout": Batching(1, 4, [1], tokens=14, epochs=2),
}
WITHOUT_THE_FIX = "dynamic, even"
ENGINES = [(stage, dtype) for stage in range(4) for dtype in ("fp32", "bf16")]
MODELS = ("actor", "critic")


def run_ranks(count, folder):
    """Returns what the first rank found in each case."""
    set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokenizer = new_tokenizer()
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.1, **sizes))
    for part in (model, tokenizer):
        part.save_pretrained(folder / "model")
    env = environment(folder) | {"GLOO_SOCKET_IFNAME": "lo"}
    with ExitStack() as stack:
        commands = [["-m", "tests.live.gradients", str(folder), str(rank), str(count)] for rank in range(count)]
        processes = [
            stack.enter_context(supervised(command, folder / f"{rank}.log", env=env, cwd=ROOT))
            for rank, command in enumerate(commands)
        ]
        for rank, process in enumerate(processes):
            assert process.wait(600) == 0, log_tail(folder / f"{rank}.log", 40)
    return json.loads((folder / "0.json").read_text())


def members(update):
    return [k for k, weight in enumerate(update) if weight]


def assert_each_rollout_is_trained_on_once(case, batching, tolerance):
    """An update's loss is the mean over its rollouts' tokens."""
    updates, an_epoch = case["updates"], len(batching.sizes)
    assert [len(members(update)) for update in updates] == batching.sizes * batching.epochs
    for start in range(0, len(updates), an_epoch):
        trained_on = [k for update in updates[start : start + an_epoch] for k in members(update)]
        assert sorted(trained_on) == list(range(batching.rollouts))
    for update in updates:
        due = 1 / sum(case["tokens"][k] for k in members(update))
        assert [update[k] for k in members(update)] == pytest.approx([due] * len(members(update)), rel=tolerance)


class OnAnyRanks:
    """A subclass runs these tests on the ranks of its module's fixture `found`."""

    @pytest.mark.parametrize("model", MODELS)
    @pytest.mark.parametrize(("stage", "dtype"), ENGINES)
    def test_each_rollout_is_trained_on_once_with_its_weight(self, found, model, stage, dtype):
        for name, batching in BATCHINGS.items():
            case = found[f"{model} {stage} {dtype} {name}"]
            assert_each_rollout_is_trained_on_once(case, batching, tolerance=1e-4 if dtype == "fp32" else 0.05)

    @pytest.mark.parametrize("name", BATCHINGS)
    def test_filler_passes_do_not_count_in_the_logged_reward(self, found, name):
        assert found[f"actor 2 fp32 {name}"]["logged"]["reward"] == pytest.approx(
            fmean(range(BATCHINGS[name].rollouts))
        )

    @pytest.mark.parametrize("name", [name for name, batching in BATCHINGS.items() if len(batching.sizes) == 1])
    def test_the_logged_loss_is_the_updates_whatever_its_passes(self, found, name):
        case, count = found[f"critic 2 fp32 {name}"], BATCHINGS[name].rollouts
        due = sum(case["losses"][:count]) / sum(case["tokens"][:count])
        assert case["logged"]["critic_loss"] == pytest.approx(due, rel=1e-4)

    @pytest.mark.parametrize("stage", [2, 3])
    def test_the_reference_model_runs_though_its_ranks_cannot_share_a_training_batch(self, found, stage):
        assert found[f"reference {stage}"] == pytest.approx(found["actor 2 fp32 fixed, even"]["losses"][0], rel=1e-4)
