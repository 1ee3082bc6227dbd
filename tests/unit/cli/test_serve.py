import socket

import pytest

from tests.helpers import mshep
from tests.unit.scoring.server.fakes import LOW


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0"])
def test_a_server_beyond_loopback_is_refused_without_a_token(host, monkeypatch):
    monkeypatch.setenv("MSHEP_TOKEN", " ")
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have listened"))
    result = mshep(f"serve {LOW} --host={host}")
    assert result.exit_code == 1 and "needs a token" in result.stderr
