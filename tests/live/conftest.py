import pytest

from mshep_rl.scoring.local_server import served


@pytest.fixture(scope="package")
def urls(untrained_judges, tmp_path_factory):
    """A real `mshep serve` for each kind of reward model."""
    logs = tmp_path_factory.mktemp("servers")
    with served(untrained_judges["prm"], logs / "prm") as prm, served(untrained_judges["orm"], logs / "orm") as orm:
        yield {"prm": prm, "orm": orm}
