"""An agent file as a user writes one. Its label says what each turn pays, and which fault to show."""

import asyncio
import time
from pathlib import Path

import torch
from openrlhf.utils.agent import AgentInstanceBase, MultiTurnAgentExecutor


class AgentInstance(AgentInstanceBase):
    def __init__(self):
        self.turn = 0

    async def step(self, states):
        label = states["label"]
        reward = torch.tensor(float(label["rewards"][self.turn]))
        self.turn += 1
        fault = label.get("fault") if self.turn == 2 else None
        if fault == "raises" or (fault and Path(fault).exists()):
            raise KeyError("no such tool")
        if fault == "waits":
            await asyncio.sleep(3)
        if fault == "blocks":
            time.sleep(3)
        if fault == "cools":
            states["sampling_params"].temperature = 0.1
        feedback = label.get("feedback") or f"= {self.turn} ?\n"
        return {"rewards": reward, "environment_feedback": feedback, "done": self.turn == len(label["rewards"])}


class AgentExecutor(MultiTurnAgentExecutor):
    def __init__(self):
        super().__init__(AgentInstance)
