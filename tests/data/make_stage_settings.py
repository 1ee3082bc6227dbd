"""Prints stage_settings.jsonl: each stage's settings as the second release saved them, for recipes with many features.

Run it from the root of a checkout of commit bb7bdb5, with that checkout first on PYTHONPATH.
"""

import json
import tempfile
from importlib import import_module
from pathlib import Path

from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import load_recipe

RECIPES = [
    "lab rounds=2 ppo.shaping=clip ppo.shaping.advantage.estimator=group_norm ppo.shaping.terminal.orm_weight=1",
    "lab-rest-mcts",
    "lab label.strategy=adaptive label.check_share=0.1 models.small.model=lab:small models.new.unseen=true"
    " reward_base=small label.completer=new verify_policy=true retrain=true cpu_dtype=bfloat16 ppo.seed=3",
    "lab label.method=consensus label.consensus=[nli,judge] prm.by_problem=true method=rft evaluate.stop=[Q]",
    "lab label.strategy=paper label.nli_model=unused prm.labels=beta prm.encoding.caution=1 ppo.oracle=true"
    " ppo.shaping=clip ppo.shaping.advantage.estimator=group_norm ppo.shaping.advantage.baseline=pooled",
    "lab prm.encoding.readout=implicit ppo.shaping=implicit",
    "mistral-7b-gsm8k-transfer",
    "mistral-7b-released-labels",
    "mistral-7b-released-prm given.prm=reward_models/math-shepherd-mistral-7b-prm.yaml",
    "qwen3-0.6b-gsm8k ppo.shaping=monte-carlo ppo.completions=4",
]


def write_inputs(stage, root):
    """Makes up each file and folder that the stage reads."""
    for output in stage.inputs:
        file = root / output.path if "/" in output.path else root / output.path / "model"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(output.path)


def stage_settings(line):
    settings_of = import_module(".fingerprints", "mshep_rl.pipeline").settings_of  # Where that release had it.
    name, *overrides = line.split()
    for stage in plan(load_recipe(name, overrides)):
        with tempfile.TemporaryDirectory() as root:
            write_inputs(stage, Path(root))
            yield {"recipe": line, "stage": stage.name, "settings": settings_of(stage, Path(root))}


if __name__ == "__main__":
    for line in RECIPES:
        for row in stage_settings(line):
            print(json.dumps(row))
