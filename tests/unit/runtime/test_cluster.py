"""Refusals before Ray starts. The live tests start real clusters."""

import sys

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.runtime import cluster


def test_workers_in_a_process_that_has_imported_ray_get_a_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "users_cluster_exists", lambda: False)
    monkeypatch.setattr(cluster.util, "find_spec", lambda _: True)
    monkeypatch.setattr(cluster, "_start", lambda *_: pytest.fail("a cluster was started"))
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match="already imported Ray"), cluster.ray_session("--workers", {}, cpus=1):
        pytest.fail("it went on")
