"""Checks the flags' values: those under which OpenRLHF would crash, or lose a reward without a word."""

from collections.abc import Iterable, Iterator

from mshep_rl.config import MAX_PROCESSES, MAX_SAMPLES
from mshep_rl.data.seeds import SEEDS
from mshep_rl.errors import ConfigError
from mshep_rl.ppo import sizes
from mshep_rl.ppo.openrlhf.arguments import Flags
from mshep_rl.ppo.rollout import MONTE_CARLO
from mshep_rl.shaping import Shaping
from mshep_rl.tasks import Task

_REQUIRED = ("actor.model_name_or_path", "data.prompt_dataset", "vllm.num_engines")
_GPU_COUNTS = ("vllm.num_engines", "vllm.tensor_parallel_size", "ds.ring_attn_size", "ds.tensor_parallel_size")
_SIZES = (
    "rollout.batch_size",
    "rollout.micro_batch_size",
    "rollout.n_samples_per_prompt",
    "train.batch_size",
    "train.micro_batch_size",
    "train.max_epochs",
    "train.num_episodes",
    "data.max_samples",
)
_POSITIVE = (
    "rollout.max_new_tokens",
    "rollout.temperature",
    "rollout.top_p",
    "actor.adam.lr",
    "critic.adam.lr",
    "logger.logging_steps",
    "train.async_queue_size",
    "data.max_len",
    "ckpt.max_num",
    "vllm.gpu_memory_utilization",
    "train.max_tokens_per_gpu",
    "rollout.max_tokens_per_gpu",
    "rollout.vllm_generate_batch_size",
)
_NEVER_SYNCED = "vLLM could not take the actor's weights, and the run would crash after its first update"


def bad_sizes(flags: Flags) -> list[str]:
    """Returns the reasons against the values from which batches and ranks are worked out."""
    gpu_counts = list(_GPU_COUNTS)
    for model in sizes.deepspeed_models(flags):
        gpu_counts += [f"{model}.num_nodes", f"{model}.num_gpus_per_node"]
    reasons = [f"--{name} is required" for name in _REQUIRED if flags[name] in (None, "")]
    reasons += _not_positive(flags, [*gpu_counts, *_SIZES])
    reasons += _too_high(flags, gpu_counts, MAX_PROCESSES)
    reasons += _too_high(flags, ["rollout.n_samples_per_prompt"], MAX_SAMPLES)
    return reasons


def bad_values(flags: Flags) -> Iterator[str]:
    """Yields the reasons against values that no machine could run."""
    yield from bad_sizes(flags)
    yield from _not_positive(flags, _POSITIVE)
    yield from _too_high(flags, ["rollout.top_p", "vllm.gpu_memory_utilization"], 1)
    for name in ("ckpt.save_steps", "eval.steps"):
        if not (flags[name] > 0 or flags[name] == -1):
            yield f"--{name} must be more than 0, or -1 for never"
    if flags["ds.zero_stage"] not in range(4):
        yield f"--ds.zero_stage must be 0, 1, 2 or 3, not {flags['ds.zero_stage']}"


def _not_positive(flags: Flags, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if flags[name] is not None and not flags[name] > 0:
            yield f"--{name} must be more than 0, not {flags[name]}"


def _too_high(flags: Flags, names: Iterable[str], limit: int) -> Iterator[str]:
    for name in names:
        if flags[name] is not None and flags[name] > limit:
            yield f"--{name} is past the limit of {limit:,}"


def crashes(flags: Flags) -> Iterator[str]:
    """Yields the reasons against flags that OpenRLHF accepts, and then fails on."""
    max_len = flags["data.max_len"]
    new_tokens = flags["rollout.max_new_tokens"] or 0
    if 0 < max_len <= new_tokens:
        yield (
            f"--data.max_len {max_len} leaves no room for a prompt beside --rollout.max_new_tokens {new_tokens}: "
            "raise it to hold both"
        )
    if flags["ds.enable_sleep"] and flags["ds.zero_stage"] == 0 and not flags["ds.adam_offload"]:
        yield "--ds.enable_sleep needs ZeRO, which moves the optimizer's states: set --ds.zero_stage to 1 or more"
    if flags["ds.lora.rank"]:
        yield f"with --ds.lora.rank, {_NEVER_SYNCED}: leave it out"
    if flags["ds.load_in_4bit"]:
        yield f"with --ds.load_in_4bit, {_NEVER_SYNCED}: leave it out"
    if flags["ds.param_dtype"] == "fp16":
        yield f"with --ds.param_dtype fp16, {_NEVER_SYNCED}: use bf16"


def check_reward_func(file: str, shaping: Shaping, task: Task) -> None:
    """Refuses a user's `reward_func` whose outcome would not be used."""
    if not shaping.terminal.outcome_weight:
        raise ConfigError(f"--reward.remote_url {file} would be ignored: the shaping config has no outcome_weight")
    if task.has_own_grader:
        grader = task.environment or "the task's checker"
        raise ConfigError(f"{grader} and --reward.remote_url {file} both give the outcome: keep one")


def lost_rewards(flags: Flags, shaping: Shaping, task: Task, *, has_reward_func: bool) -> Iterator[str]:
    """Yields the reasons against flags that would lose or distort a reward of the resolved `shaping`."""
    has_agent = task.environment or flags["train.agent_func_path"]
    if not (flags["data.label_key"] or task.checker or has_agent or has_reward_func):
        yield "--data.label_key is required: name the column of gold answers"
    if shaping.gives_no_reward:
        yield "the shaping config gives no reward: give it a `step` block or a terminal weight"
    if shaping.turns and not has_agent:
        yield "the shaping config pays an environment's turns: give --train.agent_func_path, or a Gymnasium id"
    if not task.gym and any((flags[name] or "").startswith(SEEDS) for name in ("data.prompt_dataset", "eval.dataset")):
        yield f"{SEEDS} is for a Gymnasium environment: give its id as --mshep.env"
    if flags["reward.model_name_or_path"]:
        yield "--reward.model_name_or_path would be ignored: name the model in --mshep.prm or --mshep.orm"
    if (shaping.needs_prm or shaping.pays_each_turn) and flags["actor.policy_loss_type"] == "gspo":
        yield "--actor.policy_loss_type gspo would average the steps' credit away: use ppo"
    yield from _bad_penalties(flags, shaping)
    if not (has_reward_func or has_agent) and _filters_out_every_group(flags):
        yield (
            "--algo.dynamic_filtering_range would drop every group: it goes by the share of right answers, from 0 to 1"
        )
    low, high = flags["reward.clip_range"]
    if not low < high:
        yield "--reward.clip_range must run from low to high"
    group_transforms = shaping.step.needing("a group")
    if group_transforms and flags["rollout.n_samples_per_prompt"] < 2:
        yield (
            f"{' and '.join(group_transforms)} at group_mean needs a group: "
            "set --rollout.n_samples_per_prompt to 2 or more"
        )
    if shaping.kl.placement == "loss" and shaping.kl.estimator == "k1" and not flags["algo.kl.unbiased_gradient"]:
        yield "the KL estimator k1 has no expected gradient in the loss: use k3, or --algo.kl.unbiased_gradient"
    if (shaping.needs_prm or shaping.needs_orm) and flags["data.max_images_per_prompt"]:
        yield "a reward model reads only text, so it cannot judge prompts with images: use the shaping config outcome"


def _bad_penalties(flags: Flags, shaping: Shaping) -> Iterator[str]:
    stop_penalty = flags["reward.stop_properly_penalty_coef"]
    if stop_penalty is not None:
        if stop_penalty >= 0 and (shaping.steps_change_the_total or shaping.terminal.no_answer < 0):
            yield (
                "--reward.stop_properly_penalty_coef would scale only the terminal reward, and erase a negative "
                "no_answer: set terminal.no_answer in its place"
            )
        if stop_penalty > 1:
            yield "--reward.stop_properly_penalty_coef must be at most 1"
    buffer = flags["reward.overlong_buffer_len"]
    longest_response = flags["rollout.max_new_tokens"] or flags["data.max_len"]
    if buffer is not None and not 0 < buffer <= longest_response:
        yield "--reward.overlong_buffer_len must be more than 0, and at most a response's length"


def _filters_out_every_group(flags: Flags) -> bool:
    """Says whether dynamic filtering is on, and keeps no share of right answers that a group can have."""
    group_size = flags["rollout.n_samples_per_prompt"]
    if not (flags["algo.dynamic_filtering_enable"] and 0 < group_size <= MAX_SAMPLES):
        return False
    least, most = flags["algo.dynamic_filtering_range"]
    return not any(least < right / group_size < most for right in range(group_size + 1))


def flag_warnings(flags: Flags, shaping: Shaping) -> Iterator[str]:
    """Yields a warning for each flag that is allowed, but may not do what the user expects."""
    terminal = shaping.terminal
    # A right response has an answer, so outcome_weight and no_answer never come together.
    amounts = [
        base + orm for base in (0, terminal.outcome_weight, terminal.no_answer) for orm in (0, terminal.orm_weight)
    ]
    low, high = flags["reward.clip_range"]
    if min(amounts) < low or max(amounts) > high:
        yield (
            f"--reward.clip_range {low:g} {high:g} cuts terminal rewards, which run from {min(amounts):g} to "
            f"{max(amounts):g}. It never cuts step rewards."
        )
    if flags["reward.normalize_enable"]:
        yield "--reward.normalize_enable does not touch these rewards."
    if (flags["reward.stop_properly_penalty_coef"] or 0) < 0:
        yield (
            "A negative --reward.stop_properly_penalty_coef replaces a cut-off response's terminal reward, "
            "no_answer included, and leaves its step rewards."
        )
    if flags["algo.kl.target"]:
        yield "--algo.kl.target adapts the KL coefficient, so kl.coef is only where it starts."
    if flags["train.batch_size"] > flags["rollout.batch_size"] * flags["rollout.n_samples_per_prompt"]:
        yield "--train.batch_size is more than an iteration's rollouts, so each update has only those."
    if separate_critic(flags):
        yield "The critic does not start from the actor, so OpenRLHF gives it no fresh value head."


def agent_warnings(shaping: Shaping, task: Task) -> Iterator[str]:
    """Yields a warning if an environment's rewards would go unpaid."""
    if task.environment and not shaping.turns:
        rest = "They only decide whether an episode succeeds. " if shaping.needs_outcome else ""
        yield f"The environment's rewards are not paid. {rest}To pay them, use the shaping config turns or turns-blame."


def prm_warnings(shaping: Shaping) -> Iterator[str]:
    """Yields a warning if the shaping config would take a PRM's probabilities for advantages."""
    takes_any_scores = not (shaping.step.scores or shaping.step.transforms)
    if shaping.advantage.gamma == 0 and takes_any_scores:
        yield (
            "With gamma 0 and no transform, each step's score is its advantage. That suits Monte-Carlo values "
            f"(--mshep.prm {MONTE_CARLO}, or ppo.completions in a recipe), and not a PRM's probabilities."
        )


def separate_critic(flags: Flags) -> str | None:
    """Returns the model that the critic starts from, if there is a critic and that model is not the actor."""
    critic = flags["critic.model_name_or_path"]
    return critic if sizes.has_critic(flags) and critic != flags["actor.model_name_or_path"] else None
