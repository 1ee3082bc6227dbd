from mshep_rl.models import load_tokenizer, many_ids, prompt_ids, text_ids


def test_many_texts_get_the_ids_that_each_gets_alone(mistral_folder, smollm2_tokenizer):
    texts = ["", " So.", "<s>1+2</s>", "<|im_end|> ки\n", "So.", "So."]
    for tokenizer in (load_tokenizer(mistral_folder), smollm2_tokenizer):
        for special, one in ((False, text_ids), (True, prompt_ids), (False, text_ids)):
            assert many_ids(tokenizer, texts, special) == {text: one(tokenizer, text) for text in texts}
