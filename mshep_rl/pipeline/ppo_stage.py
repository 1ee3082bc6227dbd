"""Serves the reward models, and runs `python -m mshep_rl.train_ppo_ray` against them."""

import logging
import math
import os
import shlex
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mshep_rl import config, progress
from mshep_rl.data import write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import ConfigError, RunError
from mshep_rl.models import load_tokenizer, prompt_ids
from mshep_rl.pipeline.budget import BUDGET_FLAGS, budget, prompts_for
from mshep_rl.pipeline.job import Job, Report
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.ppo import launcher
from mshep_rl.ppo.flags import Plan, make_parser, read_flags
from mshep_rl.ppo.journal import METRICS_FILE
from mshep_rl.ppo.rollout import ORACLE
from mshep_rl.processes import last_words, supervised
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.local_server import LOOPBACK, dtype_flags, serve_command, served

logger = logging.getLogger(__name__)

_LAUNCHER = ("-m", "mshep_rl.train_ppo_ray")
# The launcher runs in the stage's folder: OpenRLHF would split an absolute dataset path at any comma or @ in it.
_FIXED_FLAGS = {
    "mshep.env": "task.yaml",
    "mshep.shaping": "shaping.yaml",
    "data.prompt_dataset": "prompts.jsonl",
    "data.input_key": "prompt",
    "data.label_key": "answer",
    "data.input_template": None,
    "data.apply_chat_template": False,
    "train.num_episodes": 1,
}
_NOT_FOR_RECIPES = {
    *_FIXED_FLAGS,
    *(
        "mshep.prm",
        "mshep.orm",
        "mshep.reward_gpus",
        "mshep.cpu_dtype",
        "reward.remote_url",
        "actor.model_name_or_path",
        "ckpt.output_dir",
    ),
    *("data.max_samples", "train.seed"),
    # These would put a model or data where the stage neither checks nor looks for it.
    *("eval.dataset", "critic.model_name_or_path", "critic.save_value_network", "ckpt.path", "ckpt.load_enable"),
    "ds.lora.rank",
}


def check(recipe: Recipe) -> Plan:
    """Puts the recipe's flags through OpenRLHF's real parser and through every refusal of the launcher."""
    budget(recipe)
    known = make_parser().parse_args([])
    for group in ("flags", "gpu_flags"):
        for name in config.flatten(getattr(recipe.ppo, group)):
            if name in _NOT_FOR_RECIPES:
                raise ConfigError(f"ppo.{group}.{name} cannot be set in a recipe: run the launcher yourself for that")
            if group == "gpu_flags" and name in BUDGET_FLAGS:
                raise ConfigError(f"ppo.gpu_flags.{name} sets the budget, which every machine shares: use ppo.flags")
            if group == "gpu_flags" and name in config.flatten(recipe.ppo.flags) and launcher.has_gpu():
                raise ConfigError(f"ppo.gpu_flags.{name} would hide ppo.flags.{name}: set only the first")
            if name not in known:
                raise ConfigError(f"unknown key ppo.{group}.{name}{config.suggest(name, vars(known))}")
    job = Job("ppo", recipe, Path("run"), Path("run/ppo"))
    arguments = _arguments(job, {kind: kind for kind in recipe.ppo.reward_models}, max_len=None)
    try:
        plan = read_flags(arguments, lambda _: recipe.task, lambda _: recipe.ppo.shaping)
        launcher.prepare(plan, launcher.has_gpu())
    except ConfigError as error:
        raise ConfigError(f"ppo: {error}") from None
    return plan


def commands(job: Job) -> list[str]:
    """What `run` starts, for a shell. Capitals stand for what is known only then."""
    models, lines = {}, []
    for kind in job.recipe.ppo.reward_models:
        models[kind] = job.judge(kind)
        if not _reward_gpus(job.recipe):
            serve = [*serve_command(models[kind], LOOPBACK, "PORT"), *dtype_flags(job.recipe.cpu_dtype)]
            lines.append(shlex.join(["python", *serve]) + " &")
            models[kind] = f"http://{LOOPBACK}:PORT"
    command = shlex.join(["python", *_LAUNCHER, *_arguments(job, models, "LONGEST_PROMPT_AND_RESPONSE")])
    return [*lines, f"cd {shlex.quote(str(job.out))} && {command}"]


def run(job: Job) -> Report:
    recipe, logs = job.recipe, job.root / "logs"
    for warning in check(recipe).warnings:
        logger.warning("%s", warning)
    max_len = _write_inputs(job) + budget(recipe).max_new_tokens
    models = {kind: job.judge(kind) for kind in recipe.ppo.reward_models}
    with ExitStack() as stack:
        progress.report("starting the reward server and OpenRLHF", 0, 1)
        for kind in () if _reward_gpus(recipe) else models:
            server = served(models[kind], logs / f"serve-{kind}.log", flags=dtype_flags(recipe.cpu_dtype))
            models[kind] = stack.enter_context(server)
        command = [*_LAUNCHER, *_arguments(job, models, max_len)]
        rows = _train(command, job, logs / "openrlhf.log")
    report = {
        "iterations": len(rows),
        "rollouts": int(sum(row["rollout/num_samples"] for row in rows)),
        "accuracies": [row["mshep/accuracy"] for row in rows],
        "steps_paid": sum(row["mshep/steps_paid"] for row in rows),
        "grader_timeouts": sum(row["mshep/grader_timeouts"] for row in rows),
        "weight_change": weight_change(job.root / "sft", job.out),
        "command": shlex.join(["python", *command]),
    }
    if not report["weight_change"]:
        logger.warning("PPO left the weights as they were. Raise ppo.iterations or ppo.flags.actor.adam.lr.")
    if recipe.ppo.shaping.needs_prm and not report["steps_paid"]:
        logger.warning("Every step reward was 0: the PRM's scores never reached the range that ppo.shaping pays for.")
    return report


def weight_change(before: Path, after: Path) -> float:
    """‖after − before‖ / ‖before‖ over all weights, at the precision that `after` was saved in."""
    from safetensors import safe_open

    def tensors(folder: Path) -> dict[str, Any]:
        shards = [safe_open(path, "pt") for path in folder.glob("*.safetensors")]
        return {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118

    old, new = tensors(before), tensors(after)
    moved = size = 0.0
    for name in sorted(old.keys() & new.keys()):
        trained = new[name].get_tensor(name)
        start = old[name].get_tensor(name).to(trained.dtype).float()
        moved += (trained.float() - start).square().sum().item()
        size += start.square().sum().item()
    if not (size and math.isfinite(moved)):
        raise RunError(f"PPO saved no usable weights in {after}: they are missing, NaN or infinite")
    return math.sqrt(moved / size)


def _reward_gpus(recipe: Recipe) -> int | None:
    return recipe.ppo.reward_gpus if launcher.has_gpu() else None


def _arguments(job: Job, models: Mapping[Kind, str], max_len: int | str | None) -> list[str]:
    """`max_len` holds where the recipe sets none."""
    recipe, allowed = job.recipe, budget(job.recipe)
    stage_flags = {
        "mshep.prm": ORACLE if recipe.ppo.oracle else None,
        **{f"mshep.{kind}": model for kind, model in models.items()},
        "mshep.reward_gpus": _reward_gpus(recipe),
        "mshep.cpu_dtype": None if recipe.cpu_dtype == "float32" else recipe.cpu_dtype,
        "actor.model_name_or_path": job.root / "sft",
        "ckpt.output_dir": job.out,
        "data.max_samples": allowed.prompts,
        "data.max_len": allowed.max_len or max_len,
        "train.seed": job.seed,
        "vllm.num_engines": 1,
    }
    flags = config.flatten(recipe.ppo.flags) | (config.flatten(recipe.ppo.gpu_flags) if launcher.has_gpu() else {})
    if flags.get("logger.tensorboard_dir"):
        flags["logger.tensorboard_dir"] = Path(str(flags["logger.tensorboard_dir"])).expanduser().resolve()
    arguments = []
    for name, value in (_FIXED_FLAGS | stage_flags | flags).items():
        if isinstance(value, list):
            arguments += [f"--{name}", *map(str, value)]
        elif value is not None and value is not False:
            arguments.append(f"--{name}" if value is True else f"--{name}={value}")
    return arguments


def _write_inputs(job: Job) -> int:
    """Writes the launcher's three files, and returns the length of the longest prompt."""
    task, tokenizer = job.recipe.task, load_tokenizer(job.root / "sft")
    problems = prompts_for(job)
    rows = [{"prompt": task.render(p.problem, tokenizer), "problem": p.problem, "answer": p.gold} for p in problems]
    write_jsonl(job.out / "prompts.jsonl", rows)
    config.save(task, job.out / "task.yaml")
    config.save(job.recipe.ppo.shaping, job.out / "shaping.yaml")
    return max(len(prompt_ids(tokenizer, row["prompt"])) for row in rows)


def _train(command: list[str], job: Job, log: Path) -> list[dict[str, Any]]:
    """Runs the launcher to its end, and returns its metrics."""
    if not launcher.has_gpu():
        logger.info("No GPU, so the CPU adapter is on: OpenRLHF's own trainer, with transformers in place of vLLM.")
    # The reward server is on loopback, so the cluster must be on this machine; and every input is on its disk.
    env = {"RAY_ADDRESS": "local", "HF_HUB_OFFLINE": "1"}
    if job.recipe.ppo.shaping.step.user_transforms:  # They must import from the stage's folder as they did from ours.
        env["PYTHONPATH"] = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    rows: list[dict[str, Any]] = []
    new_rows = follow_jsonl(job.out / METRICS_FILE)
    with supervised(command, log, env=env, cwd=job.out) as process:
        running = True
        while running:
            time.sleep(0.2)
            running = process.poll() is None
            for row in new_rows():
                if "warning" in row and not any("warning" in earlier for earlier in rows[1:]):  # Hacking, only once.
                    logger.warning("%s", row["warning"])
                rows.append(row)
                progress.report("iterations", len(rows), job.recipe.ppo.iterations)
    if process.returncode:
        raise RunError(f"OpenRLHF ended with status {process.returncode}:\n{last_words(log)}")
    return rows
