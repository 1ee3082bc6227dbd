"""The overrides that shrink a full-size recipe to a tiny model and a few made-up rows, in the real sources' formats."""

import json

from transformers import LlamaConfig, LlamaForCausalLM, set_seed

from mshep_rl import config
from mshep_rl.data import write_jsonl
from mshep_rl.pipeline.recipe import load_recipe

FULL_SIZE = [*sorted(path.stem for path in config.shipped("recipes").glob("*[0-9]b-*.yaml")), "one-gpu-gsm8k"]


def save_tiny_model(tokenizer, folder):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    set_seed(0)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes))
    for part in (model, tokenizer):
        part.save_pretrained(folder)


def ask(n):
    return f"Double {n}."


def work(n):
    return f"It is {n} * 2 = {2 * n}."


def write_inputs(tokenizer, folder):
    """Writes a tiny model, and a few rows in place of each data set and released model that the recipes name."""
    save_tiny_model(tokenizer, folder / "model")
    for split, numbers in (("train", range(10)), ("test", range(10, 13))):
        rows = [{"question": ask(n), "answer": f"{work(n)}\n#### {2 * n}"} for n in numbers]
        write_jsonl(folder / f"gsm8k-{split}.jsonl", rows)
        rows = [{"problem": ask(n), "solution": f"{work(n)} So $\\boxed{{{2 * n}}}$."} for n in numbers]
        write_jsonl(folder / f"math-{split}.jsonl", rows)
    write_jsonl(folder / "math500.jsonl", rows[:2])
    write_jsonl(
        folder / "svamp.jsonl", [{"ID": "c-1", "Body": "A bag has 20.", "Question": "Doubled?", "Answer": 40.0}]
    )
    write_jsonl(folder / "gsm_hard.jsonl", [{"input": ask(n), "code": "", "target": 2.0 * n} for n in (4093, 5081)])
    rephrased = [
        {"query": f"Twice {n}?", "original_question": ask(n)}
        | {"response": f"{work(n)}\n#### {2 * n}\nThe answer is: {2 * n}"}
        for n in range(10)
    ]
    write_jsonl(folder / "metamath.jsonl", rephrased)
    text = "{0} Step 1: We double <<2=2>>it. {2}\nStep 2: {1} The answer is: 4 {3}".format
    labelled = [
        {"input": text(ask(n), work(n), "ки", "ки"), "label": text(ask(n), work(n), "+", "+-"[n != 2]), "task": "GSM8K"}
        for n in range(11)
    ]
    write_jsonl(folder / "shepherd.jsonl", labelled)
    released = config.read_yaml(config.find("math-shepherd-mistral-7b-prm", "reward_models"))
    released["layout"]["ids"] = {}  # They are those of Mistral's tokenizer.
    (folder / "prm.yaml").write_text(json.dumps(released | {"weights": "model"}))


def only_inputs(name, folder):
    """Returns the `KEY=VALUE`s that point a recipe at the inputs in `folder`, and keep its sizes."""
    return [*(key for key in overrides(name, folder) if str(folder) in key), "data.validation_problems=2"]


def overrides(name, folder):
    """Returns the `KEY=VALUE`s that point a recipe at the inputs in `folder`, and make each stage tiny."""
    recipe = load_recipe(name)
    data = "math" if name.endswith("math") else "gsm8k"
    keys = {"model": folder / "model", "ranks": 1, "workers": 1, "data.validation_problems": 2}
    keys |= {f"task.{split}": folder / f"{data}-{split}.jsonl" for split in ("train", "test")}
    stand_ins = {
        "reward_base": "model",
        "data.sft_source": "metamath.jsonl",
        "data.verify_source": "math500.jsonl",
        "given.labels": "shepherd.jsonl",
        "given.prm": "prm.yaml",
    }
    keys |= {key: folder / file for key, file in stand_ins.items() if config.flatten(recipe.model_dump())[key]}
    keys |= {f"tests.{test}": folder / f"{test}.jsonl" for test in recipe.tests}
    keys |= {"label.adaptive.skip_unsolved": False, "ignore_audit": True}  # The tiny model solves nothing.
    for stage in ("sft", *recipe.trained_reward_models):
        keys |= {f"{stage}.batch_size": 4, f"{stage}.micro_batch_size": 2, f"{stage}.zero_stage": 0}
    keys |= {f"{stage}.max_new_tokens": 8 for stage in ("sample", "label", "verify", "evaluate", "ppo.flags.rollout")}
    keys |= {f"{stage}.n": 2 for stage in ("sample", "label", "verify")}
    keys |= {"ppo.iterations": 2, "ppo.flags.rollout.batch_size": 8, "ppo.flags.train.batch_size": 4}
    keys |= {f"ppo.flags.{model}.adam.lr": 1e-3 for model in ("actor", "critic")}
    return [f"{key}={value}" for key, value in keys.items()]
