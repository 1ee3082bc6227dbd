"""`mshep`, whose ranks say whether they read the solutions, and whether they loaded whole weights."""

import sys

from mshep_rl.cli import main
from mshep_rl.training import preparation, reward_model

read_all, load = preparation.read_all, reward_model.load_for_training


def watched_read(rows):
    sys.stderr.write("A rank reads the solutions.\n")
    return read_all(rows)


def watched_load(*arguments):
    model, tokenizer = load(*arguments)
    if all(weight.numel() == 0 and weight.ds_tensor.numel() < weight.ds_numel for weight in model.parameters()):
        sys.stderr.write("A rank has loaded only its shard.\n")
    return model, tokenizer


if __name__ == "__main__":
    preparation.read_all, reward_model.load_for_training = watched_read, watched_load
    main()
