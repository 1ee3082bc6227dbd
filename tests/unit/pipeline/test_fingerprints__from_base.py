import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.pipeline.fingerprints import check_servers, differences, settings_of, still_hold
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.runtime.processes import free_port
from tests.helpers import stage_of
from tests.unit.scoring.server.fakes import HIGH, LOW, serving


def test_a_stage_is_made_from_what_is_served(untrained_reward_models, tmp_path):
    def settings(url):
        stage = stage_of(load_recipe("lab", [f"given.prm={url}", "orm=null"]), "verify")
        return settings_of(stage.model_copy(update={"model": "m", "problems": {}}), tmp_path)

    with serving(LOW, port := free_port()) as url, serving(LOW) as elsewhere:
        saved = settings(url)
        assert not still_hold(saved, settings(elsewhere))  # A function may have loaded another model there.
    with serving(untrained_reward_models["prm"]) as here, serving(untrained_reward_models["prm"]) as there:
        assert still_hold(settings(here), settings(there))
    with pytest.raises(ConfigError, match=r"scorers\.prm does not answer"):
        check_servers(settings(url))
    assert still_hold(saved, settings(url)) and not still_hold(saved, settings(elsewhere))  # Both are gone.
    with serving(HIGH, port):
        now = settings(url)
    assert not still_hold(saved, now)
    assert differences(saved, now) == "the scorer served as scorers.prm has changed"
    of_an_earlier_release = {key: value for key, value in saved.items() if "served" not in key}
    assert still_hold(of_an_earlier_release, now)
