"""The environment, in which a task's problem is solved one step of text at a time."""

from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import gymnasium

from mshep_rl.data import Reading, local_file, read_problems
from mshep_rl.data.formats import to_record
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.grading import Verdict
from mshep_rl.grading.grader import has_marked_answer
from mshep_rl.gym.spaces import UnicodeText, is_text
from mshep_rl.records import Problem
from mshep_rl.steps.split import refuse_looking_ahead
from mshep_rl.tasks import Task, load_task

LONGEST_PROMPT = 16_384
"""The most characters in a prompt. It is fixed, so that environments on different problems have equal spaces."""


class MathSteps(gymnasium.Env[str, str]):
    """An observation is the task's prompt with the steps so far. The reward is 1 for a right final answer.

    The task cuts the response into steps, as in PPO: an action of two lines is two steps under the rule `line`.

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
    ) -> None:
        """Makes the environment.

        Args:
            task: A name in `envs/`, a YAML file, or the keys themselves.
            split: The task's problems to draw from: `train`, `validation` or `test`.
            problems: A source of problems in place of that split.
            max_steps: The most steps, and the most actions, in an episode.
            max_length: The most characters in a response.
            render_mode: `ansi` makes `render` return the text so far.
        """
        if split not in ("train", "validation", "test"):
            raise ConfigError(f"split is {split!r}: use train, validation or test")
        if min(max_steps, max_length) < 1:
            raise ConfigError("max_steps and max_length must be at least 1")
        if render_mode not in (None, "ansi"):
            raise ConfigError(f"render_mode is {render_mode!r}: the only one is ansi")
        self.task = load_task(task)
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
            read = _read if local_file(source) else _read_once
            self._problems = read(source, self.task)
        return self._problems

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        """Draws a problem, unless `options` holds an `index` among `problems`, or a `problem` and its `answer`."""
        super().reset(seed=seed)
        problem = self._choose(options or {})
        prompt = self.task.fill(problem.problem)
        if self.task.chat:
            prompt += "\n"  # In place of the chat template's own break.
        if len(prompt) > LONGEST_PROMPT:
            raise DataError(f"the prompt of problem {problem.id} is past the limit of {LONGEST_PROMPT} characters")
        self.problem = problem
        self._prompt = prompt
        self._response = ""
        self._actions = 0
        self._over = False
        return prompt, self._info()

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise gymnasium.error.ResetNeeded("the episode is over, or has not begun: call reset")
        if not is_text(action):
            raise DataError(f"an action must be Unicode text, not {action!a:.60}")
        self._actions += 1
        written = self._response + action
        kept = written[: self._max_length]
        steps = self.task.split(kept)
        self._response = kept if len(steps) <= self._max_steps else "".join(steps[: self._max_steps])
        # As in PPO, a response that lost text to a limit has no answer.
        verdict = self._verdict(cut_off=self._response != written)
        terminated = verdict.answer is not None
        if not terminated:
            self._response = self.task.end_step(self._response)[: self._max_length]
        full = max(self._actions, len(steps)) >= self._max_steps or len(self._response) >= self._max_length
        truncated = full and not terminated
        self._over = terminated or truncated
        info = self._info()
        if self._over:
            info |= {"correct": verdict.correct, "answered": terminated, "verdict": verdict.reason}
        return self._text(), float(verdict.correct), terminated, truncated, info

    def render(self) -> Any:
        return self._text() if self.render_mode else None

    def _verdict(self, cut_off: bool) -> Verdict:
        """Grades the response so far. A verdict with no answer lets the episode go on."""
        if not self.task.checker:
            return self._marked.check(self.problem, self._response, cut_off)
        verdict = self.task.check(self.problem, self._response, cut_off)
        unfinished = not has_marked_answer(self.task.said(self._response), self.task.answer_form)
        if self.task.answer_form == "any" and verdict.correct:  # A checker's plain "no" may only mean "not yet".
            unfinished = False
        return Verdict(False, None, "no_answer") if verdict.reason == "yes_or_no" and unfinished else verdict

    def _choose(self, options: dict[str, Any]) -> Problem:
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
        return self._prompt + self._response

    def _info(self) -> dict[str, Any]:
        return {"id": self.problem.id, "problem": self.problem.problem, "steps": self.task.split(self._response)}


def _read(source: str, task: Task) -> list[Problem]:
    """Returns the problems that have a gold answer. The reader reports the others, of which MATH has two."""
    problems = [row for row in read_problems(source, reading=Reading().for_task(task)) if task.can_check(row)]
    if not problems:
        raise DataError(f"no row of {source} has a gold answer")
    return problems


_read_once = cache(_read)  # The lab and the hub do not change, and a vector asks for them many times.
