"""For stock OpenRLHF's `--reward.remote_url`: one reward at the end, 1 if the final answer equals the label."""

from typing import Any

from mshep_rl import grade
from mshep_rl.scoring import stock

TASK = stock.named_task()


def reward_func(queries: list[str], prompts: list[str], labels: list[Any]) -> dict[str, Any]:
    """OpenRLHF calls this for one response at a time."""
    stock.say_one_reward_at_the_end()
    (query,), (prompt,), (label,) = queries, prompts, labels
    after_thinking = TASK.for_prompt(prompt).said(stock.response_in(query, prompt))
    reward = float(grade(after_thinking, stock.gold_in(label)))
    return {"rewards": reward, "scores": reward, "extra_logs": {}}
