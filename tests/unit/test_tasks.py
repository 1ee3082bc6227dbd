import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.models import load_tokenizer
from mshep_rl.records import Problem
from mshep_rl.tasks import Task, load_task
from tests import user_code

PROBLEM = Problem(id="q7", problem="Capital?", answer="Paris", word="cat")
FOUR = Problem(id="1", problem="p", answer="4")
FORMS = {
    "boxed": "\\boxed{4}",
    "answer_is": "The answer is 4",
    "hashes": "#### 4",
    "a_colon": "A: 4",
    "bold": "Take **4**",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_task_can_require_one_form(form):
    assert [name for name, text in FORMS.items() if Task(answer_form=form).check(FOUR, text).correct] == [form]


def test_a_cut_off_response_has_no_answer():
    verdict = Task().check(FOUR, "The answer is 4", cut_off=True)
    assert (verdict.correct, verdict.reason) == (False, "no_answer")


def test_a_checker_is_not_asked_about_a_response_that_was_cut_off():
    task = Task(checker=user_code.has_the_word)
    assert [task.check(PROBLEM, "cat", cut_off).correct for cut_off in (False, True)] == [True, False]


@pytest.mark.parametrize("checker", [None, "tests.user_code:same_words"])
def test_thinking_that_the_prompt_opened_must_close(checker, smollm2_tokenizer, monkeypatch):
    monkeypatch.setattr(smollm2_tokenizer, "chat_template", "{{ messages[0].content }}<think>\n")
    by_template = Task(chat=True, checker=checker).for_tokenizer(smollm2_tokenizer)
    for task in (by_template, Task(prompt="{problem}\n<think>", checker=checker), Task(thinking=True, checker=checker)):
        assert task.check(Problem(id="1", problem="p", answer="18"), "The answer is 18").reason == "no_answer"
        assert task.final_answer("Hmm.</think>\nThe answer is 18", cut_off=False) == "18"


def test_a_prompt_that_closes_its_thinking_leaves_none_open():
    assert not Task().for_prompt("Why?<think>\n\n</think>\n\n").thinking


@pytest.mark.parametrize(
    ("prompt", "warning"),
    [(r'"{problem}\nUse \boxed{}."', "the start of \\boxed"), (r"'Q: {problem}\nA:'", "a backslash and an n")],
)
def test_an_escape_gone_wrong_in_a_prompt_is_warned_of(prompt, warning, tmp_path, caplog):
    load_task({"prompt": "{problem}\nUse \\boxed{} if x \\neq 0."})
    assert not caplog.text
    (tmp_path / "task.yaml").write_text(f"prompt: {prompt}")
    load_task(tmp_path / "task.yaml")
    assert warning in caplog.text


def test_a_function_spelled_with_a_dot_is_not_taken_for_a_pattern():
    with pytest.raises(ConfigError, match=r"write a function as tests\.user_code:by_sentence"):
        load_task({"step_rule": "tests.user_code.by_sentence"})


@pytest.mark.parametrize(
    ("rule", "response", "ended"),
    [("line", "a", "a\n"), ("line", "a\n\n", "a\n\n"), ("paragraph", "a\nb \n", "a\nb \n\n"), ("paragraph", " ", " ")],
)
def test_ending_a_step_adds_only_the_line_breaks_that_its_rule_lacks(rule, response, ended):
    assert Task(step_rule=rule).end_step(response) == ended


def test_a_task_passes_arguments_and_a_system_prompt_to_the_chat_template(lab_model):
    tokenizer = load_tokenizer(lab_model)
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}:{{ m.content }} {% endfor %}{{ enable_thinking }}"
    task = Task(prompt="{problem}", chat=True, system="Be brief.", chat_arguments={"enable_thinking": False})
    assert task.render("2+2?", tokenizer) == "system:Be brief. user:2+2? False"


def test_a_chat_prompt_ends_inside_the_assistants_turn(smollm2_tokenizer):
    prompt = Task(prompt=r"{problem} Use \boxed{}.", chat=True).render("1+{1}?", smollm2_tokenizer)
    assert prompt.endswith("<|im_start|>user\n1+{1}? Use \\boxed{}.<|im_end|>\n<|im_start|>assistant\n")


def test_a_task_with_a_checker_never_grades_by_the_gold_answer_alone():
    assert Task().judge("The answer is 18", "18").correct
    with pytest.raises(ConfigError, match="needs the whole problem"):
        Task(checker="tests.user_code:seven").judge("The answer is 18", "18")
