"""A model that is wide enough to be packed, through training, scoring and labelling, in float32 and bfloat16."""

import pytest
import torch
from safetensors.torch import load_file

from mshep_rl.data import read_solutions, write_records
from mshep_rl.generation import Engine, Sampling, load_generator, sample_solutions
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.labeling import label_solutions
from mshep_rl.labeling.settings import Label
from mshep_rl.models import packing
from mshep_rl.records import Problem, Solution
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.model import RewardModel
from mshep_rl.tasks import load_task
from mshep_rl.training import PrmTraining, Training
from mshep_rl.training.reward_model import train_reward_model
from mshep_rl.training.sft import fine_tune
from tests.helpers import mshep, wide_model

TASK = load_task("lab")
PROBLEMS = [Problem(id=str(k), problem=f"Start {k} ?", answer="7") for k in range(6)]
WORKED = [
    problem.model_copy(update={"solution": f"#1 {first}\n#2 {second}\nThe answer is: {answer}"})
    for problem in PROBLEMS
    for first, second, answer in [(1, 1, 7), (1, 2, 8), (2, 1, 8), (2, 2, 8), (3, 3, 7), (3, 3, 8)]
]
LABELLED = [
    Solution(id="1", problem="Start 1 ?", answer="7", steps=steps, labels=labels)
    for steps, labels in [
        (["#1 1\n", "#2 1\n", "The answer is: 7"], [True, True, True]),
        (["#1 1\n", "#2 2\n", "The answer is: 8"], [True, False, False]),
        (["#1 2\n"], [False]),
    ]
]


def tune(folder, **settings):
    tokenizer = new_tokenizer()
    model = wide_model(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, initializer_range=0.02).train()
    return fine_tune(model, tokenizer, WORKED, TASK, Training(lr=2e-3, batch_size=12, **settings), 0, folder)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    tune(folder, steps=40)
    return folder


def train_prm(policy, out, readout, **settings):
    encoding = Encoding(tag="\n", separator="", readout=readout)
    chosen = PrmTraining(encoding=encoding, lr=5e-4, steps=40, batch_size=3, until_first_bad=True, **settings)
    train_reward_model(policy, LABELLED, TASK, chosen, 0, out)


def test_sft_has_the_padded_losses_and_nearly_those_in_bfloat16(tmp_path, monkeypatch):
    packed, half = tune(tmp_path / "a", steps=4)["loss"], tune(tmp_path / "b", steps=4, cpu_dtype="bfloat16")["loss"]
    monkeypatch.setattr(packing, "ARCHITECTURES", ())
    assert packed == pytest.approx(tune(tmp_path / "c", steps=4)["loss"], abs=2e-3)
    assert packed != half == pytest.approx(packed, rel=0.05)
    assert {weights.dtype for weights in load_file(tmp_path / "b" / "model.safetensors").values()} == {torch.float32}


def test_sft_keeps_the_balancing_loss_of_a_mixture_of_experts(tmp_path):
    def first_loss(weight):
        tokenizer, experts = new_tokenizer(), {"output_router_logits": True, "router_aux_loss_coef": weight}
        model = wide_model("mixtral", vocab_size=len(tokenizer), num_local_experts=2, **experts).train()
        return fine_tune(model, tokenizer, WORKED, TASK, Training(steps=1), 0, tmp_path / str(weight))["loss"][0]

    assert first_loss(1.0) > first_loss(0.0) + 1


def test_lora_trains_a_packed_model_as_it_does_a_padded_one(tmp_path, monkeypatch):
    packed = tune(tmp_path / "a", steps=4, lora_rank=2, gradient_checkpointing=True)["loss"]
    monkeypatch.setattr(packing, "ARCHITECTURES", ())
    assert packed == pytest.approx(tune(tmp_path / "b", steps=4, lora_rank=2)["loss"], abs=2e-3)
    assert packed[-1] < packed[0]


@pytest.mark.parametrize("strategy", ["paper", "exact", "fast"])
def test_labels_are_the_same_with_any_prefix_cache(policy, strategy):
    generators = [load_generator(policy, TASK, Engine(prefix_cache_gib=gib)) for gib in (0, 5e-5, 1)]
    solutions = sample_solutions(generators[0], PROBLEMS, 4, Sampling(max_new_tokens=12))
    settings = Label(n=3, strategy=strategy, max_new_tokens=12, batch_size=8)
    plain, bounded, cached = (label_solutions(generator, solutions, settings)[0] for generator in generators)
    assert plain == bounded == cached
    assert len({tuple(row.labels) for row in plain}) > 2


def test_a_generator_runs_in_bfloat16_only_when_asked(policy, monkeypatch):
    def dtype(setting):
        return load_generator(policy, TASK, Engine(cpu_dtype=setting))._model.dtype

    for has_it in (True, False):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda has_it=has_it: has_it)
        assert (dtype(None), dtype("bfloat16")) == (torch.float32, torch.bfloat16)
        assert dtype("auto") == (torch.bfloat16 if has_it else torch.float32)
    generator = load_generator(policy, TASK, Engine(cpu_dtype="bfloat16"))
    answers = sample_solutions(generator, PROBLEMS, 1, Sampling(temperature=0, max_new_tokens=12))
    assert all(row.steps[-1].startswith("The answer is: ") for row in answers)


@pytest.mark.parametrize("readout", ["labels", "likelihood"])
def test_a_prm_learns_its_labels_and_scores_alike_packed_padded_and_in_bfloat16(policy, tmp_path, monkeypatch, readout):
    train_prm(policy, tmp_path / "prm", readout, by_problem=True)
    packed = [row.step_scores for row in RewardModel(tmp_path / "prm").score_solutions(LABELLED)]
    assert min(packed[0]) > 0.8 and max(packed[1][1], packed[2][0]) < 0.2

    write_records(tmp_path / "in.jsonl", LABELLED)
    assert (
        mshep(f"score {tmp_path}/prm {tmp_path}/in.jsonl --cpu-dtype bfloat16 --out {tmp_path}/o.jsonl").exit_code == 0
    )
    half = [row.step_scores for row in read_solutions(tmp_path / "o.jsonl")]
    monkeypatch.setattr(packing, "ARCHITECTURES", ())
    for own, rounded, row in zip(packed, half, RewardModel(tmp_path / "prm").score_solutions(LABELLED), strict=True):
        assert own == pytest.approx(row.step_scores, abs=1e-5)
        assert own != rounded == pytest.approx(own, abs=0.05)
