"""The two places where OpenRLHF names what needs a GPU: the engine's arguments, and the group that carries weights."""

from openrlhf.trainer.ray import ppo_actor, vllm_engine

from mshep_rl.ppo.openrlhf.stand_ins.cpu import CpuStrategy


class Engine(vllm_engine.RolloutRayActor.__ray_actor_class__):
    async def __init__(self, *args, **kwargs):
        on_a_cpu = {"worker_extension_cls": "tests.vllm.cpu_worker.CpuWorkerWrap", "dtype": "float32"}
        await super().__init__(*args, **kwargs | on_a_cpu)


class Strategy(CpuStrategy):
    def setup_distributed(self, *args, **kwargs):
        from tests.vllm.cpu_worker import WeightGroup

        ppo_actor.stateless_init_process_group = WeightGroup
        super().setup_distributed(*args, **kwargs)
