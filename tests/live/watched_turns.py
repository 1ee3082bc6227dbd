"""The launcher, with a trainer that notes who is on which GPU, and who sleeps when."""

import json
import sys
from pathlib import Path

from mshep_rl.cli.console import reported
from mshep_rl.ppo.launcher import launch


def gpu_of_server(url):
    """Returns the GPUs that the process which listens at the URL can see."""
    import httpx
    import psutil

    port = httpx.URL(url).port
    (pid,) = {one.pid for one in psutil.net_connections() if one.status == "LISTEN" and one.laddr.port == port}
    return psutil.Process(pid).environ()["CUDA_VISIBLE_DEVICES"]


def note(phase, args, engines):
    import ray

    from mshep_rl.scoring.client import health

    def look(engine):
        return ",".join(map(str, ray.get_gpu_ids())), engine.llm._asleep

    urls = args.mshep.rollout.urls
    row = {
        "phase": phase,
        "gpus": ray.cluster_resources()["GPU"],
        "engines": ray.get([engine.__ray_call__.remote(look) for engine in engines]),
        **{kind: [(gpu_of_server(url), health(url)["asleep"]) for url in urls[kind]] for kind in urls},
    }
    with Path(args.ckpt.output_dir, "turns.jsonl").open("a") as file:
        print(json.dumps(row), file=file)


def install():
    from mshep_rl.ppo.openrlhf import trainer
    from tests.live.audit import AuditedTrainer

    class Generator(trainer.StepSamplesGenerator):
        def _dispatch_prompts_to_vllm(self, *args, **options):
            note("rollouts", self.args, self.vllm_engines)
            return super()._dispatch_prompts_to_vllm(*args, **options)

    class Trainer(AuditedTrainer):
        generator_class = Generator

        def fit(self):
            note("start", self.args, self.vllm_engines)
            super().fit()

        def train_step(self, *args):
            note("training", self.args, self.vllm_engines)
            return super().train_step(*args)

    class Sampler(trainer.StepSampler):
        generator_class = Generator

    class TrainerAsync(trainer.StepTrainerAsync):
        sampler_class = Sampler

    trainer.install(Trainer, TrainerAsync)


if __name__ == "__main__":
    with reported():
        launch(sys.argv[1:], before_training=install)
