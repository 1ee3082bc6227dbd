"""The built-in engine, in this process, as OpenRLHF's `RolloutRayActor` calls it."""

import asyncio

import pytest
import torch
from torch.multiprocessing.reductions import reduce_tensor

from mshep_rl.errors import RunError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.ppo.openrlhf.stand_ins.modules import SamplingParams
from tests.architectures import current_model

SAMPLING = SamplingParams(1.0, 1.0, -1, max_tokens=8, min_tokens=1, skip_special_tokens=False, logprobs=1)


@pytest.fixture
def start(in_process, monkeypatch):
    from mshep_rl.ppo.openrlhf.stand_ins import engine

    monkeypatch.setattr(engine, "declared_gpu_id", lambda: "here")
    return lambda folder: engine.Engine(str(folder), seed=0)


async def sample(engine, count=6):
    async def one(k):
        (result,) = [result async for result in engine.generate({"prompt_token_ids": [4, 40 + k]}, SAMPLING, str(k))]
        return result.outputs[0].token_ids

    return await asyncio.gather(*map(one, range(count)))


def share(engine, name, weight):
    handles = {"elsewhere": reduce_tensor(torch.zeros_like(weight)), "here": reduce_tensor(weight)}
    return engine.collective_rpc("update_weight_cuda_ipc", (name, weight.dtype, weight.shape, handles, False))


@pytest.mark.parametrize("name", ["qwen3_5", "gemma3", "mistral3"])
def test_it_takes_every_weight_of_an_actor_that_also_reads_images(name, start, tmp_path):
    from openrlhf.models import Actor

    for part in (current_model(name), new_tokenizer()):
        part.save_pretrained(tmp_path)
    engine, actor = start(tmp_path), Actor(str(tmp_path), attn_implementation="sdpa").model

    async def update():
        for key, weight in actor.named_parameters():
            await share(engine, key, torch.full(weight.shape, 0.25))
        return await sample(engine)

    assert all(asyncio.run(update()))
    assert all((weight == 0.25).all() for weight in engine._model.parameters())


def test_after_its_sleep_it_samples_what_it_would_have(start, lab_model):
    async def with_a_sleep(engine):
        await engine.sleep(level=1)
        assert await engine.is_sleeping()
        for tag in ("weights", "kv_cache"):
            await engine.wake_up(tags=[tag])
        return await sample(engine)

    assert asyncio.run(with_a_sleep(start(lab_model))) == asyncio.run(sample(start(lab_model)))


def test_it_refuses_work_while_it_sleeps(start, lab_model):
    engine = start(lab_model)
    asyncio.run(engine.sleep(level=1))
    with pytest.raises(RunError, match="while it slept"):
        asyncio.run(sample(engine))


def test_the_device_is_where_we_look_for_it_in_a_cuda_handle(start):
    """This fails if torch reorders the arguments."""
    from inspect import signature

    from torch.multiprocessing.reductions import rebuild_cuda_tensor

    from mshep_rl.ppo.openrlhf.stand_ins.engine import _DEVICE_ARGUMENT

    assert list(signature(rebuild_cuda_tensor).parameters)[_DEVICE_ARGUMENT] == "storage_device"


def test_it_ends_at_a_stop_text_as_vllm_does(start, lab_model):
    def turn(**stopping):
        async def ask():
            sampling = SamplingParams(max_tokens=8, min_tokens=8, skip_special_tokens=False, **stopping)
            return (await anext(start(lab_model).generate({"prompt_token_ids": [4]}, sampling, ""))).outputs[0]

        return asyncio.run(ask())

    whole = turn()
    stop = whole.text.split()[2]
    before = whole.text.partition(stop)[0]
    without, with_it = turn(stop=stop), turn(stop=[stop], include_stop_str_in_output=True)
    assert (whole.finish_reason, whole.stop_reason) == ("length", None)
    assert (without.text, without.finish_reason, without.stop_reason) == (before, "stop", stop)
    assert with_it.text == before + stop and len(with_it.token_ids) < 8
