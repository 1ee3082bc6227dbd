"""An agent's turns, through OpenRLHF's real multi-turn loop and experience maker. The engine's tokens are known."""

import asyncio
import math
import random
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from mshep_rl.errors import ConfigError, DataError, Refusals, RewardError, UserCodeError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.ppo.checks.inputs import check_agent
from mshep_rl.ppo.flags import gather_flags, read_flags
from mshep_rl.ppo.launcher import prepare
from mshep_rl.ppo.metrics import batch_metrics, choose_samples
from mshep_rl.ppo.openrlhf.stand_ins.modules import SamplingParams
from mshep_rl.ppo.rollout import RECORD_COLUMN
from mshep_rl.ppo.stack import CPU
from mshep_rl.records import Problem, Solution
from mshep_rl.runtime import time_limit
from mshep_rl.tasks import Task

AGENT = Path(__file__).with_name("agents.py")
COMMON = "--actor.model_name_or_path m --vllm.num_engines 1 --rollout.micro_batch_size 2"
OF_THE_AGENT = f"{COMMON} --data.prompt_dataset d --data.label_key gold --train.agent_func_path {AGENT}"
NO_WHITENING = "--mshep.shaping.advantage.whiten none"
TOKENIZER = new_tokenizer()


def blames_the_second_turn(problem, steps):
    assert steps[1].startswith("= 1 ?\n")
    return [0.9, 0.0, 0.9][: len(steps)]


class Engine:
    """Writes turns of these lengths by turns, each within its limit, and keeps what it was asked."""

    def __init__(self, lengths=(2, 3, 1)):
        self.lengths, self.asked = lengths, []

    async def generate(self, ids, sampling, multi_modal_data=None):
        self.asked.append(sampling)
        length = self.lengths[(len(self.asked) - 1) % len(self.lengths)]
        written = ([50] * (length - 1) + [TOKENIZER.eos_token_id])[: sampling.max_tokens]
        text = TOKENIZER.decode(written, skip_special_tokens=True)
        finish = "length" if length > sampling.max_tokens else "stop"
        return SimpleNamespace(outputs=[SimpleNamespace(token_ids=written, text=text, finish_reason=finish)])


def parse(flags="", line=OF_THE_AGENT):
    plan = read_flags(f"{line} --mshep.cpu_dtype float32 {flags}".split())
    args, _ = prepare(plan, CPU)
    args.mshep = plan.rewards
    return args


def play(parts, args, label, engine=None, sampling=None, max_length=256, executor=None):
    sent = label if executor else parts.assignment(args, TOKENIZER, {"input": "Start 1 ?", "gold": label})
    sampling = sampling or SamplingParams(max_tokens=16)
    episode = (executor or parts.agent()).execute(
        "Start 1 ?\n", sent, sampling, max_length, TOKENIZER, engine or Engine()
    )
    return asyncio.run(episode)


def on_actions(batches, name):
    """Returns each rollout's values on its action tokens, having checked that every other token has 0."""
    rows = {}
    for batch in batches:
        for index, values, mask in zip(batch.index, getattr(batch, name), batch.action_mask.bool(), strict=True):
            assert not values[~mask].any()
            rows[index] = values[mask].tolist()
    return [rows[index] for index in sorted(rows)]


def returns(parts, flags, rewards=(1, 0, 4), name="returns", **options):
    args = parse(flags)
    maker, batches = parts.make("ours", args, [play(parts, args, {"rewards": rewards}) for _ in range(2)], **options)
    return on_actions(batches, name)[0], maker


def test_each_reward_lands_once_on_its_turns_last_action_token(in_process):
    found, maker = returns(in_process, "--mshep.shaping turns")
    assert found == [5, 5, 4, 4, 4, 4]
    (sample, *_) = choose_samples(maker.last_batch)
    assert (sample["step_rewards"], sample["step_ends"], sample["terminal_reward"]) == ([1, 0, 4], [1, 4, 5], 0)
    assert sample["done"] and Solution(id="", **sample).episode.turns[0] == (TOKENIZER.decode([50]), "= 1 ?\n", 1)


def test_the_summed_shaping_pays_all_at_the_end(in_process):
    assert returns(in_process, "--mshep.shaping turns-summed")[0] == [5] * 6


def test_no_clip_or_transform_changes_a_turns_reward(in_process):
    flags = f"--mshep.prm {__name__}:blames_the_second_turn --mshep.shaping clip"
    flags += " --mshep.shaping.terminal.outcome_weight 0 --mshep.shaping.turns.weight 1"
    assert returns(in_process, flags, (30, -20, 4))[0] == [13.5, 13.5, -16.5, -16.5, -16.5, 4]


@pytest.mark.parametrize("rate", ["gamma", "lambd"])
def test_discounting_goes_by_turn_and_skips_observations(in_process, rate):
    assert returns(in_process, f"--algo.advantage.{rate} 0.5")[0] == [2, 2, 2, 2, 2, 4]


def test_kl_is_charged_on_actions_alone(in_process):
    def with_kl_everywhere(batches):
        for batch in in_process.with_no_kl_or_value(batches):
            batch.kl = torch.ones(batch.action_mask.shape)
        return batches

    found, maker = returns(in_process, "--algo.kl.init_coef 0.25", (0, 0, 0), add_model_outputs=with_kl_everywhere)
    assert found == [-1.5, -1.25, -1, -0.75, -0.5, -0.25]
    assert batch_metrics(maker.last_batch)["mshep/kl_reward"] == -1.5


def test_a_length_penalty_counts_no_observation(in_process):
    flags = "--rollout.max_new_tokens 8 --reward.overlong_buffer_len 4"
    assert returns(in_process, flags, (0, 0, 0))[0] == [-0.5] * 6  # 6 action tokens are 2 into the buffer.


def test_whitening_is_over_action_tokens(in_process):
    found, _ = returns(in_process, "", name="advantages")
    assert found == pytest.approx([2**0.5] * 2 + [-(0.5**0.5)] * 4, abs=1e-5)


@pytest.mark.parametrize(("estimator", "baselines"), [("rloo", (2, 5)), ("dr_grpo", (3.5, 3.5))])
@pytest.mark.parametrize("prm", ["", f"--mshep.prm {__name__}:blames_the_second_turn"], ids=["alone", "with blame"])
def test_a_groups_baseline_knows_the_turns_rewards(in_process, estimator, baselines, prm):
    args = parse(f"--algo.advantage.estimator {estimator} --rollout.n_samples_per_prompt 2 {prm}")
    outputs = [play(in_process, args, {"rewards": rewards}) for rewards in ([1, 0, 4], [0, 2, 0])]
    succeeded, failed = on_actions(in_process.make("ours", args, outputs)[1], "advantages")
    blame = [0.5, 0.5, -0.5, -0.5, -0.5, 0.5] if prm else [0] * 6
    assert succeeded == pytest.approx([value - baselines[0] for value in (5, 5, 4, 4, 4, 4)])
    assert failed == pytest.approx(
        [value + own - baselines[1] for value, own in zip((2, 2, 2, 2, 2, 0), blame, strict=True)]
    )


def test_under_a_discount_blame_leaves_the_turns_rewards_in(in_process):
    flags = f"--mshep.prm {__name__}:blames_the_second_turn --algo.advantage.gamma 0.5 {NO_WHITENING}"
    assert returns(in_process, flags, (0, 2, 0), "advantages")[0] == pytest.approx([1.5, 1.5, 1.5, 1.5, 1.5, 0.5])


@pytest.mark.parametrize("shaping", ["turns", "turns-summed"])
@pytest.mark.parametrize("estimator", ["gae", "reinforce", "rloo", "reinforce_baseline", "group_norm", "dr_grpo"])
def test_with_all_reward_at_the_end_we_equal_openrlhf(in_process, estimator, shaping):
    from tests.live.agents import AgentExecutor

    def with_random_models(batches):
        torch.manual_seed(0)
        for batch in batches:
            batch.kl, batch.values = (torch.randn(batch.action_mask.shape) * batch.action_mask for _ in range(2))
        return batches

    rng = random.Random(0)
    labels = [{"rewards": [0] * rng.randrange(4) + [rng.uniform(-2, 2)]} for _ in range(8)]
    lengths = [[rng.randint(1, 6) for _ in range(4)] for _ in labels]
    args = parse(f"--mshep.shaping {shaping} --algo.advantage.estimator {estimator} --rollout.n_samples_per_prompt 4")
    made = {}
    for kind, executor in (("ours", None), ("openrlhf", AgentExecutor())):
        outputs = [
            play(in_process, args, label, Engine(own), executor=executor)
            for label, own in zip(labels, lengths, strict=True)
        ]
        made[kind] = in_process.make(kind, args, outputs, with_random_models)[1]
    for ours, theirs in zip(made["ours"], made["openrlhf"], strict=True):
        assert torch.equal(ours.sequences, theirs.sequences)
        mask = theirs.action_mask.bool()
        torch.testing.assert_close(ours.advantages[mask], theirs.advantages[mask], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(ours.returns[mask], theirs.returns[mask], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(ours.info["reward"], theirs.info["reward"].float())


@pytest.mark.parametrize(
    ("label", "lengths", "turns"),
    [({"rewards": [1, 1, 1], "feedback": "= 1 " * 12}, (2,), 2), ({"rewards": [1, 1]}, (2, 99), 2)],
    ids=["feedback fills the context", "the last action is cut"],
)
def test_an_episode_cut_off_by_length_is_marked_and_never_done(in_process, label, lengths, turns):
    args = parse("--mshep.shaping.terminal.no_answer -3")
    outputs = [play(in_process, args, label, Engine(lengths), max_length=40) for _ in range(2)]
    assert all(output["truncated"] for output in outputs)
    maker, _ = in_process.make("ours", args, outputs)
    (sample, *_) = choose_samples(maker.last_batch)
    assert sample["cut_off"] and not (sample["done"] or sample["correct"])
    assert (sample["step_rewards"], sample["terminal_reward"]) == ([1] * turns, -3)


def test_each_turn_has_the_limit_and_a_groups_settings_stay_as_they_were(in_process):
    engine, shared = Engine((99, 2, 2)), SamplingParams(max_tokens=5)
    output = play(in_process, parse(), {"rewards": [0, 0, 1], "fault": "cools"}, engine, shared)
    assert [(asked.max_tokens, asked.temperature) for asked in engine.asked] == [(5, 1.0), (5, 1.0), (5, 0.1)]
    assert shared == SamplingParams(max_tokens=5)
    assert output["label"].step_ends == [count - 1 for count in accumulate([5, 2, 2])] and not output["truncated"]


def test_a_first_observation_is_never_cut(in_process):
    with pytest.raises(DataError, match=r"first observation .* passes the 2 tokens"):
        play(in_process, parse(), {"rewards": [1]}, max_length=18)


@pytest.mark.parametrize(
    ("label", "error", "cause"),
    [
        ({"rewards": [0, 0, 0], "fault": "raises"}, UserCodeError, "KeyError: 'no such tool'"),
        ({"rewards": [0, math.nan, 0]}, UserCodeError, "one finite number, not tensor.nan"),
        ({"rewards": [0, 0, 0], "fault": "waits"}, time_limit.TimedOut, "did not return within 0.6 s"),
        ({"rewards": [0, 0, 0], "fault": "blocks"}, time_limit.TimedOut, "did not return within 0.6 s"),
    ],
)
def test_a_fault_names_the_file_the_turn_and_the_cause(in_process, monkeypatch, label, error, cause):
    args = parse()
    play(in_process, args, {"rewards": [1]})  # The file is loaded by now.
    monkeypatch.setenv(time_limit.VARIABLE, "0.6")
    with pytest.raises(error, match=f"{AGENT} .* on turn 2.*{cause}"):
        play(in_process, args, label)


def test_a_reward_that_an_executor_adds_itself_is_not_lost(in_process, tmp_path):
    bonus = """
    async def execute(self, **arguments):
        output = await super().execute(**arguments)
        return output | {"reward": output["reward"] + 1}
"""
    (tmp_path / "bonus.py").write_text(AGENT.read_text() + bonus)
    with pytest.raises(RewardError, match="difference would be lost"):
        play(in_process, parse(f"--train.agent_func_path {tmp_path}/bonus.py"), {"rewards": [1]})


def test_an_executor_with_no_turns_is_refused(in_process, tmp_path):
    check_agent(Task(agent=AGENT))
    (tmp_path / "single.py").write_text("from openrlhf.utils.agent import SingleTurnAgentExecutor as AgentExecutor")
    with pytest.raises(ConfigError, match=r"single.py is no MultiTurnAgentExecutor"):
        check_agent(Task(agent=tmp_path / "single.py"))


def test_a_gymnasium_environment_needs_only_its_id(in_process):
    from mshep_rl.ppo.openrlhf.prompts import ProblemDataset, load_prompts

    args = parse("--mshep.env tests.unit.agents.environments:Scripted-v0 --data.max_samples 2", COMMON)
    strategy = SimpleNamespace(args=args, is_rank_0=lambda: False)
    prompts = ProblemDataset(load_prompts(args.data.prompt_dataset, None, strategy), TOKENIZER, strategy)
    outputs = [
        asyncio.run(in_process.agent().execute(text, label, SamplingParams(), 256, TOKENIZER, Engine()))
        for _, text, label, _ in (prompts[0], prompts[1])
    ]
    assert len({output["label"].episode.first_observation for output in outputs}) == 2
    assert on_actions(in_process.make("ours", args, outputs)[1], "returns") == [[5, 5, 4, 4, 4, 4]] * 2


def test_in_a_recipe_an_agent_gets_the_records_label(in_process):
    record = Problem(id="p", problem="Start 1 ?", answer=None, label={"rewards": [3]})
    row = {"input": record.problem, "gold": "", RECORD_COLUMN: record.model_dump_json()}
    sent = in_process.assignment(parse(), TOKENIZER, row)
    assert play(in_process, None, sent, executor=in_process.agent())["reward"] == 3


@pytest.mark.parametrize(("shaping", "paid"), [("turns", [1, 0, 4]), ("turns-summed", [0, 0, 5])])
def test_the_batchs_sample_has_the_first_observation_and_the_turns_rewards(in_process, shaping, paid):
    from mshep_rl.ppo.openrlhf.recording import draw_sample

    args = parse(f"--mshep.shaping {shaping}")
    output = play(in_process, args, {"rewards": [1, 0, 4]})
    output["label"] = replace(output["label"], episode=output["label"].episode._replace(first_observation="a door"))
    maker, _ = in_process.make("ours", args, [output, output])
    response = draw_sample(maker.loss_inputs, 1, args, TOKENIZER).responses[0]
    assert response.problem == "a door" and response.terms == {"turns": response.rewards}
    assert [response.rewards[end] for end in response.step_ends] == paid


def test_the_example_agent_pays_the_answer_and_charges_a_bad_call(in_process):
    from mshep_rl.agents.playing import play as play_actions

    task = Task(agent=Path(__file__).parents[2] / "examples" / "calculator_agent.py")
    problem = Problem(id="", problem="Start 46 #1 wins 9 ?", answer="55")
    ((episode, _),) = play_actions(task, [(problem, ["46 and 9", "#1 46 +9", "The answer is: 55"])], TOKENIZER)
    assert [turn.observation for turn in episode.turns] == ["?\n", "= 55\n", ""]
    assert [turn.reward for turn in episode.turns] == pytest.approx([-0.1, 0, 1])


def test_labelling_plays_an_agent_file_as_ppo_does(in_process):
    from mshep_rl.agents.playing import play as play_actions
    from mshep_rl.generation.episodes import Transcripts

    label, task = {"rewards": [1, 0, 4]}, Task(agent=AGENT)
    in_ppo = play(in_process, parse(), label)
    problem = Problem(id="", problem="Start 1 ?", answer=None, label=label)
    ((episode, texts),) = play_actions(task, [(problem, in_ppo["label"].facts.steps)], TOKENIZER)
    assert episode == in_ppo["label"].episode
    assert list(chain(*Transcripts(task, TOKENIZER).pieces(texts))) == in_ppo["observation_tokens"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--mshep.shaping.terminal.outcome_weight 1", "pay it twice"),
        ("--mshep.prm monte_carlo --mshep.shaping monte-carlo", "cannot play in an environment"),
        ("--mshep.env calculator", "keep one"),
        ("--actor.policy_loss_type gspo", "average the steps' credit away"),
        ("--train.agent_func_path nowhere.py", "no Python file nowhere.py"),
        ("--data.prompt_dataset seeds:0-9", "is for a Gymnasium environment"),
    ],
)
def test_flags_that_would_lose_a_reward_are_refused(flags, cause):
    with pytest.raises(ConfigError, match=cause):
        parse(flags)


def test_turns_need_an_agent():
    with pytest.raises(ConfigError, match=r"give --train.agent_func_path"):
        parse("--mshep.env lab --mshep.shaping turns --data.prompt_dataset d --data.label_key gold", COMMON)


def test_unpaid_rewards_are_warned_of():
    plan = gather_flags(f"{OF_THE_AGENT} --mshep.shaping outcome".split(), Refusals())
    assert any("environment's rewards are not paid" in warning for warning in plan.warnings)


@pytest.mark.parametrize(("stops", "action"), [(["?"], "Start 1"), (["1"], "Start 1"), (["t"], "St")])
def test_an_action_has_its_stop_text_and_never_the_end_of_sequence_token(
    in_process, lab_model, tmp_path, stops, action
):
    from mshep_rl.models.plain_decoder import Decoded
    from mshep_rl.ppo.openrlhf.stand_ins import engine

    class Scripted(engine.Engine):
        def _decode(self, requests):
            ids = [*TOKENIZER.encode("Start 1"), TOKENIZER.eos_token_id]
            return [Decoded(ids, [0.0] * len(ids), False)]

        async def generate(self, ids, sampling, multi_modal_data=None):
            return await anext(super().generate({"prompt_token_ids": ids}, sampling, ""))

    (tmp_path / "task.yaml").write_text(f"{{agent: {AGENT}, turn_stop: {stops}}}")
    args, sampling = parse(f"--mshep.env {tmp_path}/task.yaml"), SamplingParams(skip_special_tokens=False)
    output = play(in_process, args, {"rewards": [1]}, Scripted(str(lab_model), seed=0), sampling)
    assert output["label"].facts.steps == [action]


def test_what_an_executor_sets_on_its_agent_reaches_it(in_process, tmp_path):
    prepares = """
    async def execute(self, **arguments):
        agent = self.agent_instance_cls()
        agent.turn = 1
        self.agent_instance_cls = lambda: agent
        return await super().execute(**arguments)
"""
    (tmp_path / "prepares.py").write_text(AGENT.read_text() + prepares)
    assert (
        play(in_process, parse(f"--train.agent_func_path {tmp_path}/prepares.py"), {"rewards": [1, 2]})["reward"] == 2
    )


def test_a_gymnasium_environment_is_closed_after_a_fault(in_process, monkeypatch):
    from tests.unit.agents.environments import Scripted

    monkeypatch.setattr(Scripted, "open_count", 0)
    args = parse("--mshep.env tests.unit.agents.environments:Scripted-v0", COMMON)
    with pytest.raises(ZeroDivisionError):  # This engine has no turn to write.
        play(in_process, args, None, Engine(lengths=()))
    assert Scripted.open_count == 0


def test_a_resumed_run_warns_that_its_agent_file_has_changed(tmp_path):
    from mshep_rl.ppo.openrlhf.checkpoints import check_resume

    def described(text):
        (tmp_path / "mine.py").write_text(text)
        return parse(f"--train.agent_func_path {tmp_path}/mine.py").mshep.describe()

    begun = described("REWARD = 1")
    assert check_resume(begun, described("REWARD = 1"), "ckpt") is None
    assert "another version of mine.py" in check_resume(begun, described("REWARD = 2"), "ckpt")
