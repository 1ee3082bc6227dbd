"""PPO on a task that is not maths: name a thing of some kind that starts with a given letter.

The model is tuned already, so the rows need no worked solutions. Many answers are right, so they need no gold answer.

python examples/own_checker.py HuggingFaceTB/SmolLM2-135M-Instruct runs/words [ITERATIONS]
"""

import sys
from pathlib import Path

import mshep_rl

THINGS = ("an animal", "a fruit", "a country", "a colour", "a tool", "a city")


def starts_with_the_letter(problem: mshep_rl.Problem, response: str) -> bool:
    """A checker sees every field of the problem's row. This one asks only for a short reply with the right letter."""
    words = response.split()
    return 1 <= len(words) <= 2 and words[0].upper().startswith(problem.row()["letter"])


def write_problems(path: Path, letters: str) -> None:
    texts = [
        (f"In one word, name {thing} that starts with {letter}.", letter) for thing in THINGS for letter in letters
    ]
    rows = [mshep_rl.Problem(id=text, problem=text, answer=None, **{"letter": letter}) for text, letter in texts]
    mshep_rl.write_records(path, rows)


model, out = sys.argv[1], Path(sys.argv[2])
write_problems(out / "train.jsonl", "ABCDEFGHIKLMN")
write_problems(out / "test.jsonl", "PRST")
recipe = {
    "model": model,
    "task": {"train": out / "train.jsonl", "test": out / "test.jsonl", "chat": True, "checker": starts_with_the_letter},
    "data": {"validation_problems": 12},
    "sft": None,
    "prm": None,  # Leave this line out, and choose the shaping `default`, to label steps and train on step rewards.
    "orm": None,
    "ppo": {
        "iterations": int(sys.argv[3]) if len(sys.argv) > 3 else 20,
        "shaping": {"terminal": {"outcome_weight": 1}, "kl": {"placement": "none"}, "advantage": {"estimator": "rloo"}},
        "flags": {
            "rollout": {"batch_size": 4, "n_samples_per_prompt": 8, "micro_batch_size": 32, "max_new_tokens": 6},
            "train": {"batch_size": 32, "micro_batch_size": 32},
            "actor": {"adam": {"lr": 2e-5}, "num_gpus_per_node": 1},
        },
    },
    "evaluate": {"max_new_tokens": 6},
}
run = mshep_rl.run(recipe, out / "run")
print(f"Right on test: {run.greedy['sft']:.0%} before PPO, and {run.greedy[run.policy]:.0%} after.")
