"""Configs: plain YAML, changed by KEY=VALUE overrides and checked by pydantic. Callers write `config.load` and so on.

`user_code.py` finds a function that a config names. `upgrade.py` and `earlier_defaults.py` read what a release saved.
"""

from mshep_rl.config.settings import (
    MAX_PROCESSES,
    MAX_SAMPLES,
    Config,
    Count,
    ProcessCount,
    RawConfig,
    SampleCount,
    assign,
    changes,
    explain,
    find,
    flatten,
    load,
    override,
    parse_setting,
    read_extending,
    read_yaml,
    refuse_shared_keys,
    save,
    shipped,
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
    "refuse_shared_keys",
    "save",
    "shipped",
    "suggest",
    "validate",
]
