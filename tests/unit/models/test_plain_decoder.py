import copy
from itertools import pairwise

import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, LlamaConfig, MistralConfig

from mshep_rl.generation import Sampling
from mshep_rl.models import load_model, plain_decoder
from mshep_rl.models.padded_cache import SPARE_TOKENS
from mshep_rl.models.plain_decoder import decode_all
from mshep_rl.models.tree_decoder import decoder_for
from tests.architectures import current_model
from tests.helpers import wide_model

PROMPTS = [[4, 60, 9], [4, 70, 8, 20, 5, 3], [4, 60, 9], [30], [90, 91, 92, 93]]
STOPS = set(range(1, 153, 3))  # Many, so that an untrained model's rows finish at different times.


@pytest.fixture(scope="module")
def model(lab_model):
    return load_model(lab_model)[0]


def run(model, prompts=PROMPTS, seed=0, stops=STOPS, min_new_tokens=0, **sampling):
    seeds = range(seed * len(prompts), (seed + 1) * len(prompts))
    sampling = Sampling(**{"max_new_tokens": 12, "batch_size": 4} | sampling)
    return decode_all(model, prompts, seeds, sampling, stops, min_new_tokens=min_new_tokens)


def test_greedy_batches_equal_plain_generate_row_by_row(model):
    results = run(model, temperature=0)
    assert len({len(result.ids) for result in results}) > 1
    for prompt, result in zip(PROMPTS, results, strict=True):
        plain = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12, eos_token_id=list(STOPS))
        assert result.ids == plain[0, len(prompt) :].tolist()
        assert result.cut_off == (result.ids[-1] not in STOPS)


def test_log_probs_are_those_of_the_tempered_model(model):
    for prompt, result in zip(PROMPTS, run(model, temperature=0.7), strict=True):
        logits = model(torch.tensor([prompt + result.ids])).logits[0, len(prompt) - 1 : -1]
        expected = (logits / 0.7).log_softmax(-1)[range(len(result.ids)), result.ids]
        assert result.log_probs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(("kind", "options"), [(LlamaConfig, {}), (MistralConfig, {"sliding_window": 8})])
def test_rows_keep_their_own_history_while_the_cache_grows_and_drops_rows(kind, options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = kind(vocab_size=100, num_key_value_heads=2, initializer_range=0.5, **sizes, **options)
    model, prompts = AutoModelForCausalLM.from_config(config).eval(), PROMPTS * 8
    results = run(copy.deepcopy(model), prompts, stops={1, 2, 3}, max_new_tokens=3 * SPARE_TOKENS, batch_size=16)
    lengths = {len(result.ids) for result in results}
    assert len(lengths) > 10 and max(lengths) > 2 * SPARE_TOKENS
    for prompt, result in zip(prompts, results, strict=True):
        logits = model(torch.tensor([prompt + result.ids])).logits[0, len(prompt) - 1 : -1]
        expected = logits.log_softmax(-1)[range(len(result.ids)), result.ids]
        assert result.log_probs == pytest.approx(expected.tolist(), abs=1e-3)


def test_tokens_are_drawn_as_often_as_the_model_says(model):
    count, prompt = 8000, PROMPTS[0]
    results = run(model, [prompt] * count, temperature=0.2, max_new_tokens=1, batch_size=count)
    expected = (model(torch.tensor([prompt])).logits[0, -1] / 0.2).softmax(-1)
    drawn = torch.tensor([result.ids[0] for result in results]).bincount(minlength=len(expected)) / count
    assert expected.max() > 0.05
    assert drawn.tolist() == pytest.approx(expected.tolist(), abs=0.015)


def test_a_seed_repeats_and_equal_prompts_draw_apart(model):
    first = run(model)
    assert run(model) == first != run(model, seed=1)
    assert first[0].ids != first[2].ids


def test_a_tiny_top_p_is_greedy(model):
    assert [row.ids for row in run(model, top_p=1e-6)] == [row.ids for row in run(model, temperature=0)]


def test_min_new_tokens_holds_back_the_stop(model):
    results = run(model, stops=set(range(150)), min_new_tokens=2)
    assert all(min(result.ids[:2]) >= 150 and len(result.ids) > 2 for result in results)


@pytest.mark.parametrize("name", ["gemma3", "mistral3", "qwen3_5"])
def test_waiting_rows_join_a_running_batch_and_keep_their_own_history(name, monkeypatch):
    monkeypatch.setattr(plain_decoder, "CPU_JOIN_STEPS", plain_decoder.GPU_JOIN_STEPS)
    model, prompts, steps = current_model(name).eval(), PROMPTS * 4, []

    def note(_, arguments, options):
        if options["past_key_values"].get_seq_length():
            steps.append((options["past_key_values"], len(arguments[0])))

    with model.register_forward_pre_hook(note, with_kwargs=True):
        results = run(model, prompts, stops=set(range(1, 160, 5)), max_new_tokens=24)
    assert max(rows for _, rows in steps) == 4
    assert any(cache is later and rows < more for (cache, rows), (later, more) in pairwise(steps))
    for prompt, result in zip(prompts, results, strict=True):
        log_probs = model(input_ids=torch.tensor([prompt + result.ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        assert result.log_probs == pytest.approx(log_probs[range(len(result.ids)), result.ids].tolist(), abs=1e-3)


class Waits(TorchFunctionMode):
    """Counts the reads of a tensor on the meta device, each of which would wait for a GPU. Any other kind raises."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.Tensor.tolist and arguments[0].is_meta:
            self.count += 1
            return [[1 if row == 0 else 5, -1.0] for row in range(len(arguments[0]))]  # The first row ends.
        return function(*arguments, **options or {})


def test_off_the_cpu_every_tensor_is_on_the_device_and_a_pass_waits_for_it_once():
    model, waits_before = wide_model().to("meta", torch.bfloat16), []
    sampling = Sampling(max_new_tokens=8, batch_size=5, temperature=0.7, top_p=0.9)

    def note(_, arguments, options):
        assert arguments[0].is_meta and options["position_ids"].is_meta
        waits_before.append(waits.count)

    model.register_forward_pre_hook(note, with_kwargs=True)
    with Waits() as waits:
        results = decoder_for(model, {1}, cache_gib=2)(PROMPTS * 2, range(10), sampling, min_new_tokens=1)
    assert all(result.ids for result in results)
    assert len(waits_before) > 8 and waits_before == list(range(len(waits_before)))
