import sys

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, load_generator, vllm_generator
from mshep_rl.tasks import Task


def test_vllm_is_told_to_spawn_before_it_is_imported(lab_model, monkeypatch):
    """Its build for CPUs always spawns, so no run here would show a fork."""
    monkeypatch.setattr(vllm_generator.os, "environ", environment := {})
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ConfigError, match="needs vLLM"):
        load_generator(lab_model, Task(), Engine(backend="vllm"))
    assert environment["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"
