import pytest

from tests.unit.models.fakes import save_sentencepiece_model


@pytest.fixture(scope="session")
def mistral_folder(tmp_path_factory):
    return save_sentencepiece_model(tmp_path_factory.mktemp("sentencepiece"))
