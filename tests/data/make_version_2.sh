#!/usr/bin/env bash
# Makes version_2.tar.gz. Run it in an empty folder, with the code of commit bb7bdb5 first on PYTHONPATH.
set -euo pipefail
mshep() { python -m mshep_rl "$@"; }

tar -xzf "$(dirname "$0")/version_1.tar.gz" ./model ./train.jsonl ./test.jsonl

# It leaves the labelling's strategy and the shaping to the recipe that it extends, and the baseline to its default.
cat > recipe.yaml <<'YAML'
extends: lab
model: model
jobs: 1
task: {train: train.jsonl, validation: null, test: test.jsonl}
data: {validation_problems: 2}
sft: {steps: 40, lr: 0.05, warmup_steps: 0}
sample: {problems: 6, n: 2, max_new_tokens: 24}
label: {n: 2, max_new_tokens: 8}
prm: {steps: 2}
orm: {steps: 2}
verify: {n: 2, max_new_tokens: 8}
evaluate: {max_new_tokens: 8}
ppo:
  iterations: 1
  shaping: {kl: {placement: none}, advantage: {estimator: group_norm}}
  flags: {rollout: {batch_size: 8, n_samples_per_prompt: 2, micro_batch_size: 16, max_new_tokens: 8}}
YAML
mshep run recipe.yaml --out run
mshep score run/prm run/sample/solutions.jsonl --out scored.jsonl

python - <<'PYTHON'
from contextlib import suppress
from pathlib import Path

from mshep_rl import config
from mshep_rl.cli import app
from mshep_rl.data.appending import Appender
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import RunFolder

# The folder that each shipped recipe began with.
for file in config.shipped("recipes").glob("*.yaml"):
    with RunFolder(Path("shipped") / file.stem, load_recipe(file.stem)).opened():
        pass

# Labelling files that were interrupted after 3 of their 6 problems.
add = Appender.add


def add_three(self, records, totals):
    if self.done == 3:
        raise SystemExit
    add(self, records, totals)


Appender.add = add_three
for name, keys in (("default", ""), ("adaptive", "strategy=adaptive")):
    with suppress(SystemExit):
        app(f"label run/sft run/sample/solutions.jsonl n=2 max_new_tokens=8 {keys} --task lab --out {name}.jsonl".split())
PYTHON

rm -r run/report.html run/logs/*
grep -rlF "$PWD" . | grep -v safetensors | xargs sed -i "s#$PWD#/version-2#g"
tar --owner 0 --group 0 -czf ../version_2.tar.gz .
