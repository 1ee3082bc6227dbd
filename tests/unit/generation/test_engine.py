import pytest

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine, Generators
from mshep_rl.tasks import Task


class Loaded:
    """Stands in for a generator, and records its engine and whether it was closed."""

    def __init__(self, engine):
        self.engine = engine
        self.is_closed = False

    def close(self):
        self.is_closed = True


@pytest.fixture
def loaded(monkeypatch):
    """The generators that have been loaded. The model "broken" fails to load."""

    def load_generator(model, task, engine):
        if model == "broken":
            raise ConfigError("it is broken")
        loaded.append(Loaded(engine))
        return loaded[-1]

    loaded = []
    monkeypatch.setattr("mshep_rl.generation.engine.load_generator", load_generator)
    return loaded


@pytest.mark.parametrize(
    ("models", "options", "shares"),
    [("a", {}, [None]), ("ab", {}, [0.45] * 2), ("ab", {"gpu_memory_utilization": 0.3}, [0.3] * 2)],
)
def test_a_pools_models_share_the_gpu(loaded, models, options, shares):
    with Generators(list(models), Task(), Engine(vllm=options)).loaded():
        assert [generator.engine.vllm.get("gpu_memory_utilization") for generator in loaded] == shares


def test_a_model_that_fails_to_load_closes_those_before_it(loaded):
    with pytest.raises(ConfigError, match="broken"), Generators(["a", "broken"], Task()).loaded():
        pass
    assert [generator.is_closed for generator in loaded] == [True]


@pytest.mark.parametrize("url", ["http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret", "127.0.0.1:secret"])
def test_a_url_that_is_malformed_or_holds_a_secret_is_refused_unquoted(url):
    with pytest.raises(ConfigError, match="url") as error:
        config.validate(Engine, {"url": url}, "engine")
    assert "secret" not in str(error.value)
