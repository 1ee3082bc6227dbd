"""One live run of a user's agent file beside a PRM, on real Ray and DeepSpeed, until the agent raises."""

import json
from itertools import compress
from types import SimpleNamespace

import pytest
import torch

from mshep_rl.data import write_jsonl
from mshep_rl.data.files import follow_jsonl
from mshep_rl.records import Solution
from mshep_rl.scoring.model import RewardModel
from tests.helpers import mshep
from tests.live.launching import ROOT, launched, logged

AGENT = ROOT / "tests" / "live" / "agents.py"
REWARDS = [0.25, -0.5, 0.125]


@pytest.fixture(scope="module")
def run(urls, toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    # The agent raises once the second iteration's batch has been saved.
    row = {"input": "Start 1", "gold": {"rewards": REWARDS, "fault": str(folder / "audit-2.pt")}}
    write_jsonl(folder / "prompts.jsonl", [row] * 64)
    write_jsonl(folder / "held-out.jsonl", [row | {"gold": {"rewards": [2, 1]}}] * 4)
    flags = f"""
        --train.agent_func_path {AGENT} --mshep.prm {urls["prm"]} --algo.kl.init_coef 0
        --data.prompt_dataset {folder}/prompts.jsonl --data.max_len 96 --rollout.max_new_tokens 24 --ckpt.save_steps 2
        --eval.dataset {folder}/held-out.jsonl --eval.steps 1 --eval.n_samples_per_prompt 1 --ckpt.best_metric_key none
    """
    with launched(toy, folder, flags) as process:
        return SimpleNamespace(status=process.wait(600), folder=folder, log=(folder / "log").read_text())


def test_the_loss_gets_the_turns_rewards_and_nothing_on_observations(run):
    saved = torch.load(run.folder / "audit-2.pt", weights_only=False)
    for batch in saved["made"]["ours"]:
        for row, index in enumerate(batch["index"]):
            mask, ends = batch["action_mask"][row].bool(), saved["rollouts"][index].step_ends
            assert (mask[1:] & ~mask[:-1]).sum() == len(REWARDS)
            assert not batch["advantages"][row][~mask].any()
            returns = batch["returns"][row][mask]
            assert returns[0].item() == pytest.approx(sum(REWARDS), abs=1e-5) and len(returns) == ends[-1] + 1


def test_the_samples_show_each_turn_with_the_prms_score_of_it(run, judges):
    samples = logged(run.folder, "samples.jsonl")
    scored = RewardModel(judges["prm"]).score_solutions([Solution(id="", **sample) for sample in samples])
    assert len(samples) > 2
    for sample, again in zip(samples, scored, strict=True):
        assert sample["turn_rewards"] == REWARDS and sum(sample["step_rewards"]) == pytest.approx(sum(REWARDS))
        assert sample["step_scores"] == pytest.approx(again.step_scores, abs=1e-4)
        assert "<eos>" not in "".join(sample["steps"])


def test_inspect_shows_each_turn_as_the_loss_saw_it(run):
    (path,) = run.folder.glob("loss-*.jsonl")
    seen = [(row["ids"], pytest.approx(row["advantages"], abs=1e-6)) for row in follow_jsonl(path)()]
    responses = json.loads(mshep(f"inspect {run.folder}/out --json").stdout)["responses"]
    assert len(responses) == 16
    for response in responses:
        ids, advantages = (
            list(compress(response[name], response["is_action"])) for name in ("token_ids", "advantages")
        )
        assert (ids, advantages) in seen and len(ids) < len(response["tokens"])
        assert [response["terms"]["turns"][end] for end in response["step_ends"]] == REWARDS
        assert "baseline" not in response["terms"]


def test_evaluation_tells_success_from_the_summed_reward(run):
    first = logged(run.folder, "validation.jsonl")[0]
    assert first["eval_default_pass1"] == 3 and 0 < first["accuracy"] <= 1


def test_an_agent_that_raises_stops_the_run_and_the_checkpoint_is_kept(run):
    assert run.status and len(logged(run.folder)) == 2
    last_words = run.log[-1500:]
    assert f"{AGENT} failed on turn 2" in last_words and "no such tool" in last_words
    assert (run.folder / "checkpoints" / "_actor" / "global_step2").is_dir()
