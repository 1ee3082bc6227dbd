"""The limits on new tokens in a recipe."""

from mshep_rl.pipeline.recipe import load_recipe


def test_a_recipes_later_stages_follow_a_higher_limit_on_sampling_unless_they_have_their_own():
    recipe = load_recipe("lab", ["sample.max_new_tokens=4096", "label={}", "evaluate={}"])
    assert [own.max_new_tokens for own in (recipe.label, recipe.verify, recipe.evaluate)] == [4096, 64, 4096]
