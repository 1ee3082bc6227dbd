"""Runs beside the generation engine: samples a response as stock does, then finds out the facts about it."""

import asyncio
import os
from dataclasses import replace
from typing import Any

from openrlhf.utils.agent import SingleTurnAgentExecutor

from mshep_rl.grading import Verdict, extract_answer
from mshep_rl.grading.checker import stated_answer
from mshep_rl.models import text_tokenizer
from mshep_rl.ppo import reward_func
from mshep_rl.ppo.in_step import InStep
from mshep_rl.ppo.labels import problem_of
from mshep_rl.ppo.monte_carlo import MonteCarloScorer, Response
from mshep_rl.ppo.rollout import Assignment, Rollout, RolloutSettings
from mshep_rl.scoring import stock
from mshep_rl.scoring.batching import BatchingClient
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import RewardClient
from mshep_rl.scoring.loading import load_scorer
from mshep_rl.scoring.scorer import Item
from mshep_rl.scoring.windows import WindowScores, for_task
from mshep_rl.shaping import Facts
from mshep_rl.steps import TokenSteps, decode, locate_steps
from mshep_rl.tasks import Task, load_task

TASK_VARIABLE = "MSHEP_ENV"
"""Stands in for `--mshep.env` under stock OpenRLHF."""


class StepAgentExecutor(SingleTurnAgentExecutor):
    def __init__(self) -> None:
        super().__init__()
        self._stock_task = load_task(name) if (name := os.environ.get(TASK_VARIABLE)) else Task()
        self._clients: dict[tuple[Kind, object], BatchingClient] = {}
        self._monte_carlo, self._in_step = MonteCarloScorer(), InStep()

    async def execute(
        self,
        prompt: str,
        label: Any,
        sampling_params: Any,
        max_length: int,
        hf_tokenizer: Any,
        llm_engine: Any,
        images: Any = None,
    ) -> dict[str, Any]:
        launched = isinstance(label, Assignment)
        job = label if launched else self._from_stock(prompt, label)
        job = replace(job, settings=replace(job.settings, task=job.settings.task.for_prompt(prompt)))
        with self._in_step.member() as wait_for_the_others:
            output: dict[str, Any] = await super().execute(
                prompt, label, sampling_params, max_length, hf_tokenizer, llm_engine, images
            )
            # This is the engine's event loop, which nothing may block.
            response, verdict, other_form = await asyncio.to_thread(_examine, job, text_tokenizer(hf_tokenizer), output)
            # Evaluation and the best checkpoint read `reward`, and dynamic filtering reads `scores`.
            correct, outcome = verdict.correct, None
            output["reward"] = output["scores"] = float(correct)
            if job.settings.reward_func:
                given = await asyncio.to_thread(
                    _call_reward_func, job, hf_tokenizer, prompt, output["observation_tokens"]
                )
                correct, outcome = given.correct, given.reward
                output |= {"reward": given.reward, "scores": given.score, "extra_logs": given.extra_logs}
            if job.settings.repeatable:
                await wait_for_the_others()
        answered, timed_out = verdict.answer is not None, verdict.reason == "timeout"
        if not launched:
            logs = {"steps": len(response.steps), "no_answer": not answered, "grader_timeouts": timed_out}
            return output | {"extra_logs": {f"mshep/{name}": float(value) for name, value in logs.items()}}
        kinds, item = job.settings.kinds, (job.row.problem, response.steps)
        asked = asyncio.gather(*(self._ask(kind, job.settings, item) for kind in kinds))
        if job.settings.completions and not response.steps:
            # The outcome reaches a response only through its steps' advantages, so a blank one counts as one step.
            ((start, end),) = output["action_ranges"]
            response = TokenSteps(response.text, steps=[response.text], ends=[end - start - 1])
        scores, drawn = dict[Kind, list[float]](), _for_monte_carlo(job, hf_tokenizer, output, response.ends)
        if count := job.settings.completions:
            limit = sampling_params.max_tokens or max_length - len(drawn.prompt)
            scores["prm"] = await self._monte_carlo.score(drawn, llm_engine, sampling_params, count, limit)
        scores |= dict(zip(kinds, await asked, strict=True))
        orm_score = scores["orm"][0] if "orm" in scores else None
        facts = Facts(response.steps, correct, answered, scores.get("prm"), orm_score, outcome)
        past_context = any(isinstance(own, WindowScores) for own in scores.values())
        marks = output["truncated"], timed_out, other_form, drawn.completions, drawn.tokens, past_context
        return output | {"label": Rollout(job.row.problem, job.row.answer, facts, response.ends, *marks)}

    def _from_stock(self, prompt: str, label: Any) -> Assignment:
        stock.say_one_reward_at_the_end()
        settings = RolloutSettings(self._stock_task)
        return Assignment(problem_of(prompt, label, {}, settings), settings)

    async def _ask(self, kind: Kind, settings: RolloutSettings, item: Item) -> list[float]:
        key = kind, settings.functions.get(kind) or settings.urls[kind]
        if key not in self._clients:
            if kind in settings.functions:  # As one replica, a function is never called from two threads at once.
                replicas = [load_scorer(settings.functions[kind], kind)]
            else:
                replicas = [RewardClient(url, kind, settings.retry_s) for url in settings.urls[kind]]
            self._clients[key] = BatchingClient([for_task(replica, settings.task) for replica in replicas])
        return await self._clients[key].score(item)


def _examine(job: Assignment, tokenizer: Any, output: dict[str, Any]) -> tuple[TokenSteps, Verdict, bool]:
    """Returns the steps, the verdict, and whether the response has an answer only in another form than the task's."""
    ((start, end),), task, cut_off = output["action_ranges"], job.settings.task, output["truncated"]
    response = locate_steps(tokenizer, output["observation_tokens"][start:end], task.step_rule)
    if job.settings.reward_func:  # That function says whether it is right.
        answer = task.final_answer(response.text, cut_off)
        if task.answer_form == "any" and not cut_off:  # The task need not be maths.
            answer = stated_answer(response.text, "any")
        return response, Verdict(False, answer), False
    verdict = task.check(job.row, response.text, cut_off)
    missing = verdict.answer is None and not cut_off and not task.checker
    return response, verdict, missing and extract_answer(response.text, "marked") is not None


def _call_reward_func(job: Assignment, tokenizer: Any, prompt: str, ids: list[int]) -> reward_func.Outcome:
    query = tokenizer.decode(ids, skip_special_tokens=False)
    return reward_func.call(str(job.settings.reward_func), query, prompt, job.label)


def _for_monte_carlo(job: Assignment, tokenizer: Any, output: dict[str, Any], ends: list[int]) -> Response:
    ((start, _),), tokens = output["action_ranges"], output["observation_tokens"]

    def grade(ids: list[int], cut_off: bool) -> float:
        if job.settings.reward_func:
            return _call_reward_func(job, tokenizer, output["prompt"], tokens[:start] + ids).reward
        return float(job.settings.task.check(job.row, decode(text_tokenizer(tokenizer), ids), cut_off).correct)

    return Response(tokens[:start], tokens[start:], ends, output["reward"], grade)
