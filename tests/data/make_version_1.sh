#!/usr/bin/env bash
# Makes version_1.tar.gz. Run it in an empty folder, with the code of commit 9e02065 first on PYTHONPATH.
set -euo pipefail
mshep() { python -m mshep_rl "$@"; }

python - <<'PYTHON'
from itertools import islice
from pathlib import Path

from transformers import LlamaConfig, LlamaForCausalLM, set_seed

from mshep_rl import lab
from mshep_rl.data import write_records
from mshep_rl.lab.model import new_tokenizer

set_seed(0)
tokenizer = new_tokenizer()
sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, tie_word_embeddings=True)
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes))
for part in (model, tokenizer):
    part.save_pretrained("model")
for split, count in (("train", 16), ("test", 2)):
    write_records(Path(f"{split}.jsonl"), islice(lab.problems(split), count))
PYTHON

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
  shaping: {step: {transforms: []}, kl: {placement: none}, advantage: {estimator: reinforce}}
  flags: {rollout: {batch_size: 16, micro_batch_size: 16, max_new_tokens: 8}}
YAML
cat > ablation.yaml <<'YAML'
recipe: recipe.yaml
seeds: [0]
arms:
  step: {}
  outcome: {ppo.shaping: {terminal: {outcome_weight: 1, no_answer: -1}, kl: {placement: none}, advantage: {estimator: reinforce}}}
YAML
mshep ablate ablation.yaml --out arms
run=arms/step/seed-0
mshep score $run/prm $run/sample/solutions.jsonl --out scored.jsonl

# A labelling file, and a run's stage `label`, that were interrupted after 3 of their 6 problems.
cat > interrupt.py <<'PYTHON'
import sys
from pathlib import Path

from mshep_rl.cli import main
from mshep_rl.data.appending import Appender
from mshep_rl.pipeline import plan, recipe, run_folder, worker

add = Appender.add


def add_three(self, records, totals):
    if self.done == 3:
        sys.exit(0)
    add(self, records, totals)


Appender.add = add_three
if sys.argv[1] == "label":
    main()
loaded, folder = recipe.load_recipe("recipe.yaml"), run_folder.RunFolder(Path("interrupted"))
with folder.opened(loaded):
    data, sft, sample, label, *_ = plan.plan(loaded)
    for stage in (data, sft, sample):
        folder.reuse(stage.name, folder.fingerprint(stage), [Path(sys.argv[1])])
    folder.begin(label, loaded)
    worker.main("interrupted", "label")
PYTHON
python interrupt.py label $run/sft $run/sample/solutions.jsonl n=2 max_new_tokens=8 --task lab --out labels.jsonl
python interrupt.py $run

rm -r interrupt.py arms/report.html arms/*/*/logs/*
grep -rlF "$PWD" . | grep -v safetensors | xargs sed -i "s#$PWD#/version-1#g"
tar --owner 0 --group 0 -czf ../version_1.tar.gz .
