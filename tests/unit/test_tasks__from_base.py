from mshep_rl.models import load_tokenizer
from mshep_rl.tasks import Task


def test_a_task_passes_arguments_and_a_system_prompt_to_the_chat_template(lab_model):
    tokenizer = load_tokenizer(lab_model)
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}:{{ m.content }} {% endfor %}{{ enable_thinking }}"
    task = Task(prompt="{problem}", chat=True, system="Be brief.", chat_arguments={"enable_thinking": False})
    assert task.render("2+2?", tokenizer) == "system:Be brief. user:2+2? False"
