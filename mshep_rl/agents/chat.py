"""How an observation is written between two of a chat model's replies."""

import re
from functools import lru_cache

from mshep_rl.errors import ConfigError
from mshep_rl.models import Tokenizer
from mshep_rl.tasks import Task

_REPLY, _OBSERVATION = "\ue000", "\ue001"  # These private-use characters mark places in a chat template.
_ZERO_WIDTH_SPACE = "\u200b"


def as_users_turn(observation: str, action: str, task: Task, tokenizer: Tokenizer) -> str:
    """Returns all that stands between this action and the next."""
    between = _between_replies(task, tokenizer)
    if not task.stops_turn(action):  # The policy has closed its turn itself.
        between = between.removeprefix(end_of_turn(task, tokenizer))
    return between.replace(_OBSERVATION, observation)


def end_of_turn(task: Task, tokenizer: Tokenizer) -> str:
    """Returns the token with which the policy closes a turn. In Gemma's chat, it is not the end-of-sequence token."""
    closing = _special_tokens(tokenizer).match(_between_replies(task, tokenizer)) if task.chat else None
    return closing[0] if closing else str(tokenizer.eos_token)


def as_plain_text(observation: str, tokenizer: Tokenizer) -> str:
    """Breaks up whatever spells a special token, so that a tool's output cannot open or close a turn."""
    return _special_tokens(tokenizer).sub(lambda token: token[0][0] + _ZERO_WIDTH_SPACE + token[0][1:], observation)


@lru_cache(maxsize=8)
def _special_tokens(tokenizer: Tokenizer) -> re.Pattern[str]:
    tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    return re.compile("|".join(map(re.escape, tokens)) or "(?!)")


@lru_cache(maxsize=8)
def _between_replies(task: Task, tokenizer: Tokenizer) -> str:
    """Returns what the chat template writes from the end of one reply to the start of the next."""
    turns = [("user", "Begin."), ("assistant", _REPLY), ("user", _OBSERVATION)]
    text = tokenizer.apply_chat_template(
        [{"role": role, "content": content} for role, content in turns],
        tokenize=False,
        add_generation_prompt=True,
        **task.chat_arguments,
    )
    between = str(text).partition(_REPLY)[2]
    if _OBSERVATION not in between:
        raise ConfigError(f"the chat template of {tokenizer.name_or_path} does not keep a chat's earlier turns")
    return between
