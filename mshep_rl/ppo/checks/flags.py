"""Flags under which OpenRLHF would crash, or lose a reward or all training without a word."""

from typing import Any

from mshep_rl.config import MOST_PROCESSES, MOST_SAMPLES
from mshep_rl.config.upgrade import upgrade
from mshep_rl.errors import ConfigError
from mshep_rl.models import load_tokenizer
from mshep_rl.shaping import Shaping
from mshep_rl.tasks import Task

_REQUIRED = ("actor.model_name_or_path", "data.prompt_dataset", "vllm.num_engines")
_GPU_COUNTS = (
    *("vllm.num_engines", "vllm.tensor_parallel_size", "ds.ring_attn_size", "ds.tensor_parallel_size"),
    *(f"{model}.{count}" for model in ("actor", "critic", "ref") for count in ("num_nodes", "num_gpus_per_node")),
)
_SIZES = (
    *("rollout.batch_size", "rollout.micro_batch_size", "rollout.n_samples_per_prompt", "train.batch_size"),
    *("train.micro_batch_size", "train.max_epochs", "train.num_episodes", "data.max_samples"),
)
_POSITIVE = (
    *("rollout.max_new_tokens", "rollout.temperature", "rollout.top_p", "actor.adam.lr", "critic.adam.lr"),
    *("logger.logging_steps", "train.async_queue_size", "data.max_len", "ckpt.max_num", "vllm.gpu_memory_utilization"),
    *("train.max_tokens_per_gpu", "rollout.max_tokens_per_gpu", "rollout.vllm_generate_batch_size"),
)
_NEVER_SYNCED = "vLLM could not take the actor's weights, and the run would crash after its first update"


def bad_sizes(flags: dict[str, Any]) -> list[str]:
    """Returns the reasons against the values from which batches and ranks are worked out."""
    reasons = [f"--{name} is required" for name in _REQUIRED if flags[name] in (None, "")]
    unused = {"critic": flags["algo.advantage.estimator"] != "gae", "ref": not flags["algo.kl.init_coef"] > 0}
    counts = [name for name in _GPU_COUNTS if not unused.get(name.partition(".")[0])]
    limits = dict.fromkeys(counts, MOST_PROCESSES) | {"rollout.n_samples_per_prompt": MOST_SAMPLES}
    return reasons + _out_of_range(flags, (*counts, *_SIZES), limits)


def _out_of_range(flags: dict[str, Any], positive: tuple[str, ...], limits: dict[str, int]) -> list[str]:
    too_low = [name for name in positive if flags[name] is not None and not flags[name] > 0]
    too_high = [name for name, limit in limits.items() if (flags[name] or 0) > limit]
    reasons = [f"--{name} must be more than 0, not {flags[name]}" for name in too_low]
    return reasons + [f"--{name} is past the limit of {limits[name]:,}" for name in too_high]


def bad_values(flags: dict[str, Any]) -> list[str]:
    """Returns the reasons against values that no machine could run."""
    reasons = bad_sizes(flags) + _out_of_range(flags, _POSITIVE, {"rollout.top_p": 1, "vllm.gpu_memory_utilization": 1})
    for name in ("ckpt.save_steps", "eval.steps"):
        if not (flags[name] > 0 or flags[name] == -1):
            reasons.append(f"--{name} must be more than 0, or -1 for never")
    if flags["ds.zero_stage"] not in range(4):
        reasons.append(f"--ds.zero_stage must be 0, 1, 2 or 3, not {flags['ds.zero_stage']}")
    return reasons


def crashes(flags: dict[str, Any]) -> list[str]:
    """Returns the reasons against flags that OpenRLHF accepts, and then fails on."""
    new_tokens, max_len = flags["rollout.max_new_tokens"] or 0, flags["data.max_len"]
    refusals = {
        f"--data.max_len {max_len} leaves no room for a prompt beside --rollout.max_new_tokens {new_tokens}: "
        "raise it to hold both": 0 < max_len <= new_tokens,
        f"with --ds.lora.rank, {_NEVER_SYNCED}: leave it out": flags["ds.lora.rank"],
        f"with --ds.load_in_4bit, {_NEVER_SYNCED}: leave it out": flags["ds.load_in_4bit"],
        f"with --ds.param_dtype fp16, {_NEVER_SYNCED}: use bf16": flags["ds.param_dtype"] == "fp16",
    }
    return [reason for reason, applies in refusals.items() if applies]


def check_reward_func(file: str, shaping: Shaping, task: Task) -> None:
    if not shaping.terminal.outcome_weight:
        raise ConfigError(f"--reward.remote_url {file} would be ignored: the shaping config has no outcome_weight")
    if task.checker:
        raise ConfigError(f"the task's checker and --reward.remote_url {file} both give the outcome: keep one")


def lost_rewards(flags: dict[str, Any], shaping: Shaping, has_checker: bool, has_reward_func: bool) -> list[str]:
    """`shaping` is resolved, and its values are in `flags`."""
    samples, stop_penalty = flags["rollout.n_samples_per_prompt"], flags["reward.stop_properly_penalty_coef"]
    filters_by_accuracy = flags["algo.dynamic_filtering_enable"] and not has_reward_func and 0 < samples <= MOST_SAMPLES
    low, high = flags["reward.clip_range"]
    buffer, (least, most) = flags["reward.overlong_buffer_len"], flags["algo.dynamic_filtering_range"]
    refusals = {
        "--data.label_key is required: name the column of gold answers": (
            not (flags["data.label_key"] or has_checker or has_reward_func)
        ),
        "the shaping config pays nothing: give it a `step` block or a terminal weight": shaping.pays_nothing,
        "--train.agent_func_path would be ignored: leave it out, as the launcher brings its own agent": (
            flags["train.agent_func_path"]
        ),
        "--reward.model_name_or_path would be ignored: name the model in --mshep.prm or --mshep.orm": (
            flags["reward.model_name_or_path"]
        ),
        "--actor.policy_loss_type gspo would average the steps' credit away: use ppo": (
            shaping.needs_prm and flags["actor.policy_loss_type"] == "gspo"
        ),
        "--reward.stop_properly_penalty_coef would scale only the terminal reward, and erase a negative no_answer: "
        "set terminal.no_answer in its place": (
            (shaping.needs_prm or shaping.terminal.no_answer < 0) and stop_penalty is not None and stop_penalty >= 0
        ),
        "--reward.stop_properly_penalty_coef must be at most 1": (stop_penalty or 0) > 1,
        "--reward.overlong_buffer_len must be more than 0, and at most a response's length": (
            buffer is not None and not 0 < buffer <= (flags["rollout.max_new_tokens"] or flags["data.max_len"])
        ),
        "--algo.dynamic_filtering_range would drop every group: it goes by the share of right answers, from 0 to 1": (
            filters_by_accuracy and not any(least < k / samples < most for k in range(samples + 1))
        ),
        "--reward.clip_range must run from low to high": not low < high,
        f"{' and '.join(shaping.step.needing('a group'))} at group_mean needs a group: "
        "set --rollout.n_samples_per_prompt to 2 or more": shaping.step.needing("a group") and samples < 2,
        "the KL estimator k1 has no expected gradient in the loss: use k3, or --algo.kl.unbiased_gradient": (
            (shaping.kl.placement, shaping.kl.estimator) == ("loss", "k1") and not flags["algo.kl.unbiased_gradient"]
        ),
        "a reward model reads only text, so it cannot judge prompts with images: use the shaping config outcome": (
            (shaping.needs_prm or shaping.needs_orm) and flags["data.max_images_per_prompt"]
        ),
    }
    return [reason for reason, applies in refusals.items() if applies]


def surprises(flags: dict[str, Any], shaping: Shaping) -> list[str]:
    """What is allowed, but may not do what the user expects."""
    terminal, (low, high) = shaping.terminal, flags["reward.clip_range"]
    # A right response has an answer, so outcome_weight and no_answer never come together.
    amounts = [
        base + orm for base in (0, terminal.outcome_weight, terminal.no_answer) for orm in (0, terminal.orm_weight)
    ]
    notes = {
        f"--reward.clip_range {low:g} {high:g} cuts terminal rewards, which run from {min(amounts):g} to "
        f"{max(amounts):g}. It never cuts step rewards.": min(amounts) < low or max(amounts) > high,
        "--reward.normalize_enable does not touch these rewards.": flags["reward.normalize_enable"],
        "A negative --reward.stop_properly_penalty_coef replaces a cut-off response's terminal reward, "
        "no_answer included, and leaves its step rewards.": (flags["reward.stop_properly_penalty_coef"] or 0) < 0,
        "--algo.kl.target adapts the KL coefficient, so kl.coef is only where it starts.": flags["algo.kl.target"],
        "--train.batch_size is more than an iteration's rollouts, so each update has only those.": (
            flags["train.batch_size"] > flags["rollout.batch_size"] * flags["rollout.n_samples_per_prompt"]
        ),
        "The critic does not start from the actor, so OpenRLHF gives it no fresh value head.": _other_critic(flags),
    }
    return [note for note, applies in notes.items() if applies]


def check_critic(flags: dict[str, Any]) -> None:
    """A critic is fed the policy's token ids, whatever its own tokenizer."""
    if critic := _other_critic(flags):
        ours, its = (load_tokenizer(name).get_vocab() for name in (flags["actor.model_name_or_path"], critic))
        if not ours.items() <= its.items():
            raise ConfigError(
                f"--critic.model_name_or_path {critic} would misread the policy's token ids: leave it out"
            )


def check_resume(saved: dict[str, Any] | None, now: dict[str, Any], path: str) -> str | None:
    """Both are `Rewards.describe()`. A script that swaps one flag must not go on from the other arm's weights."""
    if saved is None:
        raise ConfigError(
            f"the checkpoint in {path} was not trained on --mshep rewards: give this run its own --ckpt.path"
        )
    before, after = (
        {key: entry["value"] for key, entry in run["shaping"].items()} | run["task"] for run in (saved, now)
    )
    before = upgrade(before, after)
    if changes := [f"{key} was {before.get(key)}" for key in before | after if before.get(key) != after.get(key)]:
        raise ConfigError(
            f"the checkpoint in {path} was trained on other rewards ({'; '.join(changes)}): "
            "restore those, or give this run its own --ckpt.path"
        )
    then, served = saved.get("served", {}), now.get("served", {})  # An earlier release recorded no digests.
    if swapped := [kind for kind in served if then.get(kind, served[kind]) != served[kind]]:
        raise ConfigError(
            f"the checkpoint in {path} was trained with another {swapped[0].upper()} than is served now: "
            "restore that one, or give this run its own --ckpt.path"
        )
    # Without a digest, another name may well be the same model.
    others = {kind: name for kind, name in saved["models"].items() if kind not in then.keys() & served.keys()}
    return None if others.items() <= now["models"].items() else f"The checkpoint in {path} was trained with {others}."


def _other_critic(flags: dict[str, Any]) -> str | None:
    critic = flags["critic.model_name_or_path"] if flags["algo.advantage.estimator"] == "gae" else None
    return critic if critic != flags["actor.model_name_or_path"] else None
