"""Which numbers of rollouts OpenRLHF can share among its ranks.

It cuts a batch into micro-batches, and deals them out in runs of equal length (`async_run_method_batch`). If the last
rank is left with fewer passes than the others, they wait for it until NCCL gives up, an hour later.
"""

import math
from typing import Any

Flags = dict[str, Any]

_FURTHEST = 100_000
"""How far from a refused size the nearest good ones are looked for."""


def models(flags: Flags) -> list[str]:
    """Returns the models that DeepSpeed holds."""
    held = {"actor": True, "critic": flags["algo.advantage.estimator"] == "gae", "ref": flags["algo.kl.init_coef"] > 0}
    return [model for model, present in held.items() if present]


def gpus_of(model: str, flags: Flags) -> int:
    return int(flags[f"{model}.num_nodes"] * flags[f"{model}.num_gpus_per_node"])


def data_parallel_ranks(flags: Flags) -> dict[str, int]:
    """Returns, for each model, the number of parts into which a batch is cut."""
    return {model: gpus_of(model, flags) // _gpus_a_rank(flags) for model in models(flags)}


def can_share(prompts: int, flags: Flags) -> bool:
    """Says whether a batch of so many prompts gives all ranks of each model the same number of passes."""
    rollouts, ranks = prompts * flags["rollout.n_samples_per_prompt"], data_parallel_ranks(flags)
    if flags["train.dynamic_batch_enable"]:  # It makes a multiple of the actor's ranks, and the ranks agree on a count.
        return bool(rollouts >= max(flags["train.batch_size"], ranks["actor"]))
    size, a_pass = flags["rollout.micro_batch_size"], flags["train.micro_batch_size"]
    micro_batches = math.ceil(rollouts / size)
    for model, count in ranks.items():
        if micro_batches < count or (flags["ds.zero_stage"] == 3 and micro_batches % count):
            return False
        first = min(rollouts, math.ceil(micro_batches / count) * size)
        last = max(0, rollouts - (count - 1) * first)
        if model != "ref" and not 0 < first // a_pass == last // a_pass:
            return False
    return True


def trains_on_all(prompts: int, flags: Flags) -> bool:
    """Says whether, beyond that, no rank drops rollouts that fail to fill its last pass."""
    rollouts = prompts * flags["rollout.n_samples_per_prompt"]
    return can_share(prompts, flags) and (
        flags["train.dynamic_batch_enable"] or rollouts % _smallest_update(flags) == 0
    )


def is_good_size(prompts: int, flags: Flags) -> bool:
    """Says whether, as `--rollout.batch_size`, it also meets OpenRLHF's demand of a whole micro-batch for each rank."""
    micro_batches = prompts * flags["rollout.n_samples_per_prompt"] // flags["rollout.micro_batch_size"]
    return micro_batches >= data_parallel_ranks(flags)["actor"] and trains_on_all(prompts, flags)


def usable(prompts: int, flags: Flags) -> int:
    """Returns how many prompts of a batch are trained on. Only a short batch loses any."""
    if prompts == flags["rollout.batch_size"]:
        return prompts
    return next((count for count in range(prompts, 0, -1) if trains_on_all(count, flags)), 0)


def schedule(prompts: int, flags: Flags) -> tuple[int, int]:
    """Returns the iterations of an episode over so many prompts, and the prompts that it leaves out."""
    whole, rest = divmod(prompts, flags["rollout.batch_size"])
    kept = usable(rest, flags)
    return whole + (kept > 0), rest - kept


def describe_schedule(prompts: int, flags: Flags) -> str:
    (iterations, left_out), episodes = schedule(prompts, flags), flags["train.num_episodes"]
    start = f"{episodes} x {prompts} prompts, {flags['rollout.batch_size']} at a time: "
    if flags["algo.dynamic_filtering_enable"]:
        return f"{start}at most {episodes * iterations} iterations."
    rest = f" Each episode leaves out {left_out} prompts, which the ranks cannot share evenly." if left_out else ""
    return f"{start}{episodes * iterations} iterations.{rest}"


def too_few_prompts(prompts: int, left_out: int, flags: Flags) -> str | None:
    rollouts = (prompts - left_out) * flags["rollout.n_samples_per_prompt"]
    if rollouts >= flags["train.batch_size"]:
        return None
    return (
        f"--train.batch_size {flags['train.batch_size']} is more than the {rollouts} rollouts that the ranks get from "
        f"all {prompts} prompts, so no update would be made: lower it, or give more prompts"
    )


def refused_sizes(flags: Flags) -> list[str]:
    """Names each size that cannot be shared, and the nearest that can."""
    if odd := [model for model in models(flags) if gpus_of(model, flags) % _gpus_a_rank(flags)]:
        return [
            f"the {model}'s {gpus_of(model, flags)} GPUs must be a multiple of --ds.ring_attn_size × "
            f"--ds.tensor_parallel_size, which is {_gpus_a_rank(flags)}"
            for model in odd
        ]
    ranks, reasons = data_parallel_ranks(flags), []
    among = ", ".join(f"{count} {model}" for model, count in ranks.items())
    if flags["train.dynamic_batch_enable"]:
        in_step = [model for model in ranks if model != "ref" or flags["ds.zero_stage"] == 3]
        if any(ranks["actor"] % ranks[model] for model in in_step) or max(ranks.values()) > ranks["actor"]:
            reasons.append(f"dynamic batches cannot be shared among the ranks ({among}): give each model as many GPUs")
        return reasons
    if not can_share(prompts := flags["rollout.batch_size"], flags):
        searches = range(prompts, max(0, prompts - _FURTHEST), -1), range(prompts, prompts + _FURTHEST)
        nearest = [next((count for count in counts if is_good_size(count, flags)), 0) for counts in searches]
        reasons.append(
            f"--rollout.batch_size {prompts} gives {prompts * flags['rollout.n_samples_per_prompt']} rollouts, which "
            f"the ranks ({among}) cannot share evenly in micro-batches of {flags['rollout.micro_batch_size']} and "
            f"training passes of {flags['train.micro_batch_size']}: use {_either(nearest) or 'smaller micro-batches'}"
        )
    if rest := (size := flags["train.batch_size"]) % (unit := _smallest_update(flags)):
        reasons.append(
            f"--train.batch_size {size} must be a multiple of --train.micro_batch_size × the training ranks, "
            f"which is {unit}: use {_either([size - rest, size - rest + unit])}"
        )
    return reasons


def _smallest_update(flags: Flags) -> int:
    ranks = [count for model, count in data_parallel_ranks(flags).items() if model != "ref"]
    return int(math.lcm(*ranks) * flags["train.micro_batch_size"])


def _gpus_a_rank(flags: Flags) -> int:
    return int(flags["ds.ring_attn_size"] * flags["ds.tensor_parallel_size"])


def _either(sizes: list[int]) -> str:
    return " or ".join(str(size) for size in sizes if size)
