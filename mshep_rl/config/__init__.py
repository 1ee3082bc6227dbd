"""Configs: plain YAML, changed by KEY=VALUE overrides and checked by pydantic. Callers write `config.load` and so on.

- `validation.py` has `Config`, the base of all settings, and turns pydantic's errors into one line.
- `files.py` finds, reads, extends and saves YAML files, whose text `yaml_text.py` parses.
- `keys.py` works on dotted keys: it overrides, flattens and compares settings.
- `user_code.py` finds a user's function by the name that a config gives.
- `upgrade.py` and `earlier_defaults.py` read the settings that an earlier release saved.
"""

from mshep_rl.config.files import find, load, read_extending, read_yaml, save, shipped
from mshep_rl.config.keys import RawConfig, assign, changes, flatten, override, parse_setting
from mshep_rl.config.validation import (
    MAX_PROCESSES,
    MAX_SAMPLES,
    Config,
    Count,
    ProcessCount,
    SampleCount,
    explain,
    suggest,
    validate,
)

__all__ = [
    "MAX_PROCESSES",
    "MAX_SAMPLES",
    "Config",
    "Count",
    "ProcessCount",
    "RawConfig",
    "SampleCount",
    "assign",
    "changes",
    "explain",
    "find",
    "flatten",
    "load",
    "override",
    "parse_setting",
    "read_extending",
    "read_yaml",
    "save",
    "shipped",
    "suggest",
    "validate",
]
