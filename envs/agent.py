"""The agent file that OpenRLHF loads by path. `python -m mshep_rl.train_ppo_ray` passes it for you."""

from mshep_rl.ppo.agent import StepAgentExecutor as AgentExecutor

__all__ = ["AgentExecutor"]
