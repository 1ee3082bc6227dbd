"""Upgrades the settings that an earlier release saved, so that its work still counts as done.

Stage records, journals and checkpoints each list the settings that their work was made with. They are upgraded in
memory when they are read, and the files are never rewritten.
"""

from collections.abc import Mapping

from mshep_rl.config import RawConfig, flatten

ADDED_KEYS: RawConfig = {
    "task.chat_arguments": {},
    "task.system": None,
    "task.checker": None,
    "task.thinking": False,
    "task.think_tags": None,
    "step_version": 1,
    "task.past_context": "error",
    "engine.timeout_seconds": 600.0,
    "engine.prefix_cache_gib": 2.0,
    "cpu_dtype": None,
    "method": "monte_carlo",
    "check_share": 0.0,
    "adaptive": {"error_rate": 0.1, "skip_unsolved": True, "draws": 0, "keep_rollouts": 0, "guided": False},
    "nli_model": "facebook/bart-large-mnli",
    "consensus": ["monte_carlo", "judge"],
    "references": None,
    "by_problem": False,
    "broken_steps": None,
    "encoding.readout": "labels",
    "encoding.beta": 0.05,
    "encoding.caution": None,
    "encoding.pooling": "min",
    "encoding.reserved_tokens": True,
    "layout.apart": False,
    "layout.pooling": "min",
    "layout.ids": {},
    "step_pooling": "min",
    "advantage.baseline": "pooled",
    "ppo.oracle": False,
    "ppo.completions": None,
    "ppo.seed": None,
    "ppo.validation_problems": 128,
    "evaluate.stop": [],
    "evaluate.sft": True,
    "options": None,
    "first_error_from_0": None,
    "first_error_from_1": None,
}
"""Each key that saved settings may lack, with the value that its absence stands for.

A new setting needs a row here, or all saved work would start over. These values describe saved work, so they never
follow a new default. A key is matched by the end of its dotted name.
"""

KEYS_OF_ONE_METHOD = ("adaptive", "nli_model", "consensus", "encoding.beta")
"""The keys that count only while their labelling method or readout is in use. Saved settings may list them anyway.

None of them can be None, so today's settings lack one only when it is not in use.
"""


def upgrade(saved: Mapping[str, object], now: Mapping[str, object]) -> RawConfig:
    """Returns the `saved` settings by their dotted keys, in the form in which they can be compared with those of `now`.

    >>> upgrade({"task": {"chat": True}}, now={"task": {"chat": True, "thinking": True}})
    {'task.chat': True, 'task.thinking': False}
    """
    todays = flatten(dict(now))
    upgraded = {key: value for key, value in flatten(dict(saved)).items() if key in todays or not _of_one_method(key)}
    for name, implied in flatten(ADDED_KEYS).items():
        for key in todays:
            if implied is not None and _ends_with(key, name):
                upgraded.setdefault(key, implied)
    return upgraded


def without_added_keys(settings: Mapping[str, object], section: str = "") -> RawConfig:
    """Returns nested JSON settings as an earlier release listed them. `section` is the key that they stand under.

    Where such a release saved only a hash of its settings, this is what was hashed.
    """
    kept = {}
    for name, value in settings.items():
        key = f"{section}.{name}"
        if not _was_left_out(key, value):
            kept[name] = without_added_keys(value, key) if isinstance(value, dict) else value
    return kept


def _was_left_out(key: str, value: object) -> bool:
    return any(_ends_with(key, name) and value in (implied, None) for name, implied in ADDED_KEYS.items())


def _of_one_method(key: str) -> bool:
    section = key.rpartition(".")[0]
    return any(_ends_with(key, name) or _ends_with(section, name) for name in KEYS_OF_ONE_METHOD)


def _ends_with(key: str, name: str) -> bool:
    return f".{key}".endswith(f".{name}")
