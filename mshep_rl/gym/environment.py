"""The environment, in which a task's problem is solved one step of text at a time."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import gymnasium

from mshep_rl import config
from mshep_rl.config import user_code
from mshep_rl.data import Reading, local_file, read_problems
from mshep_rl.data.formats import to_record
from mshep_rl.data.sources import files_under
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.grading import Verdict
from mshep_rl.grading.grader import has_marked_answer
from mshep_rl.gym.spaces import UnicodeText, is_text
from mshep_rl.records import Problem
from mshep_rl.runtime import time_limit
from mshep_rl.steps.split import refuse_looking_ahead
from mshep_rl.tasks import Task, load_task

LONGEST_PROMPT = 16_384
"""The most characters in a prompt. It is fixed, so that environments on different problems have equal spaces."""


class MathSteps(gymnasium.Env[str, str]):
    """An observation is the task's prompt with the steps so far. The reward is 1 for a right final answer.

    The task cuts the response into steps, as in PPO: an action of two lines is two steps under the rule `line`.
    The empty action ends the response, which is then graded as it stands.

    >>> env = gymnasium.make("mshep_rl:MathSteps-v0", task="lab")
    >>> env.reset(options={"problem": "Start 1 #1 wins 2 ?", "answer": 3})[0]
    'Start 1 #1 wins 2 ?\\n'
    >>> env.step("#1 1 +2 = 3")[:3]
    ('Start 1 #1 wins 2 ?\\n#1 1 +2 = 3\\n', 0.0, False)
    >>> env.step("The answer is: 3")[1:3]
    (1.0, True)
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 1}  # type: ignore[misc]

    def __init__(
        self,
        task: str | Path | dict[str, Any] | Task = "lab",
        split: str = "train",
        problems: str | Path | None = None,
        max_steps: int = 64,
        max_length: int = 8192,
        render_mode: str | None = None,
        tool: str | Callable[[str], str | None] | None = None,
    ) -> None:
        """Makes the environment.

        Args:
            task: A name in `envs/`, a YAML file, or the keys themselves.
            split: The task's problems to draw from: `train`, `validation` or `test`.
            problems: A source of problems in place of that split.
            max_steps: The most steps, and the most actions, in an episode.
            max_length: The most characters in a response, with the tool's outputs.
            render_mode: `ansi` makes `render` return the text so far.
            tool: A function `tool(action)`, or its `module:name`, that returns what the action calls for, or None.
                Its output joins the observation, but is no step and is never graded.
        """
        if split not in ("train", "validation", "test"):
            raise ConfigError(f"split is {split!r}: use train, validation or test")
        if min(max_steps, max_length) < 1:
            raise ConfigError("max_steps and max_length must be at least 1")
        if render_mode not in (None, "ansi"):
            raise ConfigError(f"render_mode is {render_mode!r}: the only one is ansi")
        self._tool_name = tool if isinstance(tool, str) else "the tool"
        self._tool = user_code.find(tool) if isinstance(tool, str) else tool
        if self._tool is not None:
            user_code.check_call(self._tool_name, "action", function=self._tool)
        if isinstance(task, str | Path):
            task = _load_task_once(str(task), _version(config.find(str(task), "envs")))
        self.task = load_task(task)
        if self.task.environment:
            raise ConfigError(f"this task has an environment of its own, {self.task.environment}: use that one")
        self.own_problem: dict[str, Any] | None = None
        """The options of each `reset` that is given none. A vector's `set_attr` gives each environment its own."""
        refuse_looking_ahead(self.task.step_rule, "the environment")
        # Any step could pass for a closing sentence, so only a marked answer ends an episode.
        self._marked = self.task.model_copy(update={"answer_form": "marked"} if self.task.answer_form == "any" else {})
        self.render_mode = render_mode
        self._max_steps = max_steps
        self._max_length = max_length
        self._split = split
        self._source = problems or getattr(self.task, split)
        self._problems: list[Problem] = []
        self._over = True
        self.observation_space = UnicodeText(LONGEST_PROMPT + max_length)
        self.action_space = UnicodeText(max_length)

    @property
    def problems(self) -> list[Problem]:
        """The problems to draw from. They are read on first use, so `reset` with a given problem needs no source."""
        if not self._source:
            raise ConfigError(f"the task has no {self._split} split: pass problems=FILE")
        source = str(self._source)
        if not self._problems:
            path = local_file(source)
            versions = tuple(map(_version, files_under(path))) if path else ()
            self._problems = list(_read_once(source, versions, self.task))
        return self._problems

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        """Draws a problem, unless `options` holds an `index` among `problems`, or a `problem` and its `answer`."""
        super().reset(seed=seed)
        problem = self._choose(options or self.own_problem or {})
        prompt = self.task.fill(problem.problem)
        if self.task.chat:
            prompt += "\n"  # In place of the chat template's own break.
        if len(prompt) > LONGEST_PROMPT:
            raise DataError(f"the prompt of problem {problem.id} is past the limit of {LONGEST_PROMPT} characters")
        self.problem = problem
        self._prompt = prompt
        self._earlier_steps: list[str] = []
        """The steps before the tool's last output. They are never cut again, so an output always follows a step."""
        self._outputs: list[str] = []
        """What the tool answered to each of those steps, which is empty for most."""
        self._latest = ""
        """What the policy has written since."""
        self._actions = 0
        self._over = False
        return prompt, self._info()

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise gymnasium.error.ResetNeeded("the episode is over, or has not begun: call reset")
        if not is_text(action):
            raise DataError(f"an action must be Unicode text, not {action!a:.60}")
        self._actions += 1
        cut_off = self._write(action)
        response = "".join(self._earlier_steps) + self._latest
        # As in PPO, a response that lost text to a limit has no answer.
        verdict = self._verdict_so_far(response, cut_off) if action else self.task.check(self.problem, response)
        answered = verdict.answer is not None
        terminated = answered or not action
        if not terminated:
            self._latest = self.task.end_step(self._latest)[: self._room()]
            if action.strip() and not self._is_full():
                self._ask_tool(action)
        truncated = not terminated and self._is_full()
        self._over = terminated or truncated
        info = self._info()
        if self._over:
            info |= {"correct": verdict.correct, "is_success": verdict.correct}
            info |= {"answered": answered, "verdict": verdict.reason}
        return self._text(), float(verdict.correct), terminated, truncated, info

    def render(self) -> Any:
        return self._text() if self.render_mode else None

    def _write(self, action: str) -> bool:
        """Adds as much of the action as the limits allow, and says whether any of it was lost."""
        written = self._latest + action
        kept = written[: self._room()]
        steps = self.task.split(kept)
        allowed = self._max_steps - len(self._earlier_steps)
        self._latest = kept if len(steps) <= allowed else "".join(steps[:allowed])
        self._step_count = len(self._earlier_steps) + len(steps)
        return self._latest != written

    def _ask_tool(self, action: str) -> None:
        """Puts the tool's output, if it has one, after the last step."""
        if self._tool is None:
            return
        with user_code.blame(self._tool_name, f"the action {action[:60]!r}"):
            output = time_limit.call(self._tool_name, self._tool, action)
            if output is not None and not is_text(output):
                raise ValueError(f"it must return text or None, not {output!a:.60}")
        if not output:
            return
        steps = self.task.split(self._latest)
        kept = self.task.end_step(output)[: self._room() - len(self._latest)]
        self._earlier_steps += steps
        self._outputs += [""] * (len(steps) - 1) + [kept]
        self._latest = ""

    def _room(self) -> int:
        """Returns the most characters that may follow the tool's last output."""
        return self._max_length - sum(map(len, self._earlier_steps + self._outputs))

    def _is_full(self) -> bool:
        return max(self._actions, self._step_count) >= self._max_steps or len(self._latest) >= self._room()

    def _verdict_so_far(self, response: str, cut_off: bool) -> Verdict:
        """Grades the response so far. A verdict with no answer lets the episode go on."""
        if not self.task.checker:
            return self._marked.check(self.problem, response, cut_off)
        verdict = self.task.check(self.problem, response, cut_off)
        unfinished = not has_marked_answer(self.task.said(response), self.task.answer_form)
        if self.task.answer_form == "any" and verdict.correct:  # A checker's plain "no" may only mean "not yet".
            unfinished = False
        return Verdict(False, None, "no_answer") if verdict.reason == "yes_or_no" and unfinished else verdict

    def _choose(self, options: dict[str, Any]) -> Problem:
        if isinstance(options, list | tuple):
            raise DataError("options are those of one problem: for a vector, call set_attr('own_problem', options)")
        if options.keys() - {"index"}:
            try:
                problem = Problem.model_validate(to_record(options, Reading().for_task(self.task)))
            except ValueError as error:
                raise DataError(f"options must hold an `index`, or a `problem` and its `answer`: {error}") from None
            return problem if self.task.checker else problem.model_copy(update={"answer": problem.gold})
        index = options["index"] if options else self.np_random.integers(len(self.problems))
        if index not in range(len(self.problems)):
            raise DataError(f"there is no problem with the index {index!r}: there are {len(self.problems)}")
        return self.problems[int(index)]

    def _text(self) -> str:
        earlier = (step + output for step, output in zip(self._earlier_steps, self._outputs, strict=True))
        return "".join([self._prompt, *earlier, self._latest])

    def _info(self) -> dict[str, Any]:
        latest_steps = self.task.split(self._latest)
        return {
            "id": self.problem.id,
            "problem": self.problem.problem,
            "actions": self._actions,
            "steps": self._earlier_steps + latest_steps,
            "observations": self._outputs + [""] * len(latest_steps),
        }


# A trainer may make an environment for each episode, so a file is read again only once it has changed.


def _version(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache
def _load_task_once(name: str, version: object) -> Task:
    return load_task(name)


@lru_cache(maxsize=16)
def _read_once(source: str, versions: object, task: Task) -> list[Problem]:
    """Returns the problems that have a gold answer. The reader reports the others, of which MATH has two."""
    problems = [row for row in read_problems(source, reading=Reading().for_task(task)) if task.can_check(row)]
    if not problems:
        raise DataError(f"no row of {source} has a gold answer")
    return problems
