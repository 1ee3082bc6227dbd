"""Runs the launcher on the toy policy, as a user would."""

import shlex
from contextlib import contextmanager
from pathlib import Path

from mshep_rl.data.files import follow_jsonl
from mshep_rl.runtime.processes import log_tail, supervised

ROOT = Path(__file__).parents[2]
TEMPLATE = "The {} ?\n"  # A reward model must be sent the problem without it.


def arguments(toy, folder, flags):
    """Returns the flags of a launch script for unmodified OpenRLHF, and then `flags`."""
    return shlex.split(f"""
        --actor.model_name_or_path {toy}/policy --ckpt.output_dir {folder}/out --ckpt.path {folder}/checkpoints
        --data.prompt_dataset {toy}/prompts.jsonl --data.label_key gold --data.input_template '{TEMPLATE}'
        --data.max_len 32 --rollout.max_new_tokens 16 --rollout.temperature 0.8 --vllm.num_engines 1
        --rollout.batch_size 16 --rollout.micro_batch_size 8 --train.batch_size 8 --train.micro_batch_size 8
        --actor.adam.lr 5e-4 --critic.adam.lr 1e-3 {flags}
    """)


def environment(folder):
    return {"PYTHONPATH": str(ROOT), "HF_DATASETS_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}


@contextmanager
def launched(toy, folder, flags, *, address="local", module="tests.live.audited_launcher"):
    command, env = ["-m", module, *arguments(toy, folder, flags)], environment(folder) | {"RAY_ADDRESS": address}
    with supervised(command, folder / "log", env=env, cwd=ROOT) as process:
        yield process


def run_to_its_end(toy, folder, flags, **options):
    with launched(toy, folder, flags, **options) as process:
        assert process.wait(600) == 0, log_tail(folder / "log", 40)


def logged(folder, name="metrics.jsonl"):
    return follow_jsonl(folder / "out" / name)()
