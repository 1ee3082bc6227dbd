"""The example that runs a whole recipe."""

import json
import subprocess
import sys

import mshep_rl
from tests.full_size import save_tiny_model
from tests.live.launching import ROOT


def test_the_example_that_is_not_maths(smollm2_tokenizer, tmp_path):
    save_tiny_model(smollm2_tokenizer, tmp_path / "model")
    command = [sys.executable, ROOT / "examples" / "own_checker.py", tmp_path / "model", tmp_path / "words", "1"]
    assert "after." in subprocess.check_output(command, text=True, timeout=600)
    run = mshep_rl.load_run(tmp_path / "words/run")
    assert (list(run.seconds), run.ppo.rollouts) == (["data", "ppo", "evaluate"], 32)
    prompt = json.loads((run.folder / "ppo/prompts.jsonl").read_text().splitlines()[0])
    row = mshep_rl.Problem.model_validate_json(prompt["mshep_record"])
    assert [run.recipe.task.check(row, word).correct for word in (f"{row.letter}x", "Zoo")] == [True, False]
