"""A completion that is cut off counts as a miss, so the default limit must leave it room."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.labeling import Labeling
from mshep_rl.labeling.bound import check_room
from mshep_rl.pipeline.recipe import load_recipe
from tests.unit.labeling.test_labeling import solution

LONG = [solution("#1\n", "1 " * 600)]


def test_the_default_limit_is_refused_for_solutions_that_pass_it():
    with pytest.raises(ConfigError, match=r"max_new_tokens=512 \(the median is 600 tokens"):
        check_room(LONG, new_tokenizer(), Labeling(), refuse=True)


@pytest.mark.parametrize(("limit", "warns"), [(512, True), (700, False)])
def test_a_limit_that_the_user_chose_is_only_warned_of(limit, warns, caplog):
    check_room(LONG, new_tokenizer(), Labeling(max_new_tokens=limit), refuse=True)
    assert ("will be cut off" in caplog.text) == warns


def test_a_recipes_later_stages_follow_a_higher_limit_on_sampling_unless_they_have_their_own():
    recipe = load_recipe("lab", ["sample.max_new_tokens=4096", "label={}", "evaluate={}"])
    assert [own.max_new_tokens for own in (recipe.label, recipe.verify, recipe.evaluate)] == [4096, 64, 4096]
