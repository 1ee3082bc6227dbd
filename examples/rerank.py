"""Samples solutions, labels their steps, trains a PRM on those labels, and reranks new solutions with it.

After `make demo`: python examples/rerank.py runs/lab/sft runs/my-prm
"""

import sys

import mshep_rl

model, out = sys.argv[1:3]
count = int(sys.argv[3]) if len(sys.argv) > 3 else 2000
drawing = {"temperature": 0.7, "max_new_tokens": 64, "batch_size": 256}

problems = mshep_rl.read_problems("lab:train")[:count]
solutions = mshep_rl.sample(model, problems, "lab", n=4, **drawing)
labelled = mshep_rl.label(model, solutions, "lab", n=8, **drawing)
prm = mshep_rl.train_rm(
    model,
    labelled,
    "lab",
    out=out,
    lr=1e-3,
    epochs=6,
    warmup_steps=50,
    until_first_bad=True,
    encoding={"tag": "\n", "separator": ""},  # The lab's small vocabulary lacks the paper's tag.
)

held_out = mshep_rl.read_problems("lab:validation")[:count]
candidates = mshep_rl.sample(model, held_out, "lab", n=8, keep_duplicates=True, **drawing)
best = mshep_rl.rerank(prm, candidates, "lab")
for name, rows in (("one sample", candidates), ("best of 8", best)):
    print(f"{name}: {sum(bool(row.correct) for row in rows) / len(rows):.1%} right")
