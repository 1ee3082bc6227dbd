"""The PPO stage, which serves the reward models and runs `python -m mshep_rl.train_ppo_ray` against them."""

import logging
import math
import re
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from mshep_rl import config, lab
from mshep_rl.config import user_code
from mshep_rl.data import write_jsonl
from mshep_rl.data.files import follow_jsonl, follow_lines, json_line
from mshep_rl.errors import ConfigError, DataError, Refusals, RunError, refuse
from mshep_rl.generation import seed_for
from mshep_rl.lab.model import WIDTHS
from mshep_rl.models import Tokenizer, load_config, load_tokenizer, prompt_ids
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.budget import BUDGET_FLAGS, Budget, budget, choose_prompts
from mshep_rl.pipeline.results import PpoMetrics
from mshep_rl.pipeline.sections import Ppo
from mshep_rl.pipeline.stage import Job, Output, Preview, Tokens
from mshep_rl.pipeline.stages.generating import PROMPT_TOKENS, USUAL_STEPS
from mshep_rl.pipeline.stages.scoring import ScoringStage, is_a_model
from mshep_rl.ppo import sizes, stack
from mshep_rl.ppo.checks.inputs import check_policy, check_tokenizer
from mshep_rl.ppo.checks.machine import check_machine, check_sizes, flags_here
from mshep_rl.ppo.checks.values import bad_sizes, bad_values
from mshep_rl.ppo.flags import DRY_RUN, LaunchPlan, gather_flags, make_parser
from mshep_rl.ppo.footprint import estimate_footprint
from mshep_rl.ppo.metrics import METRICS_FILE, VALIDATION_FILE, Metrics, weight_change
from mshep_rl.ppo.openrlhf.arguments import Flags
from mshep_rl.ppo.rollout import RECORD_COLUMN
from mshep_rl.records import Problem
from mshep_rl.runtime import credentials, machine, progress
from mshep_rl.runtime.processes import log_tail, supervised
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.server.local import LOOPBACK, START_LIMIT_S, dtype_flags, serve_command, served

logger = logging.getLogger(__name__)

_LAUNCHER = ("-m", "mshep_rl.train_ppo_ray")
_CHECKPOINTS = "ckpt"
"""The folder in which OpenRLHF keeps its checkpoints by default."""
NOTICE = re.compile(rb"The reward server for [^\x1b\n]*")
"""The lines of the launcher's log that a user must see at once, which tell of a wait for the reward server."""
CHECKPOINTS_PER_RUN = 10

# The launcher runs in the stage's folder: OpenRLHF would split an absolute dataset path at any comma or @ in it.
TASK_FILE = "task.yaml"
SHAPING_FILE = "shaping.yaml"
PROMPTS_FILE = "prompts.jsonl"
VALIDATION_PROMPTS_FILE = "validation-prompts.jsonl"

_FIXED_FLAGS = {
    "mshep.env": TASK_FILE,
    "mshep.shaping": SHAPING_FILE,
    "data.prompt_dataset": PROMPTS_FILE,
    "data.input_key": "prompt",
    "data.label_key": "answer",
    "data.input_template": None,
    "data.apply_chat_template": False,
    "train.num_episodes": 1,
}
_NOT_FOR_RECIPES = {
    *_FIXED_FLAGS,
    # The recipe's other keys decide these.
    "mshep.prm",
    "mshep.orm",
    "mshep.reward_gpus",
    "mshep.cpu_dtype",
    "reward.remote_url",
    "actor.model_name_or_path",
    "ckpt.output_dir",
    "data.max_samples",
    "train.seed",
    # These would put a model or data where the stage neither checks nor looks for it.
    "eval.dataset",
    "critic.model_name_or_path",
    "critic.save_value_network",
    "ckpt.path",
    "ckpt.load_enable",
    "ds.lora.rank",
    DRY_RUN,
}


class PpoStage(ScoringStage):
    """Trains the policy with PPO, in a launcher process that it starts and watches."""

    problems: Output
    validation: Output
    ppo: Ppo
    earlier_rounds: int = 0

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("validation",)

    @property
    def own_seed(self) -> int:
        if self.ppo.seed is None:
            return super().own_seed
        return seed_for(super().own_seed, self.ppo.seed) % 2**31

    @property
    def functions(self) -> list[str]:
        return [*super().functions, *self.ppo.shaping.functions]

    @property
    def budget(self) -> Budget:
        return budget(self.ppo)

    # Running

    def run(self, job: Job) -> PpoMetrics:
        gpu = machine.has_gpu()
        for warning in self.launcher_plan(gpu).warnings:
            logger.warning("%s", warning)
        longest_prompt = self._write_inputs(job)
        scorers = self._located_scorers(job)
        logs = job.root / "logs"
        with ExitStack() as stack:
            progress.report("starting the reward server and OpenRLHF", 0, 1)
            for kind in self._kinds_to_serve(job):
                server = served(scorers[kind], logs / f"serve-{kind}.log", flags=dtype_flags(self.cpu_dtype))
                scorers[kind] = stack.enter_context(server)
            command = [*_LAUNCHER, *self._arguments(job, scorers, longest_prompt + self.budget.max_new_tokens, gpu)]
            self._train(command, job, logs / "openrlhf.log")

        metrics = self._measure(job, command)
        if self._own_flags(gpu).keys().isdisjoint({"ckpt.save_steps", "ckpt.save_hf"}):
            shutil.rmtree(job.out / _CHECKPOINTS, ignore_errors=True)  # They were only for resuming.
        if metrics.weight_change == 0:
            logger.warning("PPO left the weights as they were. Raise ppo.iterations or ppo.flags.actor.adam.lr.")
        if self.ppo.shaping.needs_prm and not metrics.steps_paid:
            logger.warning(
                "Every step reward was 0: the PRM's scores never reached the range that ppo.shaping rewards."
            )
        return metrics

    def _write_inputs(self, job: Job) -> int:
        """Writes the launcher's files, and returns the length of the longest prompt."""
        tokenizer = load_tokenizer(job.locate(self.model))
        allowed = self.budget
        problems = choose_prompts(job.problems(self.problems), allowed, self.task, tokenizer, self.earlier_rounds)
        longest = self._write_prompts(problems, tokenizer, job.out / PROMPTS_FILE)
        if self.ppo.validation_problems:
            held_out = job.problems(self.validation)[: self.ppo.validation_problems]
            fitting = [row for row in held_out if allowed.has_room(row, self.task, tokenizer)]
            if not fitting:
                raise DataError("no validation problem fits ppo.flags.data.max_len: set ppo.validation_problems=0")
            longest = max(longest, self._write_prompts(fitting, tokenizer, job.out / VALIDATION_PROMPTS_FILE))
        config.save(self.task, job.out / TASK_FILE)
        config.save(self.ppo.shaping.as_written(), job.out / SHAPING_FILE)
        return longest

    def _write_prompts(self, problems: list[Problem], tokenizer: Tokenizer, path: Path) -> int:
        """Writes a file of prompts, and returns the length of the longest."""
        rows = []
        longest = 0
        for problem in problems:
            prompt = self.task.render(problem.problem, tokenizer)
            row = {"prompt": prompt, "problem": problem.problem, "answer": problem.answer}
            if self.task.has_own_grader:  # A checker or an environment is given the whole record.
                row |= {"answer": "", RECORD_COLUMN: json_line(problem.row())}
            rows.append(row)
            longest = max(longest, len(prompt_ids(tokenizer, prompt)))
        write_jsonl(path, rows)
        return longest

    def _train(self, command: list[str], job: Job, log: Path) -> None:
        """Runs the launcher to its end, and passes its progress and its warnings on."""
        logger.info("%s", stack.installed().for_policy(load_config(job.locate(self.model))))
        if (job.out / _CHECKPOINTS).is_dir():
            logger.info("It resumes from its last whole checkpoint.")
        env = {"RAY_ADDRESS": "local"}  # The reward server is on loopback, so the cluster must be on this machine.
        if self.functions or self.task.functions:  # They must import from the stage's folder as they did from ours.
            env |= user_code.search_path()
        elif self.reads_only_local_files(job):
            env["HF_HUB_OFFLINE"] = "1"

        new_rows = follow_jsonl(job.out / METRICS_FILE)
        new_lines = follow_lines(log)
        new_lines()  # These are an earlier try's.
        warned_of_hacking = False
        with supervised(command, log, env=env, cwd=job.out) as process:
            running = True
            while running:
                time.sleep(0.2)
                running = process.poll() is None
                for line in new_lines():
                    notice = NOTICE.search(line)
                    if notice:
                        logger.warning("%s", notice[0].decode(errors="replace"))
                for row in new_rows():
                    if "warning" in row and not warned_of_hacking:
                        logger.warning("%s", row["warning"])
                        warned_of_hacking = row["iteration"] > 1  # The first iteration's warning is about grading.
                    progress.report("iterations", row["iteration"], self.ppo.iterations)
        if process.returncode:
            raise RunError(f"OpenRLHF ended with status {process.returncode}:\n{log_tail(log)}")

    def reads_only_local_files(self, job: Job) -> bool:
        """Says whether the launcher can do without the hub. It may have to download a given reward model."""
        served_here = self._kinds_to_serve(job)
        scorers = self._located_scorers(job)
        left_to_it = [name for kind, name in scorers.items() if kind not in served_here and not is_url(name)]
        return all(Path(name).is_dir() for name in (job.locate(self.model), *left_to_it))

    def _measure(self, job: Job, command: list[str]) -> PpoMetrics:
        """Sums up the files that the launcher has written."""
        rows = follow_jsonl(job.out / METRICS_FILE)()
        validation = follow_jsonl(job.out / VALIDATION_FILE)()
        return PpoMetrics(
            iterations=len(rows),
            rollouts=int(sum(row["rollout/num_samples"] for row in rows)),
            accuracies=[row["mshep/accuracy"] for row in rows],
            steps_paid=sum(row["mshep/steps_paid"] for row in rows),
            generated_tokens=round(sum(map(_generated_tokens, rows))),
            validation_curve=[(row["iteration"], row["accuracy"]) for row in validation],
            grader_timeouts=sum(row["mshep/grader_timeouts"] for row in rows),
            weight_change=weight_change(job.locate(self.model), job.out),
            command=shlex.join(["python", *command]),
        )

    # The launcher's arguments

    def _arguments(self, job: Job, scorers: Mapping[Kind, str], max_len: int | str, gpu: bool) -> list[str]:
        """Returns the launcher's arguments. `max_len` holds where the recipe sets none."""
        own = self._own_flags(gpu)
        interval = max(2, math.ceil(self.ppo.iterations / CHECKPOINTS_PER_RUN))
        flags = {
            **_FIXED_FLAGS,
            "mshep.prm": self.ppo.stand_in,
            "mshep.completions": self.ppo.completions,
            **{f"mshep.{kind}": name for kind, name in scorers.items()},
            "mshep.reward_gpus": self.ppo.reward_gpus if gpu else None,
            "mshep.retry_seconds": START_LIMIT_S if self._kinds_to_serve(job) else None,
            "mshep.cpu_dtype": None if self.cpu_dtype == "float32" else self.cpu_dtype,
            "actor.model_name_or_path": job.locate(self.model),
            "ckpt.output_dir": job.out,
            "data.max_samples": self.budget.prompts,
            "data.max_len": self.budget.max_len or max_len,
            "train.seed": self.own_seed,
            "vllm.num_engines": 1,
            "logger.wandb.run_name": self._run_name(job),
        }
        if self.ppo.validation_problems:  # OpenRLHF measures their greedy accuracy as it trains.
            flags |= {"eval.dataset": VALIDATION_PROMPTS_FILE, "eval.steps": interval}
            flags |= {"eval.temperature": 0, "eval.n_samples_per_prompt": 1, "ckpt.best_metric_key": "none"}
        flags |= {"ckpt.load_enable": True, "ckpt.save_steps": interval}
        # OpenRLHF deletes old checkpoints before it writes the next, so with fewer than 2 a kill could leave none.
        flags["ckpt.max_num"] = None if "ckpt.save_steps" in own else 2

        words = []
        for name, value in (flags | own).items():
            if isinstance(value, list):
                words += [f"--{name}", *map(str, value)]
            elif value is True:
                words.append(f"--{name}")
            elif value is not None and value is not False:
                words.append(f"--{name}={value}")
        return credentials.hidden_arguments(words)

    def _own_flags(self, gpu: bool) -> Flags:
        """Returns the flags that the recipe sets for this kind of machine. They win over the stage's."""
        flags = config.flatten(self.ppo.flags)
        if gpu:
            flags |= config.flatten(self.ppo.gpu_flags)
        if flags.get("logger.tensorboard_dir"):
            flags["logger.tensorboard_dir"] = Path(str(flags["logger.tensorboard_dir"])).expanduser().resolve()
        return flags

    def _located_scorers(self, job: Job) -> dict[Kind, str]:
        return {kind: job.locate(source) for kind, source in self.scorers.items()}

    def _kinds_to_serve(self, job: Job) -> list[Kind]:
        """Returns the reward models that this stage serves. The launcher serves those that Ray must place."""
        is_colocated = self._own_flags(gpu=True).get("train.colocate_all")
        if (self.ppo.reward_gpus or is_colocated) and (job.for_gpus or machine.has_gpu()):
            return []
        return [kind for kind, name in self._located_scorers(job).items() if is_a_model(name)]

    def _run_name(self, job: Job) -> str:
        """Returns the name of the run in W&B and TensorBoard."""
        seed = self.seed if self.ppo.seed is None else self.ppo.seed
        if job.root.name == f"seed-{seed}":  # An ablation's runs are in the folders ARM/seed-K.
            arm = job.root.parent.name
        else:
            arm = f"{job.root.name}-{self.ppo.shaping.arm.replace(' ', '-')}"
        later_round = f"-round{self.earlier_rounds + 1}" if self.earlier_rounds else ""
        return f"{arm}-seed{seed}{later_round}"

    def launcher_plan(self, gpu: bool | None = None) -> LaunchPlan:
        """Puts the recipe's flags through OpenRLHF's real parser, and through every refusal of the launcher.

        `gpu` names the kind of machine, and None is this one.
        """
        if gpu is None:
            gpu = machine.has_gpu()
        refusals = Refusals()
        with refusals.gathering():
            budget(self.ppo)
        with refusals.gathering():  # OpenRLHF may be missing.
            refusals.add(*self._bad_flag_names(gpu))
        refusals.raise_all()
        with refusals.gathering("ppo: "):
            launchers = Refusals()
            plan = self._gather_flags(launchers, gpu=gpu)
            if not bad_sizes(plan.flags):
                check_sizes(plan, stack.assumed(gpu), launchers)
            launchers.raise_all()
        refusals.raise_all()
        return plan

    def _bad_flag_names(self, gpu: bool) -> Iterator[str]:
        """Yields a reason for each flag that the launcher does not have, or that a recipe may not set where it does."""
        known = vars(make_parser().parse_args([]))
        for group in ("flags", "gpu_flags"):
            for name in config.flatten(getattr(self.ppo, group)):
                if name in _NOT_FOR_RECIPES:
                    yield f"ppo.{group}.{name} cannot be set in a recipe: run the launcher yourself for that"
                elif name not in known:
                    yield f"unknown key ppo.{group}.{name}{config.suggest(name, known)}"
                elif group == "gpu_flags" and name in BUDGET_FLAGS:
                    yield f"ppo.gpu_flags.{name} sets the budget, which every machine shares: use ppo.flags"
                elif group == "gpu_flags" and gpu and name in config.flatten(self.ppo.flags):
                    yield f"ppo.gpu_flags.{name} would hide ppo.flags.{name}: set only the first"

    def _gather_flags(self, refusals: Refusals, *, gpu: bool) -> LaunchPlan:
        """Reads the arguments as the launcher would, with a made-up folder and the shortest possible prompt."""
        job = Job(Path("run"), Path("run") / self.name)
        arguments = self._arguments(job, self._located_scorers(job), self.budget.max_new_tokens + 1, gpu)
        return gather_flags(arguments, refusals, find_task=lambda _: self.task, find_shaping=lambda _: self.ppo.shaping)

    def flags_here(self, for_gpus: bool = False) -> Flags:
        """Returns all of OpenRLHF's flags, as they hold on this machine, or else on one with GPUs."""
        gpu = for_gpus or machine.has_gpu()
        return flags_here(self.launcher_plan(gpu), stack.assumed(gpu))

    # Checks and estimates, before any stage starts

    def check(self, preview: Preview) -> None:
        refusals = preview.refusals
        gpu = preview.gpu_memory > 0 or machine.has_gpu()
        self.check_scorers(preview)
        check_machine(machine.has_gpu(), refusals)
        with refusals.gathering():
            flags = self.launcher_plan(gpu).flags
            if preview.name_of(self.model) not in WIDTHS:
                check_policy(preview.name_of(self.model), flags, stack.assumed(gpu), preview.config(self.model))
            if preview.dry_run and not gpu and self.ppo.gpu_flags:
                self._check_gpu_flags()
        with refusals.gathering():
            preview.check_policy(self.model)
            if isinstance(self.model, str):
                check_tokenizer(self.model)
            self.task.render("", preview.tokenizer(self.model))
            preview.check_room(self.model, "ppo.flags.rollout.max_new_tokens", self.budget.max_new_tokens)
        if self.ppo.oracle and self.task.oracle:  # Another task's problems are refused now, not in mid-training.
            for row in preview.problems(self.problems):
                lab.oracle_labels(row.problem, [], self.task.oracle)

    def _check_gpu_flags(self) -> None:
        """Checks `ppo.gpu_flags` with no GPU, so that a dry run on a login node tells whether they would be refused."""
        flags = self._gather_flags(Refusals(), gpu=True).flags
        refuse([f"ppo.gpu_flags: {reason}" for reason in bad_values(flags)])
        try:
            self.launcher_plan(gpu=True)
        except ConfigError as error:
            logger.warning("On a machine with GPUs, this run would be refused: %s", error)

    def gpus(self) -> dict[str, int]:
        return {"PPO": self.gpu_count()} if machine.has_gpu() else {}

    def gpu_count(self) -> int:
        return sum(sizes.gpus_needed(self.flags_here(for_gpus=True), self.ppo.reward_gpus or 0).values())

    def size(self, preview: Preview) -> dict[str, int]:
        prompts = self.budget.prompts
        return {
            "problems": prompts,
            "completions": prompts * self.budget.samples,
            "updates": sizes.updates_in_a_run(prompts, self.flags_here(preview.gpu_memory > 0)),
        }

    def footprint(self, preview: Preview) -> Footprint:
        try:
            flags = self.flags_here(preview.gpu)
        except ConfigError:  # The check has warned of that.
            return Footprint()
        flags["data.max_len"] = self.budget.max_len or PROMPT_TOKENS + self.budget.max_new_tokens
        size = preview.model_size(self.model)
        if not (preview.gpu and self.ppo.reward_gpus):
            return estimate_footprint(flags, size, preview.gpu, self.scorer_sizes(preview), preview.gpu_memory)
        training = estimate_footprint(flags, size, preview.gpu, gpu_memory=preview.gpu_memory)
        return replace(training, gpu=max(training.gpu, sum(self.scoring_memory(preview))))

    def tokens(self, preview: Preview) -> Tokens:
        prompt, response = preview.lengths(self.task, self.model, self.name, self.budget.max_new_tokens)
        rollouts = self.budget.prompts * self.budget.samples
        whole = rollouts * (prompt + response)
        epochs = self.flags_here(preview.gpu_memory > 0)["train.max_epochs"]
        for_values = (self.ppo.completions or 0) * USUAL_STEPS * response / 2  # A completion is half a response.
        generated = rollouts * (response + for_values)
        return Tokens(generated=generated, trained_on=whole * epochs, scored=whole * len(self.scorers))

    def commands(self, job: Job) -> list[str]:
        """Returns the commands for a dry run to show. Capitals stand for what is known only when the stage runs."""
        scorers = self._located_scorers(job)
        lines = []
        for kind in self._kinds_to_serve(job):
            serve = [*serve_command(scorers[kind], LOOPBACK, "PORT"), *dtype_flags(self.cpu_dtype)]
            lines.append(shlex.join(["python", *serve]) + " &")
            scorers[kind] = f"http://{LOOPBACK}:PORT"
        arguments = self._arguments(job, scorers, "LONGEST_PROMPT_AND_RESPONSE", job.for_gpus or machine.has_gpu())
        command = shlex.join(["python", *_LAUNCHER, *arguments])
        return [*lines, f"cd {shlex.quote(str(job.out))} && {command}"]


def _generated_tokens(row: Metrics) -> float:
    return row["rollout/num_samples"] * row["rollout/response_length_mean"] + row.get("mshep/value_tokens", 0)
