"""The prompts and rollouts that a recipe allows. PPO and RFT get the same."""

import logging
from collections.abc import Sequence
from itertools import cycle, islice

from pydantic import Field, PositiveFloat, PositiveInt

from mshep_rl import config
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.models import Tokenizer, prompt_ids
from mshep_rl.pipeline.sections import Ppo
from mshep_rl.records import Problem
from mshep_rl.tasks import Task

logger = logging.getLogger(__name__)

MOST_PROMPTS = 20_000_000


class Budget(config.Config):
    """How much one round may sample, as `ppo.iterations` and `ppo.flags` set it. The defaults are OpenRLHF's."""

    iterations: int
    batch_size: PositiveInt = Field(1024, alias="rollout.batch_size")
    samples: config.SampleCount = Field(1, alias="rollout.n_samples_per_prompt")
    max_new_tokens: config.Count = Field(alias="rollout.max_new_tokens")
    temperature: PositiveFloat = Field(1.0, alias="rollout.temperature")
    top_p: float = Field(1.0, gt=0, le=1, alias="rollout.top_p")
    max_len: PositiveInt | None = Field(None, alias="data.max_len")

    @property
    def prompts(self) -> int:
        """The number of prompts in one round."""
        return self.iterations * self.batch_size

    def has_room(self, row: Problem, task: Task, tokenizer: Tokenizer) -> bool:
        """Says whether the problem's prompt leaves room for a whole response."""
        if not self.max_len:
            return True
        return len(prompt_ids(tokenizer, task.render(row.problem, tokenizer))) + self.max_new_tokens <= self.max_len


BUDGET_FLAGS = {field.alias for field in Budget.model_fields.values() if field.alias}


def budget(ppo: Ppo) -> Budget:
    """Returns the budget that a recipe's `ppo` section sets."""
    flags = config.flatten(ppo.flags)
    own = {name: flags[name] for name in BUDGET_FLAGS if flags.get(name) is not None}
    allowed = config.validate(Budget, own | {"iterations": ppo.iterations}, "ppo.flags")
    if allowed.prompts > MOST_PROMPTS:
        raise ConfigError(
            f"ppo.iterations × ppo.flags.rollout.batch_size is past the limit of {MOST_PROMPTS:,} prompts"
        )
    return allowed


def choose_prompts(
    problems: Sequence[Problem], allowed: Budget, task: Task, tokenizer: Tokenizer, earlier_rounds: int = 0
) -> list[Problem]:
    """Returns one round's prompts. Each round goes on where the last one stopped, and they repeat if there are too few.

    They are taken from the end, since the reward models were trained on the first problems.
    """
    start = earlier_rounds * allowed.prompts
    end = start + allowed.prompts
    fitting = []
    too_long = 0
    for row in reversed(problems):
        if not allowed.has_room(row, task, tokenizer):
            too_long += 1
            continue
        fitting.append(row)
        if len(fitting) == end:
            break
    room = allowed.max_len - allowed.max_new_tokens if allowed.max_len else None
    if not fitting:
        raise DataError(f"ppo.flags.data.max_len leaves {room} tokens for a prompt, and every prompt is longer")
    if too_long:
        logger.warning(
            "Left out %d prompts that pass the %d tokens which ppo.flags.data.max_len leaves.", too_long, room
        )
    return list(islice(cycle(fitting), start, end))
