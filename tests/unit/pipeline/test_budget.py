from mshep_rl.data import read_problems
from mshep_rl.models import load_tokenizer
from mshep_rl.pipeline.budget import budget, choose_prompts
from mshep_rl.pipeline.recipe import load_recipe


def test_prompts_that_pass_max_len_are_left_out_and_counted(lab_model, caplog):
    recipe = load_recipe("lab", ["data.train_problems=100", "ppo.flags.data.max_len=77", "ppo.iterations=1"])
    problems = read_problems("lab:train")[:100]
    short = [row for row in reversed(problems) if "#4" not in row.problem]
    for earlier_rounds, start in ((0, 0), (1, 64)):
        chosen = choose_prompts(problems, budget(recipe.ppo), recipe.task, load_tokenizer(lab_model), earlier_rounds)
        assert chosen == (short * 128)[start : start + 64]
    assert f"Left out {100 - len(short)} prompts" in caplog.text
