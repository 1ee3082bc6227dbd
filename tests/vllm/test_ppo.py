"""OpenRLHF's PPO on real vLLM: its own engine actor, real weight sync, and step rewards on its tokens."""

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM, set_seed

from mshep_rl.lab.model import new_tokenizer
from mshep_rl.models import load_model
from mshep_rl.records import Problem
from mshep_rl.tasks import Task
from mshep_rl.training import Training
from mshep_rl.training.sft import fine_tune
from tests.live.conftest import toy  # noqa: F401
from tests.live.launching import TEMPLATE, run_to_its_end

VARIABLES = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
SHAPING = "{step: {}, kl: {placement: none}, advantage: {estimator: reinforce, whiten: none}}"


def by_length(problem, steps):
    return [len(step) / 10 - 1 for step in steps]


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """It writes a few lines. Its heads are wide enough for vLLM, and its output layer has weights of its own."""
    set_seed(0)
    folder, tokenizer = tmp_path_factory.mktemp("policy"), new_tokenizer()
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=64, **sizes, **ends))
    solutions = [
        "".join(f"#{j + 1} {(k * 37 + j) % 100}\n" for j in range(k % 4)) + "The answer is: 7" for k in range(400)
    ]
    problems = [
        Problem(id="", problem=f"Start {k % 97}", answer="7", solution=text) for k, text in enumerate(solutions)
    ]
    fine_tune(
        model, tokenizer, problems, Task(prompt=TEMPLATE.format("{problem}")), Training(lr=2e-3, steps=60), 0, folder
    )
    return folder


def train(toy, policy, folder, **variables):  # noqa: F811
    """Returns the micro-batches of three iterations, as the trainer saw them."""
    (folder / "shaping.yaml").write_text(SHAPING)
    flags = f"""--mshep.env lab --mshep.shaping {folder}/shaping.yaml --mshep.prm tests.vllm.test_ppo:by_length
        --actor.model_name_or_path {policy} --data.max_samples 48 --vllm.enforce_eager --vllm.enable_prefix_caching
        --algo.advantage.is_correction_level token --actor.adam.lr 3e-3 --actor.lr_scheduler constant"""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (VARIABLES | variables | {"WEIGHTS_STORE": str(folder / "store")}).items():
            patch.setenv(name, value)
        run_to_its_end(toy, folder, flags, module="tests.vllm.launcher")
    return [torch.load(folder / f"audit-{k}.pt", weights_only=False)["made"]["ours"] for k in (1, 2, 3)]


@pytest.fixture(scope="module")
def iterations(toy, policy, tmp_path_factory):  # noqa: F811
    return train(toy, policy, tmp_path_factory.mktemp("ppo"))


def gap(batches, other):
    """The largest difference between the engine's log-probability of a token and `other`'s."""
    return max(((batch["rollout_log_probs"] - other(batch)) * batch["action_mask"]).abs().max() for batch in batches)


def actors(batch):
    return batch["action_log_probs"]


def test_the_engines_log_probabilities_follow_the_actors_after_a_large_update(iterations, policy):
    start, _ = load_model(policy)

    def at_the_start(batch):
        log_probs = (start(batch["sequences"]).logits[:, :-1] / 0.8).log_softmax(-1)
        return log_probs.gather(-1, batch["sequences"][:, 1:, None])[..., 0]

    assert max(gap(batches, actors) for batches in iterations) < 1e-3
    assert gap(iterations[0], at_the_start) < 1e-3 and gap(iterations[2], at_the_start) > 0.3


def test_that_check_fails_if_the_engine_drops_the_new_weights(toy, policy, tmp_path):  # noqa: F811
    first, _, last = train(toy, policy, tmp_path, DROP_NEW_WEIGHTS="1")
    assert gap(first, actors) < 1e-3 and gap(last, actors) > 0.3


def test_each_step_is_rewarded_on_the_last_token_that_vllm_drew_for_it(iterations):
    tokenizer, rewarded_steps = new_tokenizer(), 0
    for batch in iterations[0]:
        for ids, mask, returns in zip(batch["sequences"], batch["action_mask"].bool(), batch["returns"], strict=True):
            response, returns = ids[1:][mask].tolist(), returns[mask]
            rewards = returns - torch.cat([returns[1:], torch.zeros(1)])
            steps = Task().split(tokenizer.decode(response, skip_special_tokens=True))
            expected = [0.0] * len(response)
            for number, score in enumerate(by_length("", steps), 1):
                head = "".join(steps[:number])
                texts = [tokenizer.decode(response[: k + 1], skip_special_tokens=True) for k in range(len(response))]
                end = (
                    len(response) - 1 if number == len(steps) else [text.startswith(head) for text in texts].index(True)
                )
                expected[end] += score
            assert rewards.tolist() == pytest.approx(expected, abs=1e-4)
            rewarded_steps += len(steps)
    assert rewarded_steps > 24
