"""Runs beside the generation engine: samples a response as stock does, then finds out the facts about it."""

import asyncio
from typing import Any

from openrlhf.utils.agent import SingleTurnAgentExecutor

from mshep_rl.ppo.rollout import Facts, Label, RolloutSettings
from mshep_rl.scoring.client import RewardClient
from mshep_rl.steps import locate_steps


class StepAgentExecutor(SingleTurnAgentExecutor):
    def __init__(self) -> None:
        super().__init__()
        settings = RolloutSettings.from_environment()
        self._task = settings.task
        self._prm = RewardClient(settings.prm) if settings.prm else None
        self._orm = RewardClient(settings.orm) if settings.orm else None

    async def execute(
        self,
        prompt: str,
        label: str,
        sampling_params: Any,
        max_length: int,
        hf_tokenizer: Any,
        llm_engine: Any,
        images: Any = None,
    ) -> dict[str, Any]:
        rollout: dict[str, Any] = await super().execute(
            prompt, label, sampling_params, max_length, hf_tokenizer, llm_engine, images
        )
        gold = Label.model_validate_json(label)
        ((start, end),) = rollout["action_ranges"]
        # This is the engine's event loop, which nothing may block.
        ids = rollout["observation_tokens"][start:end]
        response = await asyncio.to_thread(locate_steps, hf_tokenizer, ids, self._task.step_rule)
        verdict = await asyncio.to_thread(self._task.judge, response.text, gold.answer, rollout["truncated"])
        facts = Facts(
            step_ends=response.ends,
            step_scores=await self._prm.step_scores(gold.problem, response.steps) if self._prm else [],
            orm_scores=[await self._orm.outcome_score(gold.problem, response.steps)] if self._orm else [],
            correct=verdict.correct,
            answered=verdict.answer is not None,
            grader_timeout=verdict.reason == "timeout",
        )
        # Evaluation and the best checkpoint read `reward`, and dynamic filtering reads `scores`: both stay correctness.
        correct = float(verdict.correct)
        return rollout | {"reward": correct, "scores": correct, "extra_logs": facts.to_extra_logs()}
