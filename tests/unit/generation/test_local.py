import sys

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Request, Sampling, load_generator
from mshep_rl.generation.local import Stops
from mshep_rl.models import prompt_ids
from mshep_rl.tasks import Task, load_task


@pytest.fixture(scope="module")
def generator(lab_model):
    return load_generator(lab_model, load_task("lab"))


def test_a_prompt_past_the_context_gets_no_completion(generator):
    requests = [Request("Start 1 ?", "1 " * count, n=2) for count in (244, 245)]
    assert list(map(len, generator.generate(requests, Sampling(max_new_tokens=8)))) == [2, 0]


def test_a_request_draws_the_same_whatever_it_is_batched_with(generator):
    own, others = Request("Start 1 ?", n=3, seed=5), [Request(f"Start {k} ? ?", "#1\n", 2, k) for k in range(9)]
    (alone,) = generator.generate([own], Sampling(max_new_tokens=9))
    assert generator.generate([*others, own], Sampling(max_new_tokens=9, batch_size=4))[-1] == alone
    assert len(set(alone)) == 3


def test_a_stop_string_ends_a_completion_even_across_tokens(generator):
    request = Request("Start 1 ?", "#1 1")
    ((whole,),) = generator.generate([request], Sampling(max_new_tokens=9))
    assert whole.cut_off and whole.text.startswith(" ")  # The space after the prefix is the completion's.
    stop = " ".join(whole.text.split()[3:5])
    ((stopped,),) = generator.generate([request], Sampling(max_new_tokens=9, stop=("never", stop)))
    assert (stopped.text, stopped.finish) == (whole.text.partition(stop)[0], "stop")
    assert stopped.generated_tokens < whole.generated_tokens


def test_vllm_is_told_to_spawn_before_it_is_imported(lab_model, monkeypatch):
    """Its build for CPUs always spawns, so no run here would show a fork."""
    environment = {}
    monkeypatch.setattr("os.environ", environment)
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ConfigError, match="needs vLLM"):
        load_generator(lab_model, Task(), Engine(backend="vllm"))
    assert environment["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"


@pytest.mark.parametrize("stop", ["<|im_end|>", "<|im_end|>\n", ".<|im_end|>"])
def test_a_stop_text_with_a_special_token_stops(stop, smollm2_tokenizer):
    ids = prompt_ids(smollm2_tokenizer, "<|im_start|>It is 4.<|im_end|>\nMore")
    stops = Stops([stop], smollm2_tokenizer, Task())
    count = next(k for k in range(len(ids)) if stops.has_stopped(ids[:k]))
    assert smollm2_tokenizer.decode(ids[:count]).endswith(stop)
    completion = stops.completion(Request("p"), [1], ids[:count], cut_off=False)
    assert (completion.text, completion.finish) == ("It is 4" if stop[0] == "." else "It is 4.", "stop")
    assert not Stops(["im_"], smollm2_tokenizer, Task()).has_stopped(ids[:count])
