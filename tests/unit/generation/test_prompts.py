import pytest

from mshep_rl.generation import Request
from mshep_rl.generation.prompts import Stops
from mshep_rl.models import prompt_ids


@pytest.mark.parametrize("stop", ["<|im_end|>", "<|im_end|>\n", ".<|im_end|>"])
def test_a_stop_text_with_a_special_token_stops(stop, smollm2_tokenizer):
    ids = prompt_ids(smollm2_tokenizer, "<|im_start|>It is 4.<|im_end|>\nMore")
    stops = Stops([stop], smollm2_tokenizer)
    count = next(k for k in range(len(ids)) if stops.has_stopped(ids[:k]))
    assert smollm2_tokenizer.decode(ids[:count]).endswith(stop)
    completion = stops.completion(Request("p"), [1], ids[:count], cut_off=False)
    assert (completion.text, completion.finish) == ("It is 4" if stop[0] == "." else "It is 4.", "stop")
    assert not Stops(["im_"], smollm2_tokenizer).has_stopped(ids[:count])
