import pytest

from mshep_rl.lab.model import new_tokenizer
from tests.helpers import wide_model


@pytest.fixture(scope="package")
def wide_policy(tmp_path_factory):
    """The folder of a policy whose heads are large enough for vLLM, with a context of 10,000 tokens."""
    folder, tokenizer = tmp_path_factory.mktemp("wide"), new_tokenizer()
    for part in (tokenizer, wide_model(vocab_size=len(tokenizer), max_position_embeddings=10_000)):
        part.save_pretrained(folder)
    return folder
