"""Model folders as they really come: damaged, with only SentencePiece's file, or of a current architecture."""

import io
import json
import shutil
import sys

import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file
from sentencepiece import sentencepiece_model_pb2

from mshep_rl import config
from mshep_rl.data import digests, read_solutions, write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Request, Sampling, load_generator
from mshep_rl.generation.decoding import decode_all
from mshep_rl.generation.prompts import Stops
from mshep_rl.models import check_weights, load_model, load_tokenizer, many_ids, prompt_ids, text_ids
from mshep_rl.ppo.checks.inputs import check_tokenizer
from mshep_rl.scoring.layout import Layout, LayoutEncoder
from mshep_rl.scoring.model import is_out_of_memory
from mshep_rl.tasks import Task
from tests.architectures import current_model
from tests.helpers import mshep

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9942981696\n"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1000])


def set_config(folder, **values):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | values))


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    check_weights(folder)
    return folder / "pytorch_model.bin"


def as_shards(folder):
    model, _ = load_model(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="200KB")
    check_weights(folder)
    return sorted(folder.glob("model-*.safetensors"))[-1]


DAMAGES = [
    (lambda folder: cut_short(folder / "model.safetensors"), "model.safetensors is truncated"),
    (lambda folder: cut_short(as_pickle(folder)), "pytorch_model.bin is truncated"),
    (lambda folder: as_shards(folder).unlink(), "is missing, though the model's index lists it"),
    (lambda folder: (folder / "model.safetensors").write_text(POINTER), "model.safetensors is a Git LFS pointer"),
    (lambda folder: (folder / "tokenizer.json").write_text(POINTER), "tokenizer.json is a Git LFS pointer"),
    (lambda folder: set_config(folder, vocab_size=7), "config.json disagrees with the weights: it makes"),
    (lambda folder: set_config(folder, num_hidden_layers=1), "disagrees with the weights: it has 1 model.layers"),
    (lambda folder: set_config(folder, num_hidden_layers=9), "disagrees with the weights: it has 9 model.layers"),
]


@pytest.mark.parametrize(("damage", "cause"), DAMAGES)
def test_a_damaged_model_gets_one_line_before_any_work(damage, cause, untrained_reward_models, tmp_path):
    damage(folder := shutil.copytree(untrained_reward_models["prm"], tmp_path / "model"))
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "Start 1", "answer": 1, "steps": ["1"], "labels": [True]}])
    commands = [f"{name} {folder} {tmp_path}/in.jsonl" for name in ("score", "train-rm", "sample --task lab")]
    sources = " ".join(f"task.{split}={tmp_path}/in.jsonl" for split in ("train", "validation", "test"))
    for command in (*commands, f"run lab {sources} method=sft given.prm={folder}"):
        result = mshep(f"{command} --out {tmp_path}/out.jsonl")
        assert result.exit_code == 1 and sum(cause in line for line in result.stderr.splitlines()) == 1, command


def test_a_large_files_digest_is_remembered_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(digests, "REMEMBERED_BYTES", 1)
    (path := tmp_path / "weights").write_text("old")
    first, reads, read = digests.file_digest(path), [], digests._read_digest
    monkeypatch.setattr(digests, "_read_digest", lambda path: reads.append(path) or read(path))
    digests._digest.cache_clear()  # As in a new process.
    assert (digests.file_digest(path), reads) == (first, [])
    path.write_text("newer")
    assert digests.file_digest(path) != first


@pytest.fixture(scope="module")
def mistral_folder(tmp_path_factory):
    """A real SentencePiece model with Mistral's options, in a folder with no tokenizer.json."""
    folder, model = tmp_path_factory.mktemp("sentencepiece"), io.BytesIO()
    lines = [f"Why? Step {k}: So. {k} + 1 - 1+2-3 is {k}. ки" for k in range(50)]
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=320, **options
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "legacy": true}')
    transformers.MistralConfig().save_pretrained(folder)
    return folder


def test_a_folder_with_only_sentencepieces_file_gives_sentencepieces_ids(mistral_folder, tmp_path):
    reference = sentencepiece.SentencePieceProcessor(str(mistral_folder / "tokenizer.model"))
    tokenizer = load_tokenizer(mistral_folder)
    with pytest.raises(ConfigError, match="OpenRLHF would misread"):
        check_tokenizer(str(mistral_folder))
    tokenizer.save_pretrained(mended := shutil.copytree(mistral_folder, tmp_path / "mended"))
    for text in ("+", "-", "Why? Step 1: So. ки\nStep 2: 1+2"):
        assert text_ids(tokenizer, text) == text_ids(load_tokenizer(mended), text) == reference.encode(text)
    check_tokenizer(str(mended))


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


def test_a_tokenizer_that_gives_other_ids_than_the_cards_is_refused(mistral_folder):
    reference = sentencepiece.SentencePieceProcessor(str(mistral_folder / "tokenizer.model"))
    released = config.read_yaml(config.find("math-shepherd-mistral-7b-prm", "reward_models"))["layout"]
    ids = {key: reference.piece_to_id(piece) for key, piece in (("good", "▁+"), ("bad", "▁-"), ("tag", "▁ки"))}
    LayoutEncoder(Layout(**released | {"ids": ids}), load_tokenizer(mistral_folder))
    with pytest.raises(ConfigError, match=f"good is {ids['good']}, not 648, bad is .*, not 387, tag is .*, not 12902"):
        LayoutEncoder(Layout(**released), load_tokenizer(mistral_folder))
    with pytest.raises(ConfigError, match="gives other token ids"):
        LayoutEncoder(Layout(**released | {"ids": ids}), transformers.AutoTokenizer.from_pretrained(mistral_folder))


def test_many_texts_get_the_ids_that_each_gets_alone(mistral_folder, smollm2_tokenizer):
    texts = ["", " So.", "<s>1+2</s>", "<|im_end|> ки\n", "So.", "So."]
    for tokenizer in (load_tokenizer(mistral_folder), smollm2_tokenizer):
        for special, one in ((False, text_ids), (True, prompt_ids), (False, text_ids)):
            assert many_ids(tokenizer, texts, special) == {text: one(tokenizer, text) for text in texts}


@pytest.mark.parametrize("name", ["gemma3", "mistral3", "qwen3_5"])
def test_a_current_architecture_samples_trains_and_scores(name, lab_model, tmp_path):
    from mshep_rl.lab.model import new_tokenizer

    for part in (current_model(name), new_tokenizer()):
        part.save_pretrained(tmp_path / "model")
    model, prompts = load_model(tmp_path / "model")[0], [[4, 60, 9], [4, 70, 8, 20, 5, 3], [4, 60, 9], [30]] * 2
    results = decode_all(model, prompts, range(8), Sampling(max_new_tokens=8), set(range(1, 160, 4)))
    assert len({len(result.ids) for result in results}) > 1  # So rows were dropped from the cache midway.
    for prompt, result in zip(prompts, results, strict=True):
        log_probs = model(input_ids=torch.tensor([prompt + result.ids])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        assert result.log_probs == pytest.approx(log_probs[range(len(result.ids)), result.ids].tolist(), abs=1e-3)

    rows = [{"problem": f"Start {k}", "steps": ["#1 7", "#2 8"], "labels": [True, False]} for k in range(8)]
    write_jsonl(tmp_path / "in.jsonl", rows)
    settings = 'lr=0.02 steps=30 batch_size=8 encoding={"tag":"\\n","separator":""}'
    assert mshep(f"train-rm {tmp_path}/model {tmp_path}/in.jsonl {settings} --out {tmp_path}/prm").exit_code == 0
    assert mshep(f"score {tmp_path}/prm {tmp_path}/in.jsonl --out {tmp_path}/scored.jsonl").exit_code == 0
    assert read_solutions(tmp_path / "scored.jsonl")[0].step_scores == pytest.approx([1, 0], abs=0.3)


@pytest.mark.parametrize("stop", ["<|im_end|>", "<|im_end|>\n", ".<|im_end|>"])
def test_a_stop_text_with_a_special_token_stops(stop, smollm2_tokenizer):
    ids = prompt_ids(smollm2_tokenizer, "<|im_start|>It is 4.<|im_end|>\nMore")
    stops = Stops([stop], smollm2_tokenizer)
    count = next(k for k in range(len(ids)) if stops.has_stopped(ids[:k]))
    assert smollm2_tokenizer.decode(ids[:count]).endswith(stop)
    completion = stops.completion(Request("p"), [1], ids[:count], cut_off=False)
    assert (completion.text, completion.finish) == ("It is 4" if stop[0] == "." else "It is 4.", "stop")
    assert not Stops(["im_"], smollm2_tokenizer).has_stopped(ids[:count])


def test_a_task_passes_arguments_and_a_system_prompt_to_the_chat_template(lab_model):
    tokenizer = load_tokenizer(lab_model)
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}:{{ m.content }} {% endfor %}{{ enable_thinking }}"
    task = Task(prompt="{problem}", chat=True, system="Be brief.", chat_arguments={"enable_thinking": False})
    assert task.render("2+2?", tokenizer) == "system:Be brief. user:2+2? False"


def test_each_way_of_saying_out_of_memory():
    said = ["CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "CUDA error: out of memory"]
    assert [is_out_of_memory(RuntimeError(text)) for text in (*said, "device-side assert")] == [True, True, False]


def test_vllm_is_told_to_spawn_before_it_is_imported(lab_model, monkeypatch):
    """Its build for CPUs always spawns, so no run here would show a fork."""
    from mshep_rl.generation import Engine, vllm_generator

    monkeypatch.setattr(vllm_generator.os, "environ", environment := {})
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ConfigError, match="needs vLLM"):
        load_generator(lab_model, Task(), Engine(backend="vllm"))
    assert environment["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"
