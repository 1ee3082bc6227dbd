"""Times the dispatch of an iteration's prompts to a real engine actor, by OpenRLHF's sampler and by ours.

The model is tiny and writes one token, so nearly all the time is that of sending. The tokenizer is a real one.

Example: python -m benchmarks.dispatch HuggingFaceTB/SmolLM2-135M-Instruct
"""

import tempfile
import time
from statistics import median
from types import SimpleNamespace
from typing import Any

import typer
from transformers import LlamaConfig, LlamaForCausalLM

from mshep_rl.cli.console import print_table, reported
from mshep_rl.models import load_tokenizer
from mshep_rl.ppo import cluster
from mshep_rl.ppo.flags import read_flags
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.openrlhf.stand_ins import modules
from mshep_rl.ppo.stack import CPU


def _seconds(sampler: Any, prompts: int) -> float:
    import ray

    started = time.perf_counter()
    texts = [f"What is {k} + 1?" for k in range(prompts)]
    ray.get(sampler._dispatch_prompts_to_vllm(texts, [""] * prompts, max_new_tokens=1, max_len=64))
    return time.perf_counter() - started


@reported()
def main(tokenizer_name: str, prompts: int = 256, rounds: int = 3) -> None:
    tokenizer = load_tokenizer(tokenizer_name)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    with tempfile.TemporaryDirectory() as model:
        for part in (tokenizer, LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))):
            part.save_pretrained(model)
        flags = f"--actor.model_name_or_path {model} --vllm.num_engines 1 --reward.remote_url unused"
        args, request = prepare(read_flags(flags.split()), CPU)
        with cluster.connected(request):
            modules.install(CPU)
            from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
            from openrlhf.trainer.ray import create_vllm_engines
            from openrlhf.utils import get_tokenizer

            from mshep_rl.ppo.openrlhf.sampler import StepSamplesGenerator

            engines = create_vllm_engines(1, 1, model, 0, False, False, True, 64)
            original = SamplesGenerator(SimpleNamespace(args=args), None, None, get_tokenizer(model, None), engines)
            samplers = {"OpenRLHF": original, "ours": StepSamplesGenerator(original)}
            for sampler in samplers.values():
                _seconds(sampler, 1)
            times = [{name: _seconds(sampler, prompts) for name, sampler in samplers.items()} for _ in range(rounds)]
    medians = {name: median(own[name] for own in times) for name in samplers}
    rows = [(name, f"{seconds:.2f}", f"{medians['OpenRLHF'] / seconds:.1f}") for name, seconds in medians.items()]
    print_table((f"{prompts} prompts, {len(tokenizer):,} entries", "median seconds", "times faster"), rows)


if __name__ == "__main__":
    typer.run(main)
