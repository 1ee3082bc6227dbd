"""Runs beside the generation engine: samples a response as stock does, then finds out the facts about it."""

import asyncio
import os
from typing import Any

from openrlhf.utils.agent import SingleTurnAgentExecutor

from mshep_rl import lab
from mshep_rl.grading import Verdict, extract_answer
from mshep_rl.models import text_tokenizer
from mshep_rl.ppo.rollout import Assignment, Rollout, RolloutSettings
from mshep_rl.scoring import stock
from mshep_rl.scoring.batching import BatchingClient
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import Item, RewardClient
from mshep_rl.shaping import Facts
from mshep_rl.steps import TokenSteps, locate_steps
from mshep_rl.tasks import Task, load_task

TASK_VARIABLE = "MSHEP_ENV"
"""Stands in for `--mshep.env` under stock OpenRLHF."""


class StepAgentExecutor(SingleTurnAgentExecutor):
    def __init__(self) -> None:
        super().__init__()
        self._stock_task = load_task(name) if (name := os.environ.get(TASK_VARIABLE)) else Task()
        self._clients: dict[tuple[str, ...], BatchingClient] = {}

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
        output: dict[str, Any] = await super().execute(
            prompt, label, sampling_params, max_length, hf_tokenizer, llm_engine, images
        )
        # This is the engine's event loop, which nothing may block.
        response, verdict, other_form = await asyncio.to_thread(_examine, job, text_tokenizer(hf_tokenizer), output)
        # Evaluation and the best checkpoint read `reward`, and dynamic filtering reads `scores`: both stay correctness.
        output["reward"] = output["scores"] = float(verdict.correct)
        answered, timed_out = verdict.answer is not None, verdict.reason == "timeout"
        if not launched:
            logs = {"steps": len(response.steps), "no_answer": not answered, "grader_timeouts": timed_out}
            return output | {"extra_logs": {f"mshep/{name}": float(value) for name, value in logs.items()}}
        kinds, item = job.settings.urls, (job.problem, response.steps)
        scores = dict(zip(kinds, await asyncio.gather(*(self._ask(k, job.settings, item) for k in kinds)), strict=True))
        if job.settings.oracle and (oracle := job.settings.task.oracle):
            scores["prm"] = list(map(float, lab.oracle_verdicts(*item, oracle)))
        facts = Facts(response.steps, verdict.correct, answered, scores.get("prm"), *scores.get("orm", ()))
        return output | {
            "label": Rollout(job.problem, job.answer, facts, response.ends, output["truncated"], timed_out, other_form)
        }

    def _from_stock(self, prompt: str, label: Any) -> Assignment:
        stock.say_one_reward_at_the_end()
        return Assignment(prompt, stock.gold_in(label), RolloutSettings(self._stock_task))

    async def _ask(self, kind: Kind, settings: RolloutSettings, item: Item) -> list[float]:
        if (urls := settings.urls[kind]) not in self._clients:
            self._clients[urls] = BatchingClient([RewardClient(url, kind, settings.retry_s) for url in urls])
        return await self._clients[urls].score(item)


def _examine(job: Assignment, tokenizer: Any, output: dict[str, Any]) -> tuple[TokenSteps, Verdict, bool]:
    """The steps, the verdict, and whether the response has an answer only in another form than the task's."""
    ((start, end),), task = output["action_ranges"], job.settings.task
    response = locate_steps(tokenizer, output["observation_tokens"][start:end], task.step_rule)
    verdict = task.judge(response.text, job.answer, output["truncated"])
    missing = verdict.answer is None and not output["truncated"]
    return response, verdict, missing and extract_answer(response.text, "marked") is not None
