from mshep_rl.ppo.flags import read_flags


def test_single_shaping_values_are_overridden_and_named_as_the_source():
    line = """--actor.model_name_or_path m --data.prompt_dataset d --data.label_key a --vllm.num_engines 1
        --mshep.env lab --mshep.prm p --mshep.shaping clip --mshep.shaping.terminal.no_answer -1
        --mshep.shaping.kl.coef=1e-3 --mshep.shaping.step.transforms.0.at 0.25"""
    plan = read_flags(line.split())
    table = plan.rewards.resolved.table()
    assert table["terminal.no_answer"] == {"value": -1, "source": "--mshep.shaping.terminal.no_answer"}
    assert (plan.flags["algo.kl.init_coef"], table["step.transforms"]["value"][0]["at"]) == (0.001, 0.25)
    assert table["step.weight"]["source"] == "config"
