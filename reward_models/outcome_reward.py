"""For stock OpenRLHF's `--reward.remote_url`: one reward at the end, 1 if the final answer equals the label."""

import re
from typing import Any

from mshep_rl import grade
from mshep_rl.data.formats import gold_answer
from mshep_rl.errors import DataError

_END_OF_SEQUENCE = re.compile(r"\s*<[^<>\s]+>$")


def reward_func(queries: list[str], prompts: list[str], labels: list[Any]) -> dict[str, Any]:
    """OpenRLHF calls this for one response at a time. Its query is the prompt, the response and its special tokens."""
    (query,), (prompt,), (label,) = queries, prompts, labels
    if not query.startswith(prompt):
        raise DataError("the query does not start with its prompt, so the response cannot be found")
    reward = float(grade(_END_OF_SEQUENCE.sub("", query.removeprefix(prompt)), gold_answer(label) or ""))
    return {"rewards": reward, "scores": reward, "extra_logs": {}}
