"""The agent, which runs beside a generation engine. It samples a response, finds its steps, grades and scores it.

If the task has an environment, `turns.py` plays the episode, and it is only scored here.
It runs on the engine's event loop, which nothing may block, so all slow work goes to a thread.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from openrlhf.utils.agent import SingleTurnAgentExecutor

from mshep_rl.grading import extract_answer
from mshep_rl.grading.grader import stated_answer
from mshep_rl.models import Tokenizer, text_tokenizer
from mshep_rl.ppo import monte_carlo, reward_func, turns
from mshep_rl.ppo.monte_carlo import Engine, SamplingParams
from mshep_rl.ppo.rollout import Assignment, Rollout, RolloutSettings, problem_record
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import BatchingClient, RewardClient
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.scorer import Item, WindowScores, for_task
from mshep_rl.scoring.stock import named_task, say_one_reward_at_the_end
from mshep_rl.shaping import Facts
from mshep_rl.steps import decode, locate_steps
from mshep_rl.tasks import Task


@dataclass(frozen=True)
class _Sample:
    """A response as the engine wrote it."""

    prompt: str
    prompt_ids: list[int]
    ids: list[int]
    cut_off: bool
    tokenizer: Tokenizer

    def text(self, task: Task) -> str:
        tokenizer = text_tokenizer(self.tokenizer)
        return decode(tokenizer, self.ids, task.hidden_tokens(tokenizer))


class StepAgentExecutor(SingleTurnAgentExecutor):
    """OpenRLHF's single-turn agent, which also returns the facts that step rewards are made from."""

    def __init__(self) -> None:
        super().__init__()
        self._task_without_launcher = named_task()
        self._clients: dict[tuple[Kind, object], BatchingClient] = {}
        self._monte_carlo = monte_carlo.MonteCarloScorer()
        self._barrier = RolloutBarrier()

    async def execute(
        self,
        prompt: str,
        label: object,
        sampling_params: SamplingParams,
        max_length: int,
        hf_tokenizer: Tokenizer,
        llm_engine: Engine,
        images: object = None,
    ) -> dict[str, Any]:
        """Samples one response. If the label is an `Assignment`, the output's label is the response's `Rollout`."""
        assignment = self._assignment(prompt, label)
        if assignment.settings.task.environment:
            played, episode = await turns.play(
                assignment, prompt, sampling_params, max_length, hf_tokenizer, llm_engine, images
            )
            scored = await self._score(assignment.settings, episode)
            return played | {"label": scored if isinstance(label, Assignment) else label}

        with self._barrier.member() as wait_for_the_others:
            output: dict[str, Any] = await super().execute(
                prompt, label, sampling_params, max_length, hf_tokenizer, llm_engine, images
            )
            ((start, end),) = output["action_ranges"]
            ids = output["observation_tokens"]
            sample = _Sample(prompt, ids[:start], ids[start:end], output["truncated"], hf_tokenizer)
            rollout, outcome = await asyncio.to_thread(_grade, assignment, sample)
            if assignment.settings.repeatable:
                await wait_for_the_others(sample.prompt_ids + sample.ids)

        # Evaluation and the best checkpoint read `reward`, and dynamic filtering reads `scores`. So neither is shaped.
        if outcome:
            output |= {"reward": outcome.reward, "scores": outcome.score, "extra_logs": outcome.extra_logs}
        else:
            output["reward"] = output["scores"] = float(rollout.facts.correct)

        if isinstance(label, Assignment):
            if assignment.settings.completions:
                rollout = await self._with_values(assignment, sample, rollout, llm_engine, sampling_params, max_length)
            output["label"] = await self._score(assignment.settings, rollout)
        else:
            output["extra_logs"] = {
                "mshep/steps": float(len(rollout.facts.steps)),
                "mshep/no_answer": float(not rollout.facts.answered),
                "mshep/grader_timeouts": float(rollout.grader_timeout),
            }
        return output

    def _assignment(self, prompt: str, label: object) -> Assignment:
        """Returns the assignment with its task fitted to the prompt. Without our launcher, a label is a gold answer."""
        if isinstance(label, Assignment):
            assignment = label
        else:
            say_one_reward_at_the_end()
            settings = RolloutSettings(self._task_without_launcher)
            assignment = Assignment(problem_record(prompt, label, {}, settings), settings)
        task = assignment.settings.task.for_prompt(prompt)
        return replace(assignment, settings=replace(assignment.settings, task=task))

    async def _score(self, settings: RolloutSettings, rollout: Rollout) -> Rollout:
        """Asks each scorer about a graded rollout, and returns it with their scores."""
        replies = await asyncio.gather(
            *(self._ask_scorer(kind, settings, rollout.for_scorer()) for kind in settings.kinds)
        )
        scores = dict(zip(settings.kinds, replies, strict=True))
        facts = rollout.facts
        if "prm" in scores:
            facts = replace(facts, step_scores=scores["prm"])
        if "orm" in scores:
            facts = replace(facts, orm_score=scores["orm"][0])
        return replace(rollout, facts=facts, past_context=any(isinstance(reply, WindowScores) for reply in replies))

    async def _with_values(
        self,
        assignment: Assignment,
        sample: _Sample,
        rollout: Rollout,
        engine: Engine,
        sampling: SamplingParams,
        max_length: int,
    ) -> Rollout:
        """Returns a graded rollout with its steps scored by Monte-Carlo values."""
        settings, facts = assignment.settings, rollout.facts
        if not facts.steps:
            # The outcome reaches a response only through its steps' advantages, so a blank one counts as one step.
            facts = replace(facts, steps=[sample.text(settings.task)], step_ends=[len(sample.ids) - 1])
            rollout = replace(rollout, facts=facts)
        response = monte_carlo.Response(
            prompt=sample.prompt_ids,
            ids=sample.ids,
            step_ends=rollout.step_ends,
            outcome=float(facts.correct) if facts.outcome is None else facts.outcome,
            grade=lambda ids, cut_off: _outcome(assignment, replace(sample, ids=ids, cut_off=cut_off)),
        )
        limit = sampling.max_tokens or max_length - len(sample.prompt_ids)
        scores = await self._monte_carlo.score(response, engine, sampling, settings.completions, limit)
        facts = replace(facts, step_scores=scores)
        return replace(rollout, facts=facts, value_completions=response.completions, value_tokens=response.tokens)

    async def _ask_scorer(self, kind: Kind, settings: RolloutSettings, item: Item) -> list[float]:
        """Returns one scorer's scores of a solution. Its client gathers concurrent calls into batches."""
        key = (kind, settings.functions.get(kind) or settings.urls[kind])
        if key not in self._clients:
            if kind in settings.functions:  # As one replica, a function is never called from two threads at once.
                replicas = [load_scorer(settings.functions[kind], kind)]
            else:
                replicas = [RewardClient(url, kind, settings.retry_s) for url in settings.urls[kind]]
            self._clients[key] = BatchingClient([for_task(replica, settings.task) for replica in replicas])
        return await self._clients[key].score(item)


def _grade(assignment: Assignment, sample: _Sample) -> tuple[Rollout, reward_func.Outcome | None]:
    """Finds the steps among the sampled ids, and has the task or the user's `reward_func` grade the response.

    Returns a rollout with no scores yet, and what the `reward_func` gave it if there is one.
    """
    task, row = assignment.settings.task, assignment.row
    response = locate_steps(
        text_tokenizer(sample.tokenizer), sample.ids, task.step_rule, task.think_tags, task.step_version
    )
    outcome = None
    timed_out = other_form = False
    if assignment.settings.reward_func:
        answer = task.final_answer(response.text, sample.cut_off)
        if task.answer_form == "any" and not sample.cut_off:  # The task need not be maths.
            answer = stated_answer(task.said(response.text), "any")
        outcome = _call_reward_func(assignment, sample)
        correct = outcome.correct
    else:
        verdict = task.check(row, response.text, sample.cut_off)
        answer, correct = verdict.answer, verdict.correct
        timed_out = verdict.reason == "timeout"
        if answer is None and not sample.cut_off and not task.checker:
            other_form = extract_answer(task.said(response.text), "marked") is not None
    facts = Facts(
        steps=response.steps,
        step_ends=response.ends,
        correct=correct,
        answered=answer is not None,
        outcome=outcome.reward if outcome else None,
    )
    rollout = Rollout(
        row.problem, row.answer, facts, cut_off=sample.cut_off, grader_timeout=timed_out, other_form=other_form
    )
    return rollout, outcome


def _outcome(assignment: Assignment, sample: _Sample) -> float:
    """Returns the outcome of a Monte-Carlo completion, whose steps do not matter."""
    if assignment.settings.reward_func:
        return _call_reward_func(assignment, sample).reward
    task = assignment.settings.task
    return float(task.check(assignment.row, sample.text(task), sample.cut_off).correct)


def _call_reward_func(assignment: Assignment, sample: _Sample) -> reward_func.Outcome:
    query = sample.tokenizer.decode(sample.prompt_ids + sample.ids, skip_special_tokens=False)
    return reward_func.call(str(assignment.settings.reward_func), query, sample.prompt, assignment.label)


class RolloutBarrier:
    """Holds an engine's rollouts together, so that they are scored in the same batches in every run.

    Otherwise they would go on in the order in which Ray happens to deliver them and threads to grade them. A score's
    rounding depends on its place in a batch.
    """

    def __init__(self) -> None:
        self._numbers = count()
        self._members: set[int] = set()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._tokens: dict[int, list[int]] = {}

    @contextmanager
    def member(self) -> Iterator[Callable[[list[int]], Awaitable[None]]]:
        """Yields a function that waits until every member has called it or has left. They go on sorted by tokens."""
        number = next(self._numbers)
        self._members.add(number)

        def wait(tokens: list[int]) -> Awaitable[None]:
            self._tokens[number] = tokens
            loop = asyncio.get_running_loop()
            self._waiting[number] = loop.create_future()
            loop.call_soon(self._release_if_all_wait)
            return self._waiting[number]

        try:
            yield wait
        finally:
            self._members.discard(number)
            self._waiting.pop(number, None)
            self._tokens.pop(number, None)
            self._release_if_all_wait()

    def _release_if_all_wait(self) -> None:
        if not self._members <= self._waiting.keys():
            return
        for number in sorted(self._waiting, key=self._tokens.__getitem__):
            turn = self._waiting.pop(number)
            if not turn.done():
                turn.set_result(None)
