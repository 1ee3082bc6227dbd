"""Models as they really come: with only SentencePiece's file, or of a current architecture."""

import shutil

import pytest
import sentencepiece
import torch
import transformers
from sentencepiece import sentencepiece_model_pb2
from transformers import Gemma3Config, Qwen3_5Config

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Sampling
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.models import config_once_trained, load_model, load_tokenizer, many_ids, prompt_ids, text_ids
from mshep_rl.models.plain_decoder import decode_all
from mshep_rl.ppo.checks.inputs import check_tokenizer
from tests.architectures import current_model
from tests.helpers import mshep


@pytest.fixture
def saved_again(mistral_folder, tmp_path):
    """A copy of the folder, in which our tokenizer has saved a tokenizer.json."""
    folder = shutil.copytree(mistral_folder, tmp_path / "saved-again")
    load_tokenizer(mistral_folder).save_pretrained(folder)
    return folder


def test_a_folder_with_only_sentencepieces_file_gives_sentencepieces_ids(mistral_folder, saved_again):
    reference = sentencepiece.SentencePieceProcessor(str(mistral_folder / "tokenizer.model"))
    for tokenizer in (load_tokenizer(mistral_folder), load_tokenizer(saved_again)):
        for text in ("+", "-", "Why? Step 1: So. ки\nStep 2: 1+2"):
            assert text_ids(tokenizer, text) == reference.encode(text)


def test_ppo_takes_such_a_folder_only_once_our_tokenizer_has_saved_it(mistral_folder, saved_again):
    with pytest.raises(ConfigError, match="OpenRLHF would misread"):
        check_tokenizer(str(mistral_folder))
    check_tokenizer(str(saved_again))


@pytest.fixture
def folder_with_runs_of_spaces(mistral_folder, tmp_path):
    """As in Mistral's and LLaMA's vocabularies, runs of spaces have early ids and the lowest score."""
    model = sentencepiece_model_pb2.ModelProto.FromString((mistral_folder / "tokenizer.model").read_bytes())
    model.normalizer_spec.remove_extra_whitespaces = False
    for length in (3, 4, 2):
        model.pieces.insert(259, model.SentencePiece(piece="▁" * length, score=-1e9))
    folder = shutil.copytree(mistral_folder, tmp_path / "spaces")
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    return folder


@pytest.mark.parametrize("architecture", [transformers.MistralConfig, transformers.LlamaConfig])
def test_runs_of_spaces_get_sentencepieces_ids(folder_with_runs_of_spaces, architecture, tmp_path):
    reference = sentencepiece.SentencePieceProcessor(str(folder_with_runs_of_spaces / "tokenizer.model"))
    architecture().save_pretrained(folder_with_runs_of_spaces)
    tokenizer = load_tokenizer(folder_with_runs_of_spaces)
    for part in (tokenizer, architecture()):
        part.save_pretrained(tmp_path / "saved")
    texts = [f"Why?{start}{' ' * n}{word}" for start in ("", "\n") for n in range(12) for word in ("So.", "1", "")]
    for loaded in (tokenizer, load_tokenizer(tmp_path / "saved")):
        assert loaded.tokenize("So  So") == ["▁So", "▁", "▁So"]
        assert [text_ids(loaded, text) for text in texts] == reference.encode(texts)


def test_a_model_that_was_trained_on_transformers_ids_keeps_them(folder_with_runs_of_spaces):
    transformers.LlamaTokenizer.from_pretrained(folder_with_runs_of_spaces).save_pretrained(folder_with_runs_of_spaces)
    assert load_tokenizer(folder_with_runs_of_spaces).tokenize("So  So")[:2] == ["▁So", "▁▁"]


@pytest.fixture(scope="module", params=["gemma3", "mistral3", "qwen3_5"])
def current_folder(request, tmp_path_factory):
    """The folder of a tiny untrained model of a current architecture."""
    folder = tmp_path_factory.mktemp(request.param)
    for part in (current_model(request.param), new_tokenizer()):
        part.save_pretrained(folder)
    return folder


def test_a_current_architecture_samples(current_folder):
    model, _ = load_model(current_folder)
    prompts = [[4, 60, 9], [4, 70, 8, 20, 5, 3], [4, 60, 9], [30]] * 2
    results = decode_all(model, prompts, range(8), Sampling(max_new_tokens=8), set(range(1, 160, 4)))
    assert len({len(result.ids) for result in results}) > 1  # So rows were dropped from the cache midway.
    for prompt, result in zip(prompts, results, strict=True):
        log_probs = model(input_ids=torch.tensor([prompt + result.ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        assert result.log_probs == pytest.approx(log_probs[range(len(result.ids)), result.ids].tolist(), abs=1e-3)


def test_a_current_architecture_trains_and_scores(current_folder, tmp_path):
    rows = [{"problem": f"Start {k}", "steps": ["#1 7", "#2 8"], "labels": [True, False]} for k in range(8)]
    write_jsonl(tmp_path / "in.jsonl", rows)
    settings = 'lr=0.02 steps=30 batch_size=8 encoding={"tag":"\\n","separator":""}'
    assert mshep(f"train-rm {current_folder} {tmp_path}/in.jsonl {settings} --out {tmp_path}/prm").exit_code == 0
    assert mshep(f"score {tmp_path}/prm {tmp_path}/in.jsonl --out {tmp_path}/scored.jsonl").exit_code == 0
    assert read_solutions(tmp_path / "scored.jsonl")[0].step_scores == pytest.approx([1, 0], abs=0.3)


def test_ppo_is_checked_against_the_config_that_fine_tuning_will_save():
    assert not hasattr(config_once_trained(Qwen3_5Config()), "vision_config")
    assert hasattr(config_once_trained(Gemma3Config()), "vision_config")


def test_many_texts_get_the_ids_that_each_gets_alone(mistral_folder, smollm2_tokenizer):
    texts = ["", " So.", "<s>1+2</s>", "<|im_end|> ки\n", "So.", "So."]
    for tokenizer in (load_tokenizer(mistral_folder), smollm2_tokenizer):
        for special, one in ((False, text_ids), (True, prompt_ids), (False, text_ids)):
            assert many_ids(tokenizer, texts, special) == {text: one(tokenizer, text) for text in texts}
