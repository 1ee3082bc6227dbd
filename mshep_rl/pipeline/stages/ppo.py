"""Serves the reward models, and runs `python -m mshep_rl.train_ppo_ray` against them."""

import logging
import re
import shlex
import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from mshep_rl import config, lab
from mshep_rl.config import user_code
from mshep_rl.data import write_jsonl
from mshep_rl.data.files import follow_jsonl, follow_lines, json_line
from mshep_rl.errors import ConfigError, DataError, Refusals, RunError, refuse
from mshep_rl.generation import seed_for
from mshep_rl.lab.sizes import WIDTHS
from mshep_rl.models import load_tokenizer, prompt_ids
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline import ppo_flags
from mshep_rl.pipeline.budget import budget, choose_prompts
from mshep_rl.pipeline.figures import PpoFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Ppo
from mshep_rl.pipeline.stage import Job, Output
from mshep_rl.pipeline.stages.generating import PROMPT_TOKENS
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.ppo import batches
from mshep_rl.ppo.checks import inputs
from mshep_rl.ppo.checks import launch as checks
from mshep_rl.ppo.checks.flags import bad_sizes, bad_values
from mshep_rl.ppo.checks.placement import gpus_needed
from mshep_rl.ppo.flags import Plan, gather_flags
from mshep_rl.ppo.footprint import estimate
from mshep_rl.ppo.journal import METRICS_FILE, VALIDATION_FILE
from mshep_rl.ppo.rollout import RECORD_COLUMN
from mshep_rl.ppo.weights import weight_change
from mshep_rl.records import Problem
from mshep_rl.runtime import credentials, cuda_tools, progress
from mshep_rl.runtime.processes import log_tail, supervised
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.loading import is_function
from mshep_rl.scoring.local_server import LOOPBACK, START_LIMIT_S, dtype_flags, serve_command, served

logger = logging.getLogger(__name__)

_LAUNCHER = ("-m", "mshep_rl.train_ppo_ray")
_CHECKPOINTS = "ckpt"
"""Where OpenRLHF keeps them by default."""
NOTICE = re.compile(rb"The reward server for [^\x1b\n]*")
"""Finds what the launcher's workers log that a user must see at once: a wait for the reward server."""


class PpoStage(ScoringStage):
    problems: Output
    validation: Output
    ppo: Ppo
    earlier_rounds: int = 0

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("validation",)

    @property
    def own_seed(self) -> int:
        return super().own_seed if self.ppo.seed is None else seed_for(super().own_seed, self.ppo.seed) % 2**31

    @property
    def functions(self) -> list[str]:
        return [*super().functions, *self.ppo.shaping.functions]

    def launcher_plan(self, gpu: bool | None = None) -> Plan:
        """Puts the recipe's flags through OpenRLHF's real parser, and through every refusal of the launcher."""
        gpu, found = cuda_tools.has_gpu() if gpu is None else gpu, Refusals()
        with found.gathering():
            budget(self.ppo)
        with found.gathering():
            ppo_flags.check_names(self.ppo, gpu)
        found.raise_all()
        with found.gathering("ppo: "):
            own = Refusals()
            plan = self._gather_flags(gpu, own)
            if not bad_sizes(plan.flags):
                checks.check_sizes(plan, gpu, own)
            own.raise_all()
        found.raise_all()
        return plan

    def _gather_flags(self, gpu: bool, found: Refusals) -> Plan:
        job = Job(Path("run"), Path("run") / self.name)
        arguments = self._arguments(job, self._scorers(job), budget(self.ppo).max_new_tokens + 1, gpu)
        return gather_flags(arguments, found, lambda _: self.task, lambda _: self.ppo.shaping)

    def flags_here(self, gpu: bool | None = None) -> dict[str, Any]:
        """Returns all of OpenRLHF's flags, as they hold on this machine or on the kind that `gpu` names."""
        gpu = cuda_tools.has_gpu() if gpu is None else gpu
        return checks.flags_here(self.launcher_plan(gpu), gpu)

    def gpus(self) -> dict[str, int]:
        if not cuda_tools.has_gpu():
            return {}
        return {"PPO": sum(gpus_needed(self.flags_here(), self.ppo.reward_gpus or 0).values())}

    def check(self, preview: Preview) -> None:
        found, gpu = preview.refusals, cuda_tools.has_gpu()
        self.check_scorers(preview)
        checks.check_machine(gpu, found)
        with found.gathering():
            flags = self.launcher_plan(gpu).flags
            if preview.name_of(self.model) not in WIDTHS:
                inputs.check_policy(preview.name_of(self.model), flags, gpu, preview.config(self.model))
            if preview.dry_run and not gpu and self.ppo.gpu_flags:
                self._check_gpu_flags()
        with found.gathering():
            preview.check_policy(self.model)
            if isinstance(self.model, str):
                inputs.check_tokenizer(self.model)
            self.task.render("", preview.tokenizer(self.model))
            preview.check_room(self.model, "ppo.flags.rollout.max_new_tokens", budget(self.ppo).max_new_tokens)
        if self.ppo.oracle and self.task.oracle:  # Another task's problems are refused now, not in mid-training.
            for row in preview.problems(self.problems):
                lab.oracle_labels(row.problem, [], self.task.oracle)

    def _check_gpu_flags(self) -> None:
        """They are not used here. But a dry run on a login node is how a user learns that they would be refused."""
        refuse([f"ppo.gpu_flags: {reason}" for reason in bad_values(self._gather_flags(True, Refusals()).flags)])
        try:
            self.launcher_plan(gpu=True)
        except ConfigError as error:
            logger.warning("On a machine with GPUs, this run would be refused: %s", error)

    def size(self, preview: Preview) -> dict[str, int]:
        allowed = budget(self.ppo)
        flags = self.flags_here()
        rollouts = allowed.prompts * allowed.samples
        updates = batches.updates_in_a_run(allowed.prompts, flags)
        return {"problems": allowed.prompts, "completions": rollouts, "updates": updates}

    def footprint(self, preview: Preview) -> Footprint:
        try:
            flags = self.flags_here(preview.gpu)
        except ConfigError:  # The check has warned of that.
            return Footprint()
        size = preview.model_size(self.model)
        flags["data.max_len"] = budget(self.ppo).max_len or PROMPT_TOKENS + budget(self.ppo).max_new_tokens
        beside_the_actor = (
            0
            if preview.gpu and self.ppo.reward_gpus
            else sum(not (is_url(s) or is_function(s)) for s in self.scorers.values())
        )
        return estimate(flags, size, preview.gpu, beside_the_actor * size.parameters)

    def commands(self, job: Job) -> list[str]:
        """Capitals stand for what is known only when the stage runs."""
        scorers, lines = self._scorers(job), []
        for kind in self._to_serve(scorers):
            serve = [*serve_command(scorers[kind], LOOPBACK, "PORT"), *dtype_flags(self.cpu_dtype)]
            lines.append(shlex.join(["python", *serve]) + " &")
            scorers[kind] = f"http://{LOOPBACK}:PORT"
        arguments = self._arguments(job, scorers, "LONGEST_PROMPT_AND_RESPONSE", cuda_tools.has_gpu())
        command = shlex.join(["python", *_LAUNCHER, *arguments])
        return [*lines, f"cd {shlex.quote(str(job.out))} && {command}"]

    def run(self, job: Job) -> PpoFigures:
        gpu = cuda_tools.has_gpu()
        for warning in self.launcher_plan(gpu).warnings:
            logger.warning("%s", warning)
        max_len = self._write_inputs(job) + budget(self.ppo).max_new_tokens
        scorers, logs = self._scorers(job), job.root / "logs"
        with ExitStack() as stack:
            progress.report("starting the reward server and OpenRLHF", 0, 1)
            for kind in self._to_serve(scorers):
                server = served(scorers[kind], logs / f"serve-{kind}.log", flags=dtype_flags(self.cpu_dtype))
                scorers[kind] = stack.enter_context(server)
            command = [*_LAUNCHER, *self._arguments(job, scorers, max_len, gpu)]
            self._train(command, job, logs / "openrlhf.log")
        rows = follow_jsonl(job.out / METRICS_FILE)()
        figures = PpoFigures(
            iterations=len(rows),
            rollouts=int(sum(row["rollout/num_samples"] for row in rows)),
            accuracies=[row["mshep/accuracy"] for row in rows],
            steps_paid=sum(row["mshep/steps_paid"] for row in rows),
            generated_tokens=round(sum(map(_generated_tokens, rows))),
            validation_curve=[(row["iteration"], row["accuracy"]) for row in follow_jsonl(job.out / VALIDATION_FILE)()],
            grader_timeouts=sum(row["mshep/grader_timeouts"] for row in rows),
            weight_change=weight_change(job.locate(self.model), job.out),
            command=shlex.join(["python", *command]),
        )
        if not ppo_flags.own_flags(self.ppo, gpu).keys() & {"ckpt.save_steps", "ckpt.save_hf"}:
            shutil.rmtree(job.out / _CHECKPOINTS, ignore_errors=True)  # They were only for resuming.
        if figures.weight_change == 0:
            logger.warning("PPO left the weights as they were. Raise ppo.iterations or ppo.flags.actor.adam.lr.")
        if self.ppo.shaping.needs_prm and not figures.steps_paid:
            logger.warning(
                "Every step reward was 0: the PRM's scores never reached the range that ppo.shaping rewards."
            )
        return figures

    def _scorers(self, job: Job) -> dict[Kind, str]:
        return {kind: job.locate(source) for kind, source in self.scorers.items()}

    def _to_serve(self, scorers: Mapping[Kind, str]) -> list[Kind]:
        """Returns the reward models that this stage serves. With GPUs of their own, the launcher does that."""
        if self.ppo.reward_gpus and cuda_tools.has_gpu():
            return []
        return [kind for kind, name in scorers.items() if not (is_url(name) or is_function(name))]

    def _arguments(self, job: Job, scorers: Mapping[Kind, str], max_len: int | str, gpu: bool) -> list[str]:
        """Returns the launcher's arguments. `max_len` holds where the recipe sets none."""
        allowed = budget(self.ppo)
        stage_flags = {
            "mshep.prm": self.ppo.stand_in,
            "mshep.completions": self.ppo.completions,
            **{f"mshep.{kind}": name for kind, name in scorers.items()},
            "mshep.reward_gpus": self.ppo.reward_gpus if gpu else None,
            "mshep.retry_seconds": START_LIMIT_S if self._to_serve(self._scorers(job)) else None,
            "mshep.cpu_dtype": None if self.cpu_dtype == "float32" else self.cpu_dtype,
            "actor.model_name_or_path": job.locate(self.model),
            "ckpt.output_dir": job.out,
            "data.max_samples": allowed.prompts,
            "data.max_len": allowed.max_len or max_len,
            "train.seed": self.own_seed,
            "vllm.num_engines": 1,
            "logger.wandb.run_name": self._run_name(job),
            **ppo_flags.validation_flags(self.ppo),
        }
        return credentials.hidden_arguments(ppo_flags.arguments(self.ppo, stage_flags, gpu))

    def _run_name(self, job: Job) -> str:
        """An ablation's runs are in the folders ARM/seed-K."""
        seed, folder = self.seed if self.ppo.seed is None else self.ppo.seed, job.root.name
        arm = job.root.parent.name if folder == f"seed-{seed}" else f"{folder}-{self.ppo.shaping.arm.replace(' ', '-')}"
        return f"{arm}-seed{seed}" + (f"-round{self.earlier_rounds + 1}" if self.earlier_rounds else "")

    def _write_inputs(self, job: Job) -> int:
        """Writes the launcher's files, and returns the length of the longest prompt."""
        tokenizer, allowed = load_tokenizer(job.locate(self.model)), budget(self.ppo)
        problems = choose_prompts(job.problems(self.problems), allowed, self.task, tokenizer, self.earlier_rounds)
        longest = self._write_prompts(problems, tokenizer, job.out / "prompts.jsonl")
        if self.ppo.validation_problems:
            held_out = job.problems(self.validation)[: self.ppo.validation_problems]
            if not (held_out := [row for row in held_out if allowed.has_room(row, self.task, tokenizer)]):
                raise DataError("no validation problem fits ppo.flags.data.max_len: set ppo.validation_problems=0")
            longest = max(longest, self._write_prompts(held_out, tokenizer, job.out / ppo_flags.VALIDATION_PROMPTS))
        config.save(self.task, job.out / "task.yaml")
        config.save(self.ppo.shaping.as_written(), job.out / "shaping.yaml")
        return longest

    def _write_prompts(self, problems: list[Problem], tokenizer: Any, path: Path) -> int:
        rows = []
        for row in problems:
            rows.append(
                {"prompt": self.task.render(row.problem, tokenizer), "problem": row.problem, "answer": row.answer}
            )
            if self.task.checker:
                rows[-1] |= {"answer": "", RECORD_COLUMN: json_line(row.row())}
        write_jsonl(path, rows)
        return max(len(prompt_ids(tokenizer, str(row["prompt"]))) for row in rows)

    def _train(self, command: list[str], job: Job, log: Path) -> None:
        """Runs the launcher to its end, and passes its progress and its warnings on."""
        if not cuda_tools.has_gpu():
            logger.info("No GPU, so the CPU adapter is on: OpenRLHF's own trainer, with transformers in place of vLLM.")
        if (job.out / _CHECKPOINTS).is_dir():
            logger.info("It resumes from its last whole checkpoint.")
        env = {"RAY_ADDRESS": "local"}  # The reward server is on loopback, so the cluster must be on this machine.
        if self.functions or self.task.functions:  # They must import from the stage's folder as they did from ours.
            env |= user_code.search_path()
        elif self.reads_only_local_files(job):
            env["HF_HUB_OFFLINE"] = "1"
        new_rows, warned_of_hacking = follow_jsonl(job.out / METRICS_FILE), False
        new_lines = follow_lines(log)
        new_lines()  # These are an earlier try's.
        with supervised(command, log, env=env, cwd=job.out) as process:
            running = True
            while running:
                time.sleep(0.2)
                running = process.poll() is None
                for notice in filter(None, map(NOTICE.search, new_lines())):
                    logger.warning("%s", notice[0].decode(errors="replace"))
                for row in new_rows():
                    if "warning" in row and not warned_of_hacking:
                        logger.warning("%s", row["warning"])
                        warned_of_hacking = row["iteration"] > 1
                    progress.report("iterations", row["iteration"], self.ppo.iterations)
        if process.returncode:
            raise RunError(f"OpenRLHF ended with status {process.returncode}:\n{log_tail(log)}")

    def reads_only_local_files(self, job: Job) -> bool:
        """Says whether the launcher can do without the hub. It may have to download a given reward model."""
        served_here = self._to_serve(scorers := self._scorers(job))
        others = [name for kind, name in scorers.items() if kind not in served_here and not is_url(name)]
        return all(Path(name).is_dir() for name in (job.locate(self.model), *others))


def _generated_tokens(row: dict[str, Any]) -> float:
    return float(row["rollout/num_samples"] * row["rollout/response_length_mean"] + row.get("mshep/value_tokens", 0))
