"""Builds run folders whose stages hold made-up files, and reads a recipe's PPO."""

from pathlib import Path

from transformers import Qwen2Config

from mshep_rl.data import write_jsonl
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.results import Outcome
from mshep_rl.pipeline.run_folder import RunFolder
from mshep_rl.pipeline.stage import Job
from tests.helpers import stage_of

STAGES = ["data", "sft", "sample", "label", "prm", "orm", "verify", "audit", "ppo", "evaluate"]


LAB = load_recipe("lab")
QWEN_05B = Qwen2Config(
    vocab_size=151_936,
    hidden_size=896,
    intermediate_size=4864,
    num_hidden_layers=24,
    num_attention_heads=14,
    num_key_value_heads=2,
    max_position_embeddings=32_768,
    tie_word_embeddings=True,
)
"""The dimensions of Qwen2.5-0.5B."""


def begin(root, name, *overrides):
    recipe = load_recipe("lab", overrides)
    return RunFolder(root, recipe).begin(stage_of(recipe, name))


def make(root, name, *overrides, content="made"):
    """Finishes a stage with made-up files, and returns where its earlier version was moved to."""
    settings = begin(root, name, *overrides)
    for file in ("train", "validation", "test", "solutions", "labels"):
        (root / f"{name}.partial" / f"{file}.jsonl").write_text(content)
    return RunFolder(root, LAB).finish(name, settings, Outcome())


def finished(root, *overrides):
    """Finishes every stage of the lab in `root`, and returns that folder."""
    recipe = load_recipe("lab", overrides)
    with RunFolder(root, recipe).opened():
        for stage in plan(recipe):
            make(root, stage.name, *overrides)
    return root


def stale(root, *overrides):
    """Returns the names of the stages that would run again."""
    recipe = load_recipe("lab", overrides)
    planned = plan(recipe)
    current = RunFolder(root, recipe).current(planned)
    return [stage.name for stage in planned if stage.name not in current]


def why_again(root, name, *overrides):
    recipe = load_recipe("lab", overrides)
    return RunFolder(root, recipe).why_again(stage_of(recipe, name))


def check_ppo(recipe):
    return stage_of(recipe, "ppo").launcher_plan()


def ppo_commands(recipe):
    return stage_of(recipe, "ppo").commands(Job(Path("run"), Path("run/ppo")))


def numbered(path, numbers, text="q{}"):
    write_jsonl(path, [{"problem": text.format(n), "answer": n, "solution": "so"} for n in numbers])
    return path
