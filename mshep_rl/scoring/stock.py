"""The queries, prompts and labels that unmodified OpenRLHF hands to a reward server, function or agent."""

import logging
import os
import re
from functools import cache

from mshep_rl.data.formats.gold import answer_and_solution
from mshep_rl.errors import DataError
from mshep_rl.steps.thinking import CONTROL_TOKEN
from mshep_rl.tasks import Task, load_task

logger = logging.getLogger(__name__)

# Special tokens are known by their shape, as in `</s>`, since the policy's tokenizer need not be the reward model's.
_END_OF_SEQUENCE = re.compile(rf"(?:{CONTROL_TOKEN})\s*$")
_LONGEST_TOKEN = 64
_TEMPLATE_TOKEN = re.compile(r"<(?:s|bos|start_of_\w+|[|｜][^<>\s]+[|｜])>|\[INST\]")


def named_task() -> Task:
    """Returns the task that the variable MSHEP_ENV names, since unmodified OpenRLHF has no `--mshep.env`."""
    return load_task(os.environ.get("MSHEP_ENV") or {})


def gold_in(label: object) -> str:
    """Returns the gold answer in a label, which may be a worked solution that marks one."""
    try:
        answer, _ = answer_and_solution(label)
    except ValueError as error:
        raise DataError(f"the label {label!r:.60}: {error}") from None
    if answer is None:
        raise DataError("there is no gold answer in the column that --data.label_key names")
    return answer


def is_templated(problem: str) -> bool:
    """Says whether a chat template's tokens are still in what should be a bare problem."""
    return bool(_TEMPLATE_TOKEN.match(problem.lstrip()))


def response_in(query: str, prompt: str) -> str:
    """Returns the response in a query, which is the prompt's and the response's tokens decoded together.

    The special tokens at the response's end are dropped.
    """
    response = _after_prompt(query, prompt)
    end = len(response.rstrip())
    while token := _END_OF_SEQUENCE.search(response, max(0, end - _LONGEST_TOKEN), end):
        end = token.start()
    return response[:end].strip()


def _after_prompt(query: str, prompt: str) -> str:
    if query.startswith(prompt):
        return query.removeprefix(prompt)
    # Decoding may respace the prompt, so it is matched by its other characters.
    wanted = "".join(prompt.split())
    visible = [index for index, character in enumerate(query) if not character.isspace()][: len(wanted)]
    if "".join(query[index] for index in visible) != wanted:
        raise DataError("the query does not start with its prompt, so the response cannot be found")
    return query[visible[-1] + 1 :] if visible else query


@cache
def say_one_reward_at_the_end() -> None:
    """Warns, once in each process, that this way of training has no step rewards."""
    logger.warning(
        "Unmodified OpenRLHF gives one reward at the end of a response. "
        "For a reward at every step, launch it with `python -m mshep_rl.train_ppo_ray`."
    )
