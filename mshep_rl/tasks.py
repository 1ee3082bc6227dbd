"""A task: its data, its prompt, and the one definition of a step and of a final answer that all stages share."""

from typing import Any, Literal

from pydantic import field_validator

from mshep_rl import config
from mshep_rl.errors import ConfigError
from mshep_rl.grading import AnswerForm, Verdict, extract_answer, judge
from mshep_rl.steps import StepRule, split_steps

PLACEHOLDER = "{problem}"


class Task(config.Config):
    train: str | None = None
    """Where problems come from: a file, `hub:NAME[:SUBSET]:SPLIT` or `lab:SPLIT`."""
    validation: str | None = None
    """None holds validation problems out of `train`."""
    test: str | None = None
    prompt: str = PLACEHOLDER + "\n"
    """Only `{problem}` is replaced; other braces stay."""
    chat: bool = False
    """Send the prompt as the user's turn of the model's chat template."""
    step_rule: StepRule = "line"
    answer_form: AnswerForm = "any"
    oracle: Literal["lab", "counting"] | None = None
    """What knows the true step labels, to measure the Monte-Carlo ones against."""

    @field_validator("prompt")
    @classmethod
    def _holds_the_problem(cls, prompt: str) -> str:
        if prompt.count(PLACEHOLDER) != 1:
            raise ValueError(f"must hold {PLACEHOLDER} exactly once")
        return prompt

    @property
    def rules(self) -> dict[str, Any]:
        """All of the task that a response or its grade depends on."""
        return self.model_dump(exclude={"train", "validation", "test", "oracle"})

    @property
    def oracle_judges_steps(self) -> bool:
        """Says whether there is an oracle, and the steps are the lines that it knows."""
        return self.oracle is not None and self.step_rule == "line"

    def fill(self, problem: str) -> str:
        """The prompt, before any chat template."""
        return self.prompt.replace(PLACEHOLDER, problem)

    def render(self, problem: str, tokenizer: Any) -> str:
        """The text that a response continues."""
        prompt = self.fill(problem)
        if not self.chat:
            return prompt
        if not tokenizer.chat_template:
            raise ConfigError(f"the task sets chat: true, but {tokenizer.name_or_path} has no chat template")
        turn = [{"role": "user", "content": prompt}]
        return str(tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True))

    def split(self, response: str) -> list[str]:
        return split_steps(response, self.step_rule)

    def end_step(self, response: str) -> str:
        """Adds the line breaks that are missing for the next text to open a step."""
        wanted, trailing = 2 if self.step_rule == "paragraph" else 1, response[len(response.rstrip()) :]
        return response + "\n" * (wanted - trailing.count("\n")) if response.strip() else response

    def continuable(self, step: str) -> str:
        """A step that was stored stripped gets the break after which a model opens the next one."""
        return step if step[-1:].isspace() else self.end_step(step)

    def final_answer(self, response: str, cut_off: bool) -> str | None:
        """A response that was cut off has none: its `The answer is 1` may have been going to be 12."""
        return None if cut_off else extract_answer(response, self.answer_form)

    def judge(self, response: str, gold: str, cut_off: bool) -> Verdict:
        return judge(self.final_answer(response, cut_off), gold)


def load_task(name: str) -> Task:
    return config.load(Task, name, "envs")
