"""The task, which names the data and the prompt, and defines a step and a final answer for every stage."""

import logging
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from jinja2 import TemplateError
from pydantic import Field, field_validator, model_validator

from mshep_rl import config
from mshep_rl.config import RawConfig, user_code
from mshep_rl.config.yaml_text import eaten_backslash
from mshep_rl.errors import ConfigError
from mshep_rl.grading import AnswerForm, Verdict, extract_answer, grade_answer
from mshep_rl.grading.grader import run_checker, stated_answer
from mshep_rl.records import Problem, Solution
from mshep_rl.steps import StepRule, hidden_tokens, split_steps
from mshep_rl.steps.split import StepVersion, is_function_rule, parse_rule
from mshep_rl.steps.thinking import ThinkTags, after_thinking, opens_thinking, tag_patterns

if TYPE_CHECKING:
    from mshep_rl.models import Tokenizer

logger = logging.getLogger(__name__)

PLACEHOLDER = "{problem}"
_RESERVED_CHAT_ARGUMENTS = {"conversation", "messages", "tokenize", "add_generation_prompt", "continue_final_message"}
_DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.\w+)+")
_GYM_ID = re.compile(r"(?:[\w.]+:)?(?:[\w.-]+/)?[\w.-]+-v\d+")
_BACKSLASH_N = re.compile(r"\\n(?!e\b|eq|u\b|ot|abla|ewline|mid|leq|geq|i\b)")
"""A backslash and an n that do not start a LaTeX command."""


def _is_none(value: object) -> bool:
    return value is None


class Task(config.Config):
    """A source of problems, with the rules by which a response is asked for, cut into steps and graded."""

    train: str | None = None
    """Where problems come from: a file, `hub:NAME[:SUBSET]:SPLIT`, `lab:SPLIT` or `seeds:FIRST-LAST`."""
    validation: str | None = None
    """The problems on which settings are chosen. None holds them out of `train`."""
    test: str | None = None
    """The problems on which final metrics are measured."""
    prompt: str = PLACEHOLDER + "\n"
    """The template of a prompt. Only `{problem}` is replaced, and other braces stay."""
    chat: bool = False
    """Send the prompt as the user's turn of the model's chat template."""
    chat_arguments: RawConfig = Field(default_factory=dict)
    """Further arguments of the chat template, such as `{enable_thinking: false}`."""
    system: str | None = None
    """The system prompt, in a chat template."""
    step_rule: StepRule = "line"
    """How a response is cut into steps: `line`, `paragraph`, `marker`, `reasoning`, a pattern or `module:name`."""
    step_version: StepVersion = 2
    """Under 1, bare markup may be a step. Unless this is set, saved work and reward models keep the one they had."""
    answer_form: AnswerForm = "any"
    """The form that a final answer must have."""
    oracle: Literal["lab", "counting", "calculator"] | None = None
    """The built-in task whose true step labels the Monte-Carlo ones are measured against."""
    checker: str | None = None
    """The `module:name` of your `check(problem, response)`. None uses the grader for maths."""
    thinking: bool = False
    """Every response starts inside the thinking. This is detected wherever the model's prompt is known."""
    think_tags: ThinkTags | None = None
    """The texts that open and close the thinking, beside the known ones such as `[<think>, </think>]`."""
    past_context: Literal["error", "window"] = "error"
    """What happens to a solution that is too long for a reward model. `window` scores it in overlapping parts."""
    agent: str | None = Field(None, exclude_if=_is_none)
    """An OpenRLHF agent file, as the environment. A step is then a turn, and the environment grades."""
    gym: str | None = Field(None, exclude_if=_is_none)
    """The id of a Gymnasium environment, in place of `agent`. Its first observation fills `prompt`."""
    gym_arguments: RawConfig | None = Field(None, exclude_if=_is_none)
    """Further arguments of `gymnasium.make`."""
    turn_stop: tuple[Annotated[str, Field(min_length=1)], ...] | None = Field(None, exclude_if=_is_none)
    """Texts that end a turn, as the end-of-sequence token does. The action includes them."""

    @model_validator(mode="before")
    @classmethod
    def _show_observations_as_they_are(cls, keys: object) -> object:
        return {"prompt": PLACEHOLDER} | keys if isinstance(keys, dict) and keys.get("gym") else keys

    @field_validator("agent")
    @classmethod
    def _locate_agent(cls, file: str | None) -> str | None:
        if file is None or user_code.is_only_reading():
            return file
        path = Path(file).expanduser().resolve()  # A stage and a worker may have another working folder.
        if path.suffix != ".py" or not path.is_file():
            raise ValueError(f"there is no Python file {file}")
        return str(path)

    @field_validator("train", "validation", "test", "agent", mode="before")
    @classmethod
    def _path_to_text(cls, source: object) -> object:
        return str(source) if isinstance(source, Path) else source

    @field_validator("checker", mode="before")
    @classmethod
    def _check_checker(cls, checker: object) -> object:
        name = user_code.name_of(checker)
        if isinstance(name, str):
            user_code.check_call(name, "problem", "response")
        return name

    @field_validator("step_rule")
    @classmethod
    def _check_step_rule(cls, rule: str) -> str:
        if is_function_rule(rule):
            user_code.check_call(parse_rule(rule).base, "text")
        elif _DOTTED_NAME.fullmatch(rule) and user_code.package_exists(rule):
            raise ValueError(f"write a function as {':'.join(rule.rsplit('.', 1))}, or a pattern as (?:{rule})")
        elif user_code.is_function_name(rule):
            logger.warning("The step rule %s names no module that can be found, so it is taken for a pattern.", rule)
        return rule

    @field_validator("think_tags")
    @classmethod
    def _check_think_tags(cls, tags: ThinkTags | None) -> ThinkTags | None:
        if tags and not (tags[1].strip() and tags[0].strip() and tags[1].lower() not in tags[0].lower()):
            raise ValueError("must be two texts that are not blank, of which the opening does not hold the closing")
        return tags

    @field_validator("prompt")
    @classmethod
    def _check_placeholder(cls, prompt: str) -> str:
        if prompt.count(PLACEHOLDER) != 1:
            raise ValueError(f"must hold {PLACEHOLDER} exactly once")
        return prompt

    @field_validator("prompt", "system")
    @classmethod
    def _warn_of_escapes(cls, text: str | None) -> str | None:
        _warn_of_escapes_once(text or "")
        return text

    @model_validator(mode="after")
    def _check_chat_settings(self) -> "Task":
        if not self.chat and (self.chat_arguments or self.system is not None):
            raise ValueError("chat_arguments and system are for a chat template, so they need chat: true")
        reserved = self.chat_arguments.keys() & _RESERVED_CHAT_ARGUMENTS
        if reserved:
            raise ValueError(f"chat_arguments cannot set {min(reserved)}")
        return self

    @model_validator(mode="after")
    def _check_environment(self) -> "Task":
        graders = [key for key in ("agent", "gym", "checker") if getattr(self, key)]
        if len(graders) > 1:
            raise ValueError(f"{' and '.join(graders)} would each grade the responses: keep one")
        if self.gym_arguments and not self.gym:
            raise ValueError("gym_arguments needs gym")
        if self.turn_stop and not self.environment:
            raise ValueError("turn_stop needs an agent or a gym")
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json(exclude={"chat_arguments", "gym_arguments"}))  # A dict has no hash.

    @property
    def environment(self) -> str | None:
        """Returns the agent file or the Gymnasium id, if the task is played in turns."""
        return self.agent or self.gym

    @property
    def has_own_grader(self) -> bool:
        """Says whether a checker or an environment grades, so that a gold answer may be anything, or missing."""
        return bool(self.checker or self.environment)

    @property
    def rules(self) -> RawConfig:
        """Returns the settings on which a response or its grade depends."""
        return self.model_dump(exclude={"train", "validation", "test", "oracle", "past_context"})

    @property
    def functions(self) -> dict[str, str]:
        """Returns the `module:name` of each of the user's functions, under the key that names it."""
        named = {"checker": self.checker} if self.checker else {}
        if is_function_rule(self.step_rule):
            named["step_rule"] = parse_rule(self.step_rule).base
        if self.agent:
            named["agent"] = f"{self.agent}:AgentExecutor"
        module = (self.gym or "").rpartition(":")[0]
        if module not in ("", "mshep_rl"):  # Any attribute stands for the file of the module that registers it.
            named["gym_module"] = f"{module}:__name__"
        return named

    @property
    def oracle_judges_steps(self) -> bool:
        """Says whether there is an oracle, and the steps are the lines that it knows."""
        return self.oracle is not None and self.step_rule == "line" and not self.environment

    def fill(self, problem: str) -> str:
        """Returns the prompt for a problem, before any chat template."""
        return self.prompt.replace(PLACEHOLDER, problem)

    def render(self, problem: str, tokenizer: "Tokenizer | None") -> str:
        """Returns the text that a response continues, which is the prompt inside any chat template of the tokenizer."""
        prompt = self.fill(problem)
        if not self.chat or tokenizer is None:
            return prompt
        if not tokenizer.chat_template:
            raise ConfigError(f"the task sets chat: true, but {tokenizer.name_or_path} has no chat template")
        turns = [] if self.system is None else [{"role": "system", "content": self.system}]
        turns.append({"role": "user", "content": prompt})
        try:
            text = tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True, **self.chat_arguments
            )
        except TemplateError as error:
            raise ConfigError(f"the chat template of {tokenizer.name_or_path} refuses this task: {error}") from None
        return str(text)

    def for_prompt(self, prompt: str) -> "Task":
        """Returns the task, with `thinking` set if this rendered prompt ends in an opening tag."""
        return self.model_copy(update={"thinking": True}) if opens_thinking(prompt, self.think_tags) else self

    def for_tokenizer(self, tokenizer: "Tokenizer | None") -> "Task":
        """Returns the task as it holds for a model, whose chat template may open the thinking."""
        if self.chat and tokenizer is not None and tokenizer.chat_template:
            return self.for_prompt(self.render("", tokenizer))
        return self

    def for_saved_steps(self, version: StepVersion | None) -> "Task":
        """Returns the task with the `step_version` of saved work, unless it sets its own."""
        if version in (None, self.step_version) or "step_version" in self.model_fields_set:
            return self
        logger.info("Steps are cut as an earlier release cut them here. The task's step_version: 2 overrides that.")
        return self.model_copy(update={"step_version": version})

    def is_still_thinking(self, response: str) -> bool:
        """Says whether the response has opened its thinking, and has said nothing after it."""
        opening, _ = tag_patterns(self.think_tags)
        return not self.said(response) and bool(self._starts_thinking or opening.search(response))

    def said(self, response: str) -> str:
        """Returns what the response says after its thinking, which is all that an answer is read from."""
        return after_thinking("<think>" + response if self._starts_thinking else response, self.think_tags)

    @property
    def _starts_thinking(self) -> bool:
        return self.thinking or opens_thinking(self.prompt, self.think_tags)

    def hidden_tokens(self, tokenizer: "Tokenizer") -> Mapping[int, str]:
        """Returns the special tokens that the text of a response leaves out, by their ids.

        An action keeps those that may call a tool, such as `<|python_tag|>`, as it does in OpenRLHF's loop.
        """
        hidden = hidden_tokens(tokenizer, self.step_rule, self.think_tags)
        if not self.environment:
            return hidden
        framing = (tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token, tokenizer.unk_token)
        return {number: token for number, token in hidden.items() if token in framing}

    def split(self, response: str) -> list[str]:
        """Cuts a response into steps by the task's step rule."""
        return split_steps(response, self.step_rule, self.think_tags, self.step_version)

    def end_step(self, response: str) -> str:
        """Adds the line breaks that are missing for the next text to open a step."""
        if not response.strip():
            return response
        needed = 2 if parse_rule(self.step_rule).base in ("paragraph", "reasoning") else 1
        present = response.count("\n", len(response.rstrip()))
        return response + "\n" * (needed - present)

    def continuable(self, step: str) -> str:
        """Returns the step as a model can continue it. A step that was stored stripped gets its line breaks back."""
        return step if step[-1:].isspace() else self.end_step(step)

    def stops_turn(self, action: str) -> bool:
        """Says whether the action ends in a text of `turn_stop`, so that no end-of-sequence token follows it."""
        return action.endswith(self.turn_stop or ())

    def final_answer(self, response: str, cut_off: bool) -> str | None:
        """Returns the answer that a response states, or None.

        A response that was cut off has none, since its `The answer is 1` may be the start of 12.
        """
        if cut_off:
            return None
        if self.checker:
            return stated_answer(self.said(response), self.answer_form)
        return extract_answer(self.said(response), self.answer_form)

    def judge(self, response: str, gold: str, cut_off: bool = False) -> Verdict:
        """Grades a response against a gold answer alone, with the grader for maths."""
        if self.checker:
            raise ConfigError("the task's checker needs the whole problem: call `check`")
        return grade_answer(self.final_answer(response, cut_off), gold)

    def can_check(self, problem: Problem) -> bool:
        """Says whether responses to this problem can be graded. A checker may need no gold answer."""
        return bool(self.checker or problem.answer) and not self.environment

    def check_solution(self, solution: Solution) -> Verdict:
        """Returns the verdict on a record. An episode has its environment's, and its last action is its answer."""
        if not (solution.is_episode or self.environment):
            return self.check(solution, solution.text, solution.cut_off)
        episode = solution.episode
        if episode.cut_off or not episode.turns:
            return Verdict(correct=False, answer=None, reason="no_answer")
        return Verdict(correct=episode.succeeded, answer=episode.turns[-1].action.strip(), reason="checker")

    def check(self, problem: Problem, response: str, cut_off: bool = False) -> Verdict:
        """Returns the verdict on a response, from the task's checker or else from the grader for maths."""
        if self.environment:
            raise ConfigError(f"only {self.environment} can grade this task's responses, by playing them")
        if not self.checker:
            return self.judge(response, problem.gold, cut_off)
        if cut_off or self.is_still_thinking(response):
            return Verdict(correct=False, answer=None, reason="no_answer")
        return run_checker(self.checker, problem, response, self.final_answer(response, cut_off))


TaskSource = str | Path | Mapping[str, object] | Task


def load_task(name: TaskSource) -> Task:
    """Loads a task, and checks its keys.

    Args:
        name: The name of a file in `envs/`, the path of a YAML file, a Gymnasium id, a dict of keys, or a `Task`.

    >>> load_task({"prompt": "Q: {problem} A:"}).fill("What is 2 + 2?")
    'Q: What is 2 + 2? A:'
    """
    return config.load(Task, {"gym": name} if is_gym_id(name) else name, "envs")


def is_gym_id(name: object) -> bool:
    """Says whether a task's name is the id of a Gymnasium environment, as in `my_module:MyEnv-v0`."""
    return isinstance(name, str) and bool(_GYM_ID.fullmatch(name)) and not Path(name).is_file()


@cache
def _warn_of_escapes_once(prompt: str) -> None:
    cause = eaten_backslash(prompt)
    if cause:
        logger.warning("The task's prompt holds %s.", cause)
    if _BACKSLASH_N.search(prompt):
        logger.warning(
            "The task's prompt holds a backslash and an n, not a line break. In YAML, put it in double quotes."
        )
