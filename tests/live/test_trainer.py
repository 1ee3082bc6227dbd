"""The assignments that the prompt dataset makes for the agent."""

import pytest

from mshep_rl.errors import DataError
from tests.live.one_problem import PROBLEM

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PROBLEM}]


@pytest.mark.parametrize(
    ("flags", "row"),
    [
        ("--data.input_template Q:{}A:", {"input": PROBLEM}),
        ("--data.apply_chat_template", {"input": PROBLEM}),
        ("--data.apply_chat_template", {"input": CHAT}),
        ("", {"input": f"<|im_start|>user\n{PROBLEM}<|im_end|>", "problem": PROBLEM}),
        ("", {"input": PROBLEM, "problem": "algebra/17"}),
    ],
)
def test_the_agent_is_given_the_bare_problem(in_process, smollm2_tokenizer, flags, row):
    label = in_process.assignment(in_process.parse("clip", flags), smollm2_tokenizer, row | {"gold": 3})
    assert (label.row.problem, label.row.answer) == (PROBLEM, "3")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": PROBLEM, "answer": 3}, r"label_key is gold, but the prompts' columns are \['input', 'answer'\]"),
        ({"input": PROBLEM, "gold": " "}, "prompt 1 .*no gold answer"),
        ({"input": PROBLEM, "gold": {"ground_truth": "3"}}, "prompt 1 .*must be text or a number"),
        ({"input": PROBLEM, "gold": "1 + 2\nmakes 3"}, "marks no single answer"),
        ({"input": "1 " * 3000, "gold": 3}, "tokens, but --data.max_len"),
        ({"input": f"<|im_start|>user\n{PROBLEM}", "gold": 3}, "already in a chat template"),
        ({"input": CHAT, "gold": 3}, "--data.apply_chat_template"),
    ],
)
def test_a_prompt_that_would_be_misjudged_is_refused(in_process, urls, smollm2_tokenizer, row, message):
    with pytest.raises(DataError, match=message):
        in_process.dataset(
            in_process.parse("clip", f"--mshep.prm {urls['prm']}", check_models=True), smollm2_tokenizer, [row]
        )
