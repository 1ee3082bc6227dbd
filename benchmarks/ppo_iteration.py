"""Times a PPO iteration beside unmodified OpenRLHF's, on the same rollouts, in one live run.

The arms take turns on one set of models, which share one GPU if there is one. Decoding is greedy and the learning rate
all but 0, so that each arm generates the same tokens, which is checked. Given an agent file, both sides play that.

Example: python -m benchmarks.ppo_iteration runs/lab
Example: python -m benchmarks.ppo_iteration runs/calculator examples/calculator_agent.py
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles

from mshep_rl.cli.console import print_table, reported
from mshep_rl.ppo.launcher import launch

FLAGS = """
    --vllm.num_engines 1 --data.label_key answer
    --rollout.batch_size 64 --rollout.micro_batch_size 32 --rollout.max_new_tokens 64 --rollout.top_p 1e-9
    --train.batch_size 16 --train.micro_batch_size 16 --actor.adam.lr 1e-30 --critic.adam.lr 1e-30
    --train.colocate_all --actor.num_gpus_per_node 1 --ref.num_gpus_per_node 1 --critic.num_gpus_per_node 1
"""
AGENT_VARIABLE = "BENCHMARK_AGENT"
"""The environment variable that names the agent file to OpenRLHF's own arm."""


def install() -> None:
    from benchmarks.ppo_arms import install

    install()


def measure(run: Path, agent: Path | None = None) -> dict[str, float]:
    """Prints each arm's times, and returns its median ratio to OpenRLHF. `run` is a finished run of a recipe."""
    run = run.resolve()
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", RAY_ADDRESS="local")
    with tempfile.TemporaryDirectory() as out:
        own: dict[str, object] = {
            "--mshep.prm": run / "prm",
            "--actor.model_name_or_path": run / "sft",
            "--ckpt.output_dir": out,
        }
        if agent:
            os.environ[AGENT_VARIABLE] = str(agent.resolve())
            own |= {"--train.agent_func_path": agent, "--data.max_len": 144, "--data.input_template": "{}\n"}
            own |= {"--data.prompt_dataset": run / "data" / "train.jsonl", "--data.input_key": "problem"}
        else:
            own |= {"--mshep.env": "lab", "--data.max_len": 96}
            own |= {"--data.prompt_dataset": run / "ppo" / "prompts.jsonl", "--data.input_key": "prompt"}
        launch([*FLAGS.split(), *(f"{flag}={value}" for flag, value in own.items())], before_training=install)
        seconds: dict[str, list[float]] = json.loads((Path(out) / "seconds.json").read_bytes())
    rows, ratios = [], {}
    for arm, times in seconds.items():
        low, middle, high = quantiles(ours / theirs for ours, theirs in zip(times, seconds["OpenRLHF"], strict=True))
        ratios[arm] = middle
        rows.append((arm, f"{median(times):.3f}", f"{middle:.3f}", f"{low:.2f}-{high:.2f}"))
    print_table((f"{len(seconds['OpenRLHF'])} rounds", "median seconds", "median ratio to OpenRLHF", "quartiles"), rows)
    return ratios


if __name__ == "__main__":
    with reported():
        measure(*map(Path, sys.argv[1:]))
