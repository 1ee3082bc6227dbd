"""An OpenRLHF agent file, which imports nothing of mshep-rl. The policy calls a calculator, and then answers.

Example: python -m mshep_rl.train_ppo_ray --train.agent_func_path examples/calculator_agent.py --mshep.shaping turns ...
"""

import operator
import re

import torch
from openrlhf.utils.agent import AgentInstanceBase, MultiTurnAgentExecutor

CALL = re.compile(r"#\d+ (\d{1,9}) ([-+*])(\d{1,9})")
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class AgentInstance(AgentInstanceBase):
    def __init__(self) -> None:
        pass

    async def step(self, states: dict) -> dict:
        """Answers a call with its result, charges 0.1 for one that cannot be read, and pays 1 for the right answer."""
        action = states["action_text"].strip()
        if action.startswith("The answer is:"):
            is_right = action.removeprefix("The answer is:").strip() == str(states["label"])
            return {"rewards": torch.tensor(float(is_right)), "environment_feedback": "", "done": True}
        call = CALL.fullmatch(action)
        if not call:
            return {"rewards": torch.tensor(-0.1), "environment_feedback": "?\n", "done": False}
        result = OPERATORS[call[2]](int(call[1]), int(call[3])) % 100
        return {"rewards": torch.tensor(0.0), "environment_feedback": f"= {result}\n", "done": False}


class AgentExecutor(MultiTurnAgentExecutor):
    def __init__(self) -> None:
        super().__init__(AgentInstance)
