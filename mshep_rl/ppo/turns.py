"""Plays one episode in PPO with OpenRLHF's own multi-turn loop, and keeps each turn's reward, which that loop sums."""

import asyncio
import copy
import math
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import Any

from openrlhf.utils.agent import AgentInstanceBase, MultiTurnAgentExecutor

from mshep_rl.agents.episode import Recorder
from mshep_rl.agents.gym_agent import GymAgent
from mshep_rl.agents.loading import executor_in
from mshep_rl.agents.loop import agent_loop
from mshep_rl.agents.relay import run_on
from mshep_rl.errors import DataError, RewardError
from mshep_rl.models import Tokenizer, prompt_ids, text_tokenizer
from mshep_rl.ppo.monte_carlo import Engine, SamplingParams
from mshep_rl.ppo.rollout import Assignment, Rollout
from mshep_rl.shaping import Facts
from mshep_rl.tasks import Task

Output = dict[str, Any]
"""What an executor returns to OpenRLHF."""


async def play(
    assignment: Assignment,
    prompt: str,
    sampling: SamplingParams,
    max_length: int,
    tokenizer: Tokenizer,
    engine: Engine,
    images: object,
) -> tuple[Output, Rollout]:
    """Returns the executor's output, and the episode as a rollout with no scores yet."""
    task, row = assignment.settings.task, assignment.row
    recorder = Recorder(str(task.environment), row)
    turn_engine = _TurnEngine(engine, task, sampling.max_tokens)

    async def execute() -> Output:
        if task.gym:
            executor = MultiTurnAgentExecutor(AgentInstanceBase)
            executor.agent_instance_cls = partial(recorder.start, GymAgent, task, row, tokenizer)
        else:
            executor = copy.copy(executor_in(str(task.agent)))
            executor.agent_instance_cls = partial(recorder.start, executor.agent_instance_cls)
        with closing(recorder):
            output: Output = await executor.execute(
                prompt=prompt,
                label=copy.deepcopy(row.label),  # The group shares these two, and an episode may change them.
                sampling_params=copy.deepcopy(sampling),
                max_length=max_length,
                hf_tokenizer=tokenizer,
                llm_engine=turn_engine,
                images=images,
            )
        return output

    output = await agent_loop().run_async(execute())
    _check_turns(output, recorder)
    room = max_length - (sampling.max_tokens or 1)
    if output["action_ranges"][0][0] == room and len(prompt_ids(text_tokenizer(tokenizer), recorder.opening)) > room:
        raise DataError(  # OpenRLHF has cut off its start.
            f"the first observation of {recorder.name} for {row.problem[:60]!r} passes the {room} tokens "
            "that --data.max_len minus --rollout.max_new_tokens leaves"
        )

    episode = recorder.episode(last_turn_cut_off=output["truncated"])
    output["truncated"] = episode.cut_off  # OpenRLHF misses an episode whose feedback has filled the context.
    facts = Facts(
        steps=[turn.action for turn in episode.turns],
        step_ends=[count - 1 for count in accumulate(end - start for start, end in output["action_ranges"])],
        correct=episode.succeeded,
        answered=not episode.cut_off,
        turn_rewards=[turn.reward for turn in episode.turns],
    )
    return output, Rollout(row.problem, row.answer, facts, episode.cut_off, episode=episode, start=row.start_fields)


def _check_turns(output: Output, recorder: Recorder) -> None:
    """Refuses an executor whose own `execute` has made other turns or rewards than its agent did."""
    spans, turns = output["action_ranges"], recorder.turns
    if not turns or len(spans) != len(turns):
        raise RewardError(f"{recorder.name} returned {len(spans)} actions, but its agent took {len(turns)} turns")
    for number, (start, end) in enumerate(spans, 1):
        if start >= end:
            raise RewardError(f"turn {number} of {recorder.name} has no token to put its reward on")
    paid = sum(turn.reward for turn in turns)
    if not math.isclose(float(output["reward"]), paid, rel_tol=1e-5, abs_tol=1e-6):
        raise RewardError(
            f"{recorder.name} returned the reward {output['reward']}, but its turns were paid {paid:g}, and the "
            "difference would be lost: pay it in the agent's `step`"
        )


class _TurnEngine:
    """The engine as an executor sees it from the agents' loop. It holds each turn to the limit and the stop texts."""

    def __init__(self, engine: Engine, task: Task, max_new_tokens: int | None) -> None:
        self._engine = engine
        self._engines_loop = asyncio.get_running_loop()
        self._stop = task.turn_stop
        self._max_new_tokens = max_new_tokens

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    async def generate(self, ids: list[int], sampling: SamplingParams, **options: object) -> Any:
        sampling = copy.copy(sampling)
        if self._max_new_tokens:  # OpenRLHF gives a turn all that is left of the context.
            sampling.max_tokens = min(sampling.max_tokens or self._max_new_tokens, self._max_new_tokens)
        if self._stop:
            agents_own = [sampling.stop] if isinstance(sampling.stop, str) else sampling.stop or []
            sampling.stop = [*agents_own, *self._stop]
        reply = await run_on(self._engines_loop, self._engine.generate(ids, sampling, **options))
        # vLLM's `include_stop_str_in_output` would do this, but would also spell out an end-of-sequence token.
        turn = reply.outputs[0]
        if self._stop and turn.stop_reason in self._stop and not sampling.include_stop_str_in_output:
            turn.text += turn.stop_reason
        return reply
