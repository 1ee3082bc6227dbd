"""OpenRLHF's real parser, agent loader, sample conversion and experience maker, put together without Ray."""

import asyncio
import copy
from types import SimpleNamespace

import torch
from datasets import Dataset
from openrlhf.trainer.ppo_utils.experience_maker import RemoteExperienceMaker
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.trainer.ray.vllm_engine import _load_agent_executor

from mshep_rl import config
from mshep_rl.ppo.checks.inputs import check_reward_models
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.openrlhf.experience_maker import StepExperienceMaker
from mshep_rl.ppo.openrlhf.prompts import ProblemDataset
from mshep_rl.ppo.openrlhf.sampler import StepSamplesGenerator
from mshep_rl.ppo.stack import CPU
from mshep_rl.shaping import Shaping, load_shaping

OPENRLHF_FLAGS = "--actor.model_name_or_path m --data.prompt_dataset d --data.label_key gold --vllm.num_engines 1"
MAKERS = {"ours": StepExperienceMaker, "openrlhf": RemoteExperienceMaker}


def parse(shaping, flags="", check_models=False):
    """Returns the arguments that a trainer is handed. `shaping` is a name, or a config's keys."""
    settings = load_shaping(shaping) if isinstance(shaping, str) else config.validate(Shaping, shaping, "test")
    line = f"{OPENRLHF_FLAGS} --mshep.env lab {'' if check_models else '--mshep.prm p --mshep.orm o'} {flags}"
    plan = read_flags(line.split(), find_shaping=lambda _: settings)
    args, _ = prepare(plan, CPU)
    args.mshep = check_reward_models(plan.rewards) if check_models else plan.rewards
    return args


def dataset(args, tokenizer, rows):
    strategy = SimpleNamespace(args=args, is_rank_0=lambda: False)
    return ProblemDataset(Dataset.from_list(rows), tokenizer, strategy, args.data.input_template)


def assignment(args, tokenizer, row):
    """Returns the label that the agent is sent for one row of prompts."""
    _, _, label, _ = dataset(args, tokenizer, [row])[0]
    return label


def agent():
    return _load_agent_executor(str(config.shipped("envs") / "agent.py"))


def respond(executor, tokenizer, prompt, label, response, cut_off=False):
    """Runs an executor on an engine that writes `response`."""
    ids = tokenizer.encode(response, add_special_tokens=False) + [tokenizer.eos_token_id] * (not cut_off)

    async def generate(*_, **__):
        return SimpleNamespace(outputs=[SimpleNamespace(token_ids=ids, finish_reason="length" if cut_off else "stop")])

    sampling, engine = SimpleNamespace(max_tokens=64, logprobs=None), SimpleNamespace(generate=generate)
    return asyncio.run(executor.execute(prompt, label, sampling, 256, tokenizer, engine))


def with_no_kl_or_value(batches):
    for batch in batches:
        batch.kl = batch.values = torch.zeros(batch.action_mask.shape)
    return batches


def make(kind, args, outputs, add_model_outputs=with_no_kl_or_value):
    """Returns the maker and its micro-batches. `add_model_outputs` stands in for the models' forward passes."""
    args = copy.deepcopy(args)
    controller, strategy = SimpleNamespace(value=args.algo.kl.init_coef), SimpleNamespace(args=args)
    maker = MAKERS[kind](None, None, None, None, controller, strategy, SimpleNamespace(pad_token_id=0))
    maker.make_experience = add_model_outputs
    sampler = object.__new__(StepSamplesGenerator if kind == "ours" else SamplesGenerator)
    samples = [sampler._process_response_into_experience(output) for output in outputs]
    return maker, maker.make_experience_batch(samples)
