import pytest

from mshep_rl.generation import Request, Sampling, load_generator
from mshep_rl.tasks import load_task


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
