"""How colocated models come onto their shared GPUs: the reward models join them, and the engines load first."""

from dataclasses import dataclass
from typing import Any

from mshep_rl.ppo.openrlhf.arguments import Arguments

SHARE = 0.2
"""What each colocated model takes of a GPU. Our agent replaces OpenRLHF's reward model, which leaves one share free."""


@dataclass(frozen=True)
class SharedGpus:
    """The actor's GPUs under `--train.colocate_all`."""

    group: Any
    """Ray's placement group, with a bundle for each GPU."""
    reward_bundles: list[int]
    """The bundles that get a replica of the reward models, which is one for each engine."""

    @classmethod
    def reserve(cls, args: Arguments) -> "SharedGpus":
        """Reserves the bundles that OpenRLHF's `train` would, and waits for them."""
        import ray

        gpus = args.actor.num_nodes * args.actor.num_gpus_per_node
        group = ray.util.placement_group([{"GPU": 1, "CPU": 1} for _ in range(gpus)], strategy="PACK")
        ray.get(group.ready())
        engines, gpus_per_engine = args.vllm.num_engines, args.vllm.tensor_parallel_size
        if gpus_per_engine == 1 or args.train.async_enable:  # Asynchronous engines have GPUs of their own.
            return cls(group, list(range(min(engines, gpus))))

        from openrlhf.trainer.ray.utils import get_bundle_indices

        return cls(group, [get_bundle_indices(group, engine, gpus_per_engine)[0] for engine in range(engines)])

    def hand_to_openrlhf(self) -> None:
        """Makes OpenRLHF's `train` take this group as the first that it makes, which is the actor's."""
        from openrlhf.cli import train_ppo_ray

        make_group = train_ppo_ray.placement_group

        def first_group(bundles: list[dict[str, int]], strategy: str) -> Any:
            assert bundles == self.group.bundle_specs
            train_ppo_ray.placement_group = make_group
            return self.group

        train_ppo_ray.placement_group = first_group


def start_engines_first() -> None:
    """Makes OpenRLHF's `train` wait for its engines before it loads the other models.

    `create_vllm_engines` waits only for engines that sleep. vLLM counts all that comes onto its GPU while it starts as
    its own, and makes its cache so much smaller.
    """
    import ray
    from openrlhf.cli import train_ppo_ray

    create = train_ppo_ray.create_vllm_engines

    def create_and_wait(*args: Any, **kwargs: Any) -> Any:
        engines = create(*args, **kwargs)
        ray.get([engine.get_num_unfinished_requests.remote() for engine in engines])
        return engines

    train_ppo_ray.create_vllm_engines = create_and_wait
