"""Serves the reward models, and runs `python -m mshep_rl.train_ppo_ray` against them."""

import logging
import shlex
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mshep_rl import config, lab, progress, user_code
from mshep_rl.data import write_jsonl
from mshep_rl.data.files import follow_jsonl, json_line
from mshep_rl.errors import ConfigError, RunError
from mshep_rl.models import load_tokenizer, prompt_ids
from mshep_rl.pipeline.budget import BUDGET_FLAGS, budget, choose_prompts
from mshep_rl.pipeline.figures import PpoFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.recipe import Ppo
from mshep_rl.pipeline.stage import Job, Output
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.ppo import launcher
from mshep_rl.ppo.flags import Plan, make_parser, read_flags
from mshep_rl.ppo.journal import METRICS_FILE
from mshep_rl.ppo.placement import gpus_needed
from mshep_rl.ppo.rollout import ORACLE, RECORD_COLUMN
from mshep_rl.ppo.weights import weight_change
from mshep_rl.processes import log_tail, supervised
from mshep_rl.scoring.card import Kind
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.loading import is_function
from mshep_rl.scoring.local_server import LOOPBACK, dtype_flags, serve_command, served

logger = logging.getLogger(__name__)

_LAUNCHER = ("-m", "mshep_rl.train_ppo_ray")
# The launcher runs in the stage's folder: OpenRLHF would split an absolute dataset path at any comma or @ in it.
_FIXED_FLAGS = {
    "mshep.env": "task.yaml",
    "mshep.shaping": "shaping.yaml",
    "data.prompt_dataset": "prompts.jsonl",
    "data.input_key": "prompt",
    "data.label_key": "answer",
    "data.input_template": None,
    "data.apply_chat_template": False,
    "train.num_episodes": 1,
}
_NOT_FOR_RECIPES = {
    *_FIXED_FLAGS,
    *(
        "mshep.prm",
        "mshep.orm",
        "mshep.reward_gpus",
        "mshep.cpu_dtype",
        "reward.remote_url",
        "actor.model_name_or_path",
        "ckpt.output_dir",
    ),
    *("data.max_samples", "train.seed"),
    # These would put a model or data where the stage neither checks nor looks for it.
    *("eval.dataset", "critic.model_name_or_path", "critic.save_value_network", "ckpt.path", "ckpt.load_enable"),
    "ds.lora.rank",
}


class PpoStage(ScoringStage):
    problems: Output
    ppo: Ppo
    earlier_rounds: int = 0

    @property
    def functions(self) -> list[str]:
        return [*super().functions, *self.ppo.shaping.functions]

    def launcher_plan(self) -> Plan:
        """Puts the recipe's flags through OpenRLHF's real parser and through every refusal of the launcher."""
        budget(self.ppo)
        known = make_parser().parse_args([])
        for group in ("flags", "gpu_flags"):
            for name in config.flatten(getattr(self.ppo, group)):
                if name in _NOT_FOR_RECIPES:
                    raise ConfigError(
                        f"ppo.{group}.{name} cannot be set in a recipe: run the launcher yourself for that"
                    )
                if group == "gpu_flags" and name in BUDGET_FLAGS:
                    raise ConfigError(
                        f"ppo.gpu_flags.{name} sets the budget, which every machine shares: use ppo.flags"
                    )
                if group == "gpu_flags" and name in config.flatten(self.ppo.flags) and launcher.has_gpu():
                    raise ConfigError(f"ppo.gpu_flags.{name} would hide ppo.flags.{name}: set only the first")
                if name not in known:
                    raise ConfigError(f"unknown key ppo.{group}.{name}{config.suggest(name, vars(known))}")
        job = Job(Path("run"), Path("run") / self.name)
        arguments = self._arguments(job, self._scorers(job), max_len=None)
        try:
            plan = read_flags(arguments, lambda _: self.task, lambda _: self.ppo.shaping)
            launcher.prepare(plan, launcher.has_gpu())
        except ConfigError as error:
            raise ConfigError(f"ppo: {error}") from None
        return plan

    def gpus(self) -> dict[str, int]:
        return {"PPO": sum(gpus_needed(self.launcher_plan().flags, self.ppo.reward_gpus or 0).values())}

    def check(self, preview: Preview) -> None:
        self.check_scorers()
        self.task.render("", preview.tokenizer(self.model))
        preview.check_room(self.model, "ppo.flags.rollout.max_new_tokens", budget(self.ppo).max_new_tokens)
        if self.ppo.oracle and self.task.oracle:  # Another task's problems are refused now, not in mid-training.
            for row in preview.problems(self.problems):
                lab.oracle_labels(row.problem, [], self.task.oracle)

    def size(self, preview: Preview) -> dict[str, int]:
        allowed = budget(self.ppo)
        flags = vars(make_parser().parse_args([])) | config.flatten(self.ppo.flags)
        rollouts = allowed.prompts * allowed.samples
        updates = rollouts * int(flags["train.max_epochs"]) // int(flags["train.batch_size"])
        return {"problems": allowed.prompts, "completions": rollouts, "updates": updates}

    def commands(self, job: Job) -> list[str]:
        """Capitals stand for what is known only when the stage runs."""
        scorers, lines = self._scorers(job), []
        for kind in self._to_serve(scorers):
            serve = [*serve_command(scorers[kind], LOOPBACK, "PORT"), *dtype_flags(self.cpu_dtype)]
            lines.append(shlex.join(["python", *serve]) + " &")
            scorers[kind] = f"http://{LOOPBACK}:PORT"
        command = shlex.join(["python", *_LAUNCHER, *self._arguments(job, scorers, "LONGEST_PROMPT_AND_RESPONSE")])
        return [*lines, f"cd {shlex.quote(str(job.out))} && {command}"]

    def run(self, job: Job) -> PpoFigures:
        for warning in self.launcher_plan().warnings:
            logger.warning("%s", warning)
        max_len = self._write_inputs(job) + budget(self.ppo).max_new_tokens
        scorers, logs = self._scorers(job), job.root / "logs"
        with ExitStack() as stack:
            progress.report("starting the reward server and OpenRLHF", 0, 1)
            for kind in self._to_serve(scorers):
                server = served(scorers[kind], logs / f"serve-{kind}.log", flags=dtype_flags(self.cpu_dtype))
                scorers[kind] = stack.enter_context(server)
            command = [*_LAUNCHER, *self._arguments(job, scorers, max_len)]
            rows = self._train(command, job, logs / "openrlhf.log")
        figures = PpoFigures(
            iterations=len(rows),
            rollouts=int(sum(row["rollout/num_samples"] for row in rows)),
            accuracies=[row["mshep/accuracy"] for row in rows],
            steps_paid=sum(row["mshep/steps_paid"] for row in rows),
            grader_timeouts=sum(row["mshep/grader_timeouts"] for row in rows),
            weight_change=weight_change(job.locate(self.model), job.out),
            command=shlex.join(["python", *command]),
        )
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
        if self._reward_gpus():
            return []
        return [kind for kind, name in scorers.items() if not (is_url(name) or is_function(name))]

    def _reward_gpus(self) -> int | None:
        return self.ppo.reward_gpus if launcher.has_gpu() else None

    def _arguments(self, job: Job, scorers: Mapping[Kind, str], max_len: int | str | None) -> list[str]:
        """Returns the launcher's arguments. `max_len` holds where the recipe sets none."""
        allowed = budget(self.ppo)
        stage_flags = {
            "mshep.prm": ORACLE if self.ppo.oracle else None,
            **{f"mshep.{kind}": name for kind, name in scorers.items()},
            "mshep.reward_gpus": self._reward_gpus(),
            "mshep.cpu_dtype": None if self.cpu_dtype == "float32" else self.cpu_dtype,
            "actor.model_name_or_path": job.locate(self.model),
            "ckpt.output_dir": job.out,
            "data.max_samples": allowed.prompts,
            "data.max_len": allowed.max_len or max_len,
            "train.seed": self.own_seed,
            "vllm.num_engines": 1,
        }
        flags = config.flatten(self.ppo.flags)
        if launcher.has_gpu():
            flags |= config.flatten(self.ppo.gpu_flags)
        if flags.get("logger.tensorboard_dir"):
            flags["logger.tensorboard_dir"] = Path(str(flags["logger.tensorboard_dir"])).expanduser().resolve()
        arguments = []
        for name, value in (_FIXED_FLAGS | stage_flags | flags).items():
            if isinstance(value, list):
                arguments += [f"--{name}", *map(str, value)]
            elif value is not None and value is not False:
                arguments.append(f"--{name}" if value is True else f"--{name}={value}")
        return arguments

    def _write_inputs(self, job: Job) -> int:
        """Writes the launcher's three files, and returns the length of the longest prompt."""
        tokenizer, rows = load_tokenizer(job.locate(self.model)), []
        for row in choose_prompts(
            job.problems(self.problems), budget(self.ppo), self.task, tokenizer, self.earlier_rounds
        ):
            rows.append(
                {"prompt": self.task.render(row.problem, tokenizer), "problem": row.problem, "answer": row.answer}
            )
            if self.task.checker:
                rows[-1] |= {"answer": "", RECORD_COLUMN: json_line(row.row())}
        write_jsonl(job.out / "prompts.jsonl", rows)
        config.save(self.task, job.out / "task.yaml")
        config.save(self.ppo.shaping.as_written(), job.out / "shaping.yaml")
        return max(len(prompt_ids(tokenizer, str(row["prompt"]))) for row in rows)

    def _train(self, command: list[str], job: Job, log: Path) -> list[dict[str, Any]]:
        """Runs the launcher to its end, and returns its metrics."""
        if not launcher.has_gpu():
            logger.info("No GPU, so the CPU adapter is on: OpenRLHF's own trainer, with transformers in place of vLLM.")
        env = {"RAY_ADDRESS": "local"}  # The reward server is on loopback, so the cluster must be on this machine.
        if self.functions or self.task.functions:  # They must import from the stage's folder as they did from ours.
            env |= user_code.search_path()
        elif Path(job.locate(self.model)).is_dir():  # Every input is then on this machine's disk.
            env["HF_HUB_OFFLINE"] = "1"
        rows: list[dict[str, Any]] = []
        new_rows = follow_jsonl(job.out / METRICS_FILE)
        with supervised(command, log, env=env, cwd=job.out) as process:
            running = True
            while running:
                time.sleep(0.2)
                running = process.poll() is None
                for row in new_rows():
                    if "warning" in row and not any(
                        "warning" in earlier for earlier in rows[1:]
                    ):  # Hacking, only once.
                        logger.warning("%s", row["warning"])
                    rows.append(row)
                    progress.report("iterations", len(rows), self.ppo.iterations)
        if process.returncode:
            raise RunError(f"OpenRLHF ended with status {process.returncode}:\n{log_tail(log)}")
        return rows
