import io

import sentencepiece
import transformers


def save_sentencepiece_model(folder):
    """Saves a real SentencePiece model with Mistral's options and no tokenizer.json, and returns its folder."""
    model = io.BytesIO()
    lines = [f"Why? Step {k}: So. {k} + 1 - 1+2-3 is {k}. ки" for k in range(50)]
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=320, **options
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "legacy": true}')
    transformers.MistralConfig().save_pretrained(folder)
    return folder
