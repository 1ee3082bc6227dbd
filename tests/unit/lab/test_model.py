from mshep_rl import lab
from mshep_rl.lab.model import new_model, new_tokenizer
from mshep_rl.pipeline.recipe import load_recipe


def test_the_tokenizer_gives_back_the_text():
    tokenizer = new_tokenizer()
    texts = [f"{row.problem}\n{row.solution}" for row in lab.problems("validation")]
    assert tokenizer.batch_decode(tokenizer(texts)["input_ids"]) == texts


def test_long_problems_have_18_to_20_operations_that_fit_their_model():
    long, (model, tokenizer) = list(lab.problems("long:test")), new_model(0, operations=20)
    assert {row.problem.count("#") for row in long} == {18, 19, 20}
    assert {word for row in long for word in f"{row.problem} {row.solution}".split()} <= set(tokenizer.vocab)
    recipe, longest = load_recipe("lab-long"), max(len(tokenizer.encode(f"{row.problem}\n")) for row in long)
    assert longest + recipe.sample.max_new_tokens + recipe.label.max_new_tokens <= model.config.max_position_embeddings
