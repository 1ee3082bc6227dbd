"""The recipe `smollm2-counting` to its end in bfloat16, with a tiny model that is wide enough to be packed."""

import json
import subprocess
import sys

from safetensors import safe_open

from tests.helpers import wide_model

TINY = """cpu_dtype=bfloat16 data.train_problems=40 data.validation_problems=2 data.test_problems=4 sft.steps=4
sample.problems=4 sample.max_new_tokens=8 label.n=2 label.max_new_tokens=8 prm.zero_stage=2 verify.n=2
verify.max_new_tokens=8 ppo.iterations=2 ppo.flags.rollout.max_new_tokens=8 ppo.flags.actor.adam.lr=1e-2
ppo.flags.rollout.batch_size=2 ppo.flags.train.batch_size=8 ppo.flags.train.micro_batch_size=8
ppo.flags.rollout.micro_batch_size=8 evaluate.max_new_tokens=8
label.adaptive.skip_unsolved=false ignore_audit=true ppo.shaping.terminal.no_answer=-1
ppo.shaping.advantage.whiten=none"""  # Every response is cut off, and whitening would turn their equal rewards into 0.


def test_every_stage_runs_packed_and_in_bfloat16(smollm2_tokenizer, tmp_path):
    tokenizer = smollm2_tokenizer
    for part in (tokenizer, wide_model(vocab_size=len(tokenizer), initializer_range=0.02, tie_word_embeddings=True)):
        part.save_pretrained(tmp_path / "model")
    command = [sys.executable, "-m", "mshep_rl", "run", "smollm2-counting", f"model={tmp_path}/model", *TINY.split()]
    results = json.loads(subprocess.check_output([*command, "--json", "--out", tmp_path / "run"]))
    assert results["ppo"]["rollouts"] == 16 and results["ppo"]["weight_change"] > 0
    assert results["gain"]["mean"] == results["greedy"]["step_ppo"] - results["greedy"]["sft"]
    assert safe_open(tmp_path / "run/ppo/model.safetensors", "pt").get_slice("model.norm.weight").get_dtype() == "BF16"
