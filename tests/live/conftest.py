import random

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

from mshep_rl.data import write_jsonl
from mshep_rl.lab.model import new_model, new_tokenizer
from mshep_rl.records import Problem
from mshep_rl.scoring.card import Card
from mshep_rl.scoring.encoding import Encoding
from mshep_rl.scoring.server.local import served
from mshep_rl.tasks import Task
from mshep_rl.training import Training
from mshep_rl.training.sft import fine_tune
from tests.live.launching import TEMPLATE


@pytest.fixture(scope="package")
def judges(untrained_reward_models, tmp_path_factory):
    """Reward models with random weights. The PRM reads bytes, where the policy and the ORM read the lab's words."""
    folder = tmp_path_factory.mktemp("byte-prm")
    backend = Tokenizer(models.BPE({byte: k for k, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    set_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=256, initializer_range=0.2, max_position_embeddings=512, **sizes))
    for part in (model, PreTrainedTokenizerFast(tokenizer_object=backend)):
        part.save_pretrained(folder)
    Card(kind="prm", encoding=Encoding(), step_rule="line", prompt="{problem}\n").save(folder)
    return {"prm": folder, "orm": untrained_reward_models["orm"]}


@pytest.fixture(scope="package")
def urls(judges, tmp_path_factory):
    """A real `mshep serve` for each kind of reward model."""
    logs = tmp_path_factory.mktemp("servers")
    with served(judges["prm"], logs / "prm") as prm, served(judges["orm"], logs / "orm") as orm:
        yield {"prm": prm, "orm": orm}


@pytest.fixture(scope="package")
def toy(tmp_path_factory):
    """A folder with a policy and a user's prompts. Its responses have 1 to 6 lines, and are right half the time."""
    folder, rng = tmp_path_factory.mktemp("toy"), random.Random(0)
    problems = []
    for _ in range(1000):
        lines = [f"#{k + 1} {rng.randrange(100)}" for k in range(rng.randrange(6))]
        text = " ".join(["Start", *(str(rng.randrange(100)) for _ in range(rng.randint(1, 4)))])
        solution = "\n".join([*lines, f"The answer is: {rng.choice([7, 8])}"])
        problems.append(Problem(id="", problem=text, answer="7", solution=solution))
    model, tokenizer = new_model(0)
    tokenizer.chat_template = TEMPLATE.format("{{ messages[-1].content }}") + "\n"  # Jinja drops one last newline.
    task = Task(prompt=TEMPLATE.format("{problem}"))
    fine_tune(model, tokenizer, problems, task, Training(lr=4e-3, steps=100), 0, folder / "policy")
    rows = [
        {"input": row.problem, "chat": [{"role": "user", "content": row.problem}], "gold": "3+4\n#### 7"}
        for row in problems
    ]
    write_jsonl(folder / "prompts.jsonl", rows)
    write_jsonl(folder / "held-out.jsonl", rows[-16:])
    return folder


@pytest.fixture(params=["words", "bpe"])
def tokenizer(request):
    """A policy's tokenizer: the lab's words, or a real byte-level BPE."""
    return new_tokenizer() if request.param == "words" else request.getfixturevalue("smollm2_tokenizer")


@pytest.fixture(scope="package")
def in_process():
    """OpenRLHF's agent and experience maker, in this process and without Ray."""
    from mshep_rl.ppo.openrlhf.stand_ins import modules
    from mshep_rl.ppo.stack import CPU

    modules.install(CPU)
    from tests.live import openrlhf_parts

    return openrlhf_parts
