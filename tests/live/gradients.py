"""One rank, without Ray, of OpenRLHF's real actor, critic and reference model on DeepSpeed. It tries many cases.

Rollout k is made of token k alone, so row k of the embedding's gradient is that rollout's and no other's. Adam has a
rate of 0 and no momentum, so the weights stay, and its first moment is the gradient that the last update was given.
"""

import copy
import json
import sys
from pathlib import Path

from mshep_rl.ppo.openrlhf.arguments import openrlhf_parser
from mshep_rl.ppo.openrlhf.stand_ins import modules
from mshep_rl.ppo.stack import CPU, adapt_flags, arguments_for

modules.install(CPU)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from deepspeed.utils import safe_get_full_optimizer_state  # noqa: E402
from openrlhf.models import get_llm_for_sequence_regression  # noqa: E402
from openrlhf.trainer.ppo_utils.experience import Experience  # noqa: E402
from openrlhf.trainer.ray.launcher import ReferenceModelActor  # noqa: E402
from openrlhf.utils import get_strategy  # noqa: E402
from transformers import AutoModelForCausalLM  # noqa: E402
from transformers.integrations.deepspeed import unset_hf_deepspeed_config  # noqa: E402

from mshep_rl.ppo.openrlhf import ranks  # noqa: E402
from mshep_rl.ppo.openrlhf.ranks import deal  # noqa: E402
from mshep_rl.ppo.openrlhf.stand_ins import cpu as cpu_strategy  # noqa: E402
from tests.live.rank_cases import BATCHINGS, ENGINES, WITHOUT_THE_FIX  # noqa: E402

FOLDER, RANK, WORLD = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
FLAGS = f"""--reward.remote_url none --actor.model_name_or_path {FOLDER}/model --vllm.num_engines 1
    --train.batch_size 5 --train.micro_batch_size 2"""
ADAM = "--{0}.adam.lr 0 --{0}.adam.betas 0 0.9 --{0}.max_norm 0"


def rollout(k):
    """Returns the tokens, and the mask of the actions. Both the prompts and the responses differ in length."""
    prompt, response = 1 + k % 2, 2 + k * 3 % 5
    return torch.full((1, prompt + response), k + 1), torch.tensor([[0] * (prompt - 1) + [1] * response])


def token_losses(kind, model, k):
    """Returns rollout k's loss at each action, whose gradient is that of PPO's loss before the first update."""
    tokens, actions = rollout(k)
    if kind == "actor":
        return -model(tokens).logits[0, :-1].log_softmax(-1)[:, k + 1][actions[0] == 1], None
    values = model(tokens, action_mask=actions, attention_mask=torch.ones_like(tokens))
    return 0.5 * (values[actions == 1] - 1) ** 2, values


def plain_pass(kind, count):
    """Returns each rollout as an experience, and the gradient of its summed loss, from torch alone."""
    if kind == "actor":
        model = AutoModelForCausalLM.from_pretrained(FOLDER / "model")
    else:
        model = get_llm_for_sequence_regression(str(FOLDER / "critic"), "critic", **PLAIN)
    experiences, losses = [], []
    for k in range(count):
        (tokens, actions), (loss, values) = rollout(k), token_losses(kind, model, k)
        loss.sum().backward()
        losses.append(loss.sum().item())
        log_probs = torch.zeros(actions.shape).masked_scatter(actions == 1, -loss.detach())
        experiences.append(
            Experience(
                sequences=tokens,
                attention_mask=torch.ones_like(tokens),
                action_mask=actions,
                action_log_probs=log_probs,
                values=None if values is None else values.detach(),
                advantages=torch.ones(actions.shape),
                returns=torch.ones(actions.shape),
                info={"reward": torch.tensor([float(k)])},
            )
        )
    return experiences, embedding(model).grad[1 : count + 1], losses


def embedding(model):
    return next(weight for name, weight in model.named_parameters() if "embed_tokens" in name)


def start(rank_class, stage, dtype, *arguments):
    unset_hf_deepspeed_config()
    line = f"{FLAGS} {ADAM.format('actor')} {ADAM.format('critic')} --ds.zero_stage {stage}"
    flags = vars(openrlhf_parser().parse_args(line.split()))
    args = arguments_for(adapt_flags(flags, frozenset(), CPU, bfloat16=dtype == "bf16"), CPU)
    args.critic.model_name_or_path = str(FOLDER / "critic")
    rank = rank_class(WORLD, RANK, "127.0.0.1", 1)
    rank.init_model_from_pretrained(get_strategy(args), *arguments)
    return rank


def given_gradient(engine):
    if engine.zero_optimization_stage():
        return safe_get_full_optimizer_state(embedding(engine.module), "exp_avg").clone()
    states = getattr(engine.optimizer, "optimizer", engine.optimizer).state.values()
    return next(iter(states))["exp_avg"].clone()  # The embedding is the first weight.


def train(kind, rank, batching):
    """Returns what is logged, and for each update the weight that each rollout's summed loss had in it."""
    args, (experiences, gradients, losses) = rank.strategy.args, PLAIN_PASSES[kind]
    args.train.batch_size, args.train.dynamic_batch_enable = batching.update, batching.tokens is not None
    args.train.micro_batch_size, args.train.max_tokens_per_gpu = batching.micro, batching.tokens
    rank.trainer.max_epochs = batching.epochs
    engine, updates = rank.actor.model if kind == "actor" else rank.critic, []

    def step():
        type(engine).step(engine)
        given, due = given_gradient(engine)[1 : len(gradients) + 1].float(), gradients
        updates.append(((given * due).sum(1) / (due * due).sum(1)).tolist())

    engine.step = step
    rank.append(deal(copy.deepcopy(experiences[-3:]), WORLD)[RANK])  # As when the actor is frozen for an iteration.
    rank.append(deal(copy.deepcopy(experiences[: batching.rollouts]), WORLD)[RANK])
    logged = rank.fit()
    tokens = [int(experience.action_mask.sum()) for experience in experiences]
    return {"updates": updates, "logged": logged, "tokens": tokens, "losses": losses}


def try_all():
    found = {}
    for kind, rank_class, model in (
        ("actor", ranks.PolicyModelActor, "model"),
        ("critic", ranks.CriticModelActor, "critic"),
    ):
        for stage, dtype in ENGINES:
            rank = start(rank_class, stage, dtype, str(FOLDER / model), 100)
            for name, batching in BATCHINGS.items():
                found[f"{kind} {stage} {dtype} {name}"] = train(kind, rank, batching)
            if (stage, dtype) == (2, "fp32"):
                (rank.actor.model if kind == "actor" else rank.critic).set_gradient_accumulation_boundary = bool
                found[f"{kind} without the fix"] = train(kind, rank, BATCHINGS[WITHOUT_THE_FIX])
    tokens, actions = rollout(0)
    for stage in (2, 3):
        reference = start(ReferenceModelActor.__ray_actor_class__, stage, "fp32", str(FOLDER / "model"))
        found[f"reference {stage}"] = -reference.forward(tokens, actions, torch.ones_like(tokens)).sum().item()
    return found


if __name__ == "__main__":
    dist.init_process_group("gloo", store=dist.FileStore(str(FOLDER / "store"), WORLD), rank=RANK, world_size=WORLD)
    # Each model has its own process in a run, and would join a group there.
    cpu_strategy.open_store = dist.init_process_group = lambda *_, **__: None
    ranks.install_strategy(cpu_strategy.CpuStrategy)
    cpu_strategy.allow_fp32()
    PLAIN = {"attn_implementation": "sdpa", "param_dtype": "fp32"}
    if RANK == 0:
        critic = get_llm_for_sequence_regression(str(FOLDER / "model"), "critic", init_value_head=True, **PLAIN)
        critic.save_pretrained(FOLDER / "critic")
    dist.barrier()
    most = max(batching.rollouts for batching in BATCHINGS.values())
    PLAIN_PASSES = {kind: plain_pass(kind, most) for kind in ("actor", "critic")}
    (FOLDER / f"{RANK}.json").write_text(json.dumps(try_all()))
