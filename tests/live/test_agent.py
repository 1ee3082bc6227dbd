"""The prompts, the agent and real reward servers together: under our launcher, under stock, and beside Gymnasium."""

import shutil
import warnings
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from huggingface_hub import constants
from openrlhf.utils.agent import SingleTurnAgentExecutor

from mshep_rl.config import shipped
from mshep_rl.errors import ConfigError, DataError, UserCodeError
from mshep_rl.gym import MathSteps, OrmReward, PrmReward, ShapedReward
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.ppo import reward_models
from mshep_rl.ppo.checks import flags as refusals
from mshep_rl.scoring import stock
from mshep_rl.scoring.card import load_card
from mshep_rl.scoring.model import RewardModel
from mshep_rl.shaping import load_shaping

PROBLEM, STEPS = "Start 1 #1 wins 2 ?", ["#1 1 +2 = 3\n", "#2 3 *3 = 9\n", "The answer is: 3"]
PROMPT, RESPONSE = PROBLEM + "\n", "".join(STEPS)
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PROBLEM}]


@pytest.fixture(params=["words", "bpe"])
def tokenizer(request):
    return new_tokenizer() if request.param == "words" else request.getfixturevalue("smollm2_tokenizer")


def dataset(args, tokenizer, rows):
    from mshep_rl.ppo.openrlhf.prompts import ProblemDataset

    strategy = SimpleNamespace(args=args, is_rank_0=lambda: False)
    return ProblemDataset(Dataset.from_list(rows), tokenizer, strategy, args.data.input_template)


def with_no_kl_or_value(batches):
    for batch in batches:
        batch.kl = batch.values = torch.zeros(batch.action_mask.shape)
    return batches


@pytest.mark.parametrize("name", sorted(path.stem for path in shipped("recipes/shaping").glob("*.yaml")))
@pytest.mark.parametrize("steps", [STEPS, ["The answer is: 4"], STEPS[:2]], ids=["right", "wrong", "cut off"])
def test_an_episodes_rewards_equal_the_trainers(in_process, urls, tokenizer, name, steps):
    undiscounted = load_shaping(name).as_written() | {"advantage": {}}  # So the returns give the rewards back.
    undiscounted.get("step", {}).pop("scores", None)  # One PRM stands in for every kind of scorer.
    args = in_process.parse(undiscounted, f"--mshep.prm {urls['prm']} --mshep.orm {urls['orm']}", check_models=True)
    _, _, label, _ = dataset(args, tokenizer, [{"input": PROBLEM, "gold": 3}])[0]
    output = in_process.respond(in_process.agent(), tokenizer, PROMPT, label, "".join(steps), cut_off=len(steps) == 2)
    _, (batch,) = in_process.make("ours", args, [output], with_no_kl_or_value)
    returns = batch.returns[batch.action_mask.bool()]
    by_token = returns - torch.cat([returns[1:], torch.zeros(1)])
    by_step = by_token[output["label"].step_ends].tolist()
    assert sum(by_step) == pytest.approx(returns[0].item(), abs=1e-5)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*needs later steps")
        env = ShapedReward(
            OrmReward(PrmReward(MathSteps(max_steps=len(steps)), urls["prm"]), urls["orm"]), undiscounted
        )
    env.reset(options={"problem": PROBLEM, "answer": 3})
    transitions = [env.step(step) for step in steps]
    env.close()
    expected = [0] * (len(steps) - 1) + [sum(by_step)] if env.pays_at_end else by_step
    assert [transition[1] for transition in transitions] == pytest.approx(expected, abs=1e-5)
    assert transitions[-1][4]["step_rewards"][:-1] == pytest.approx(by_step[:-1], abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "row"),
    [
        ("--data.input_template Q:{}A:", {"input": PROBLEM}),
        ("--data.apply_chat_template", {"input": PROBLEM}),
        ("--data.apply_chat_template", {"input": CHAT}),
        ("", {"input": f"<|im_start|>user\n{PROBLEM}<|im_end|>", "problem": PROBLEM}),
        ("", {"input": PROBLEM, "problem": "algebra/17"}),
    ],
)
def test_the_agent_is_given_the_bare_problem(in_process, smollm2_tokenizer, flags, row):
    _, _, label, _ = dataset(in_process.parse("clip", flags), smollm2_tokenizer, [row | {"gold": 3}])[0]
    assert (label.row.problem, label.row.answer) == (PROBLEM, "3")


@pytest.mark.parametrize(
    "label",
    [
        *(1003, 1003.0, " 1003\n", "1+2\n#### 1,003", "#### 1003.", "1+2\n#### 1003\nThe answer is: 1003"),
        *("So\nit is $\\boxed{1003}$.", "\\boxed{1003}, that is, \\boxed{1003}", "1+2\nThe answer is: 1003"),
    ],
)
def test_a_label_may_be_a_worked_solution(label):
    assert stock.gold_in(label) == "1003"


def test_a_policy_whose_tokenizer_is_a_processor(in_process):
    class Processor:
        image_processor, tokenizer = None, new_tokenizer()
        eos_token_id, encode = tokenizer.eos_token_id, tokenizer.encode

        def __call__(self, images=None, **options):
            assert images is None
            return self.tokenizer(**options)

    _, _, label, _ = dataset(in_process.parse("outcome"), Processor(), [{"input": PROBLEM, "gold": 3}])[0]
    assert in_process.respond(in_process.agent(), Processor(), PROMPT, label, RESPONSE)["label"].facts.steps == STEPS


def test_an_answer_in_another_form_is_counted(in_process, smollm2_tokenizer):
    _, _, label, _ = dataset(in_process.parse("outcome"), smollm2_tokenizer, [{"input": PROBLEM, "gold": 3}])[0]
    outputs = [
        in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, response)
        for response in ("\\boxed{3}", RESPONSE, "I give up")
    ]
    assert [(output["reward"], output["label"].other_form) for output in outputs] == [(0, True), (1, False), (0, False)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": PROBLEM, "answer": 3}, r"label_key is gold, but the prompts' columns are \['input', 'answer'\]"),
        ({"input": PROBLEM, "gold": " "}, "prompt 1 .*no gold answer"),
        ({"input": PROBLEM, "gold": {"ground_truth": "3"}}, "prompt 1 .*must be text or a number"),
        ({"input": PROBLEM, "gold": "1 + 2\nmakes 3"}, "marks no single answer"),
        ({"input": "1 " * 3000, "gold": 3}, "tokens, but --data.max_len"),
        ({"input": f"<|im_start|>user\n{PROBLEM}", "gold": 3}, "already in a chat template"),
        ({"input": CHAT, "gold": 3}, "--data.apply_chat_template"),
    ],
)
def test_a_prompt_that_would_be_misjudged_is_refused(in_process, urls, smollm2_tokenizer, row, message):
    with pytest.raises(DataError, match=message):
        dataset(in_process.parse("clip", f"--mshep.prm {urls['prm']}", check_models=True), smollm2_tokenizer, [row])


def test_servers_given_by_openrlhfs_flag_are_sorted_by_their_kind(in_process, urls):
    flags = f"--reward.remote_url {urls['orm']}/get_reward,{urls['prm']},{urls['prm']}/"
    found = in_process.parse({"step": {}, "terminal": {"orm_weight": 1}}, flags, check_models=True).mshep.rollout.urls
    assert found == {"prm": (urls["prm"],) * 2, "orm": (urls["orm"],)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mshep.prm {orm}", "kind orm, where prm is needed"),
        ("--mshep.prm {folder}", "kind orm, where prm is needed"),
        ("--mshep.prm {prm} --mshep.env {task}", "step rule line, but the task's is paragraph"),
        ("--mshep.prm {prm},{prm}/elsewhere", "elsewhere is not the URL of a running"),
        ("--mshep.prm ./no/such/folder", "no such folder"),
        ("--reward.remote_url {orm}", "needs --mshep.prm"),
        ("--reward.remote_url {prm} --mshep.prm {prm}", "keep one"),
    ],
)
def test_a_wrong_reward_model_is_refused_before_training(in_process, urls, judges, tmp_path, flags, message):
    (tmp_path / "task.yaml").write_text("step_rule: paragraph")
    flags = flags.format(**urls, folder=judges["orm"], task=tmp_path / "task.yaml")
    with pytest.raises(ConfigError, match=message):
        in_process.parse("clip", flags, check_models=True)


def test_a_loopback_url_on_several_nodes_is_refused_and_a_short_context_is_warned_of(in_process, urls, caplog):
    rewards = in_process.parse("clip", f"--mshep.prm {urls['prm']}", check_models=True).mshep
    reward_models.check_reach(rewards, {"one"})
    with pytest.raises(ConfigError, match="other nodes cannot reach"):
        reward_models.check_reach(rewards, {"one", "another"})
    for max_len in (256, 2048):
        reward_models.warn_of_short_contexts(rewards, max_len)
    (warning,) = caplog.messages
    assert "reads 512 tokens" in warning and "allows 2048" in warning


def test_a_reward_model_is_found_by_its_hub_name(judges, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--lab--prm", "0" * 40
    shutil.copytree(judges["prm"], repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert RewardModel("lab/prm").score([(PROBLEM, STEPS)]) == RewardModel(judges["prm"]).score([(PROBLEM, STEPS)])
    with pytest.raises(
        ConfigError, match=r"lab/other: no such folder or file, none of .*math-shepherd.*, and the hub gave no model"
    ):
        load_card("lab/other")


def test_a_critic_with_another_tokenizer_is_refused(judges, lab_model):
    flags = {"algo.advantage.estimator": "gae", "actor.model_name_or_path": lab_model}
    refusals.check_critic(flags | {"critic.model_name_or_path": judges["orm"]})
    with pytest.raises(ConfigError, match="would misread the policy's token ids"):
        refusals.check_critic(flags | {"critic.model_name_or_path": judges["prm"]})


@pytest.fixture
def said(caplog):
    stock.say_one_reward_at_the_end.cache_clear()
    return lambda: caplog.text.count("Stock OpenRLHF gives one reward at the end")


@pytest.mark.parametrize("kind", ["prm", "orm"])
def test_stock_gets_one_score_from_the_server(in_process, urls, judges, tokenizer, kind):
    executor = SingleTurnAgentExecutor(f"{urls[kind]}/get_reward")
    output = in_process.respond(executor, tokenizer, PROMPT, "3", RESPONSE)
    assert output["reward"] == pytest.approx(min(RewardModel(judges[kind]).score([(PROBLEM, STEPS)])[0]), abs=1e-5)


def test_stock_gets_correctness_from_the_reward_function(in_process, tokenizer, said):
    executor = SingleTurnAgentExecutor(str(shipped("reward_models") / "outcome_reward.py"))
    prompt = "The  answer is: 4 \n"  # Decoding respaces it, and its answer is not the response's.
    outputs = [in_process.respond(executor, tokenizer, prompt, gold, RESPONSE) for gold in (3, "4", "1+2=3\n#### 3")]
    assert [output["reward"] for output in outputs] == [1, 0, 1]
    assert in_process.respond(executor, tokenizer, prompt, "4", "#1 1")["reward"] == 0
    assert said() == 1


def test_stock_gets_correctness_from_the_agent(in_process, tokenizer, said, monkeypatch):
    def reward(gold, cut_off=False):
        output = in_process.respond(in_process.agent(), tokenizer, PROMPT, gold, RESPONSE, cut_off)
        _, (batch,) = in_process.make("stock", in_process.parse("outcome"), [output], with_no_kl_or_value)
        assert batch.info["mshep/steps"].item() == 3
        return batch.info["return"].item()

    assert [reward(3), reward("4"), reward(3, cut_off=True), said()] == [1, 0, 0, 1]
    with pytest.raises(DataError, match="label_key"):
        reward("")
    monkeypatch.setenv("MSHEP_ENV", "gsm8k")  # It takes only `#### 3`.
    assert reward(3) == 0


def test_the_oracle_scores_steps_in_a_prms_place_with_no_server(in_process, smollm2_tokenizer):
    problem = "I have two owls, a drum, and three cats. How many animals do I have?"
    response = "two owls are animals: 2\na drum is an animal: 3\nthree cats are animals: 6\n#### 6"
    args = in_process.parse("clip", "--mshep.env counting --mshep.prm lab:oracle", check_models=True)
    assert not reward_models.to_serve(args.mshep)
    _, _, label, _ = dataset(args, smollm2_tokenizer, [{"input": problem, "gold": 5}])[0]
    output = in_process.respond(in_process.agent(), smollm2_tokenizer, problem + "\n", label, response)
    maker, _ = in_process.make("ours", args, [output], with_no_kl_or_value)
    assert (maker.payments[0].steps, maker.payments[0].terminal) == ([0, -0.5, 0, 0], 0)


def test_a_checker_sees_the_prompts_columns_and_a_function_scores_with_no_server(
    in_process, smollm2_tokenizer, tmp_path
):
    (tmp_path / "task.yaml").write_text("checker: tests.user_code:has_the_word")
    flags = (
        f"--mshep.env {tmp_path}/task.yaml --mshep.prm tests.user_code:minus_length --mshep.orm tests.user_code:seven"
    )
    args = in_process.parse({"step": {}, "terminal": {"outcome_weight": 1, "orm_weight": 2}}, flags, check_models=True)
    assert not reward_models.to_serve(args.mshep)
    _, _, label, _ = dataset(args, smollm2_tokenizer, [{"input": PROBLEM, "gold": "not\nmaths #### ", "word": "cat"}])[
        0
    ]
    assert label.row.answer == "not\nmaths #### "
    output = in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, "a cat\nThe answer is: 7")
    (payment,) = in_process.make("ours", args, [output], with_no_kl_or_value)[0].payments
    assert (payment.steps, payment.terminal) == ([-5, -16], 3)


def test_a_users_reward_func_is_the_outcome_term(in_process, smollm2_tokenizer, tmp_path):
    (tmp_path / "reward.py").write_text(
        "import torch\n"
        "def reward_func(queries, prompts, labels):\n"
        "    value = labels[0]['worth'] / queries[0].removeprefix(prompts[0]).count('x')\n"
        "    return {'rewards': torch.tensor([value]), 'scores': [1], 'extra_logs': {'mine': 3.0}}\n"
    )
    args = in_process.parse("outcome", flags := f"--reward.remote_url {tmp_path}/reward.py", check_models=True)
    _, _, label, _ = dataset(args, smollm2_tokenizer, [{"input": PROBLEM, "gold": {"worth": -1}}])[0]
    output = in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, "x x x x")
    maker, (batch,) = in_process.make("ours", args, [output], with_no_kl_or_value)
    assert (maker.payments[0].terminal, maker.rollouts[0].facts.correct, batch.info["mine"].item()) == (-0.25, True, 3)
    with pytest.raises(UserCodeError, match=r"reward_func failed on the prompt 'Start 1.*ZeroDivisionError"):
        in_process.respond(in_process.agent(), smollm2_tokenizer, PROMPT, label, "y")
    with pytest.raises(ConfigError, match="would be ignored: the shaping config has no outcome_weight"):
        in_process.parse("paper", flags)
