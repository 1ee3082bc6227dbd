import os
import shutil

import pytest
from hypothesis import settings

VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES")
"""For tests/gpu, whose commands get one of them back."""

# Before torch loads: the tests take the no-GPU path, and tiny models run fastest on one thread.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smollm2_tokenizer():
    """A real byte-level BPE tokenizer with a chat template."""
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(SMOLLM2)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{SMOLLM2} did not download: {error}")


@pytest.fixture(scope="session")
def lab_model(tmp_path_factory):
    """The folder of an untrained lab model."""
    from mshep_rl.lab.model import new_model

    folder = tmp_path_factory.mktemp("lab-model")
    for part in new_model(seed=0):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def untrained_reward_models(lab_model, tmp_path_factory):
    """The folders of a PRM and an ORM with random weights, whose scores differ from step to step."""
    from mshep_rl.scoring.card import Card
    from mshep_rl.scoring.encoding import Encoding

    folders = {}
    for kind in ("prm", "orm"):
        folders[kind] = shutil.copytree(lab_model, tmp_path_factory.mktemp("judge") / kind)
        encoding = Encoding(tag="\n", separator="")
        Card(kind=kind, encoding=encoding, step_rule="line", step_version=2, prompt="{problem}\n").save(folders[kind])
    return folders
