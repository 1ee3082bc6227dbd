from mshep_rl.tasks import Task


def test_a_chat_prompt_ends_inside_the_assistants_turn(smollm2_tokenizer):
    prompt = Task(prompt=r"{problem} Use \boxed{}.", chat=True).render("1+{1}?", smollm2_tokenizer)
    assert prompt.endswith("<|im_start|>user\n1+{1}? Use \\boxed{}.<|im_end|>\n<|im_start|>assistant\n")
