"""The reading of OpenRLHF's script."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.openrlhf import arguments
from tests.unit.ppo.fakes import plan_of


def test_another_version_of_openrlhf_is_refused(monkeypatch):
    monkeypatch.setattr(arguments.metadata, "version", lambda _: "0.12.0")
    with pytest.raises(ConfigError, match=r"0\.12\.0 is installed.*only on 0\.11\.2"):
        plan_of()
