"""Labels the steps of the sampled solutions."""

from typing import ClassVar

from mshep_rl import user_code
from mshep_rl.cluster import users_cluster_exists
from mshep_rl.data import iter_solutions
from mshep_rl.errors import ConfigError
from mshep_rl.generation import Engine
from mshep_rl.generation.generators import Generators
from mshep_rl.labeling.settings import MONTE_CARLO, Label
from mshep_rl.labeling.to_file import label_to_file
from mshep_rl.pipeline.figures import LabelFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import TASK_RULES, Job, Output, Source, Stage, given

LABELS = "labels.jsonl"


class LabelStage(Stage):
    solutions: Output
    completer: Source
    label: Label
    engine: Engine
    workers: int = 1

    resumes: ClassVar[bool] = True
    may_change: ClassVar[tuple[str, ...]] = ("workers",)

    @property
    def task_keys(self) -> tuple[str, ...]:
        return *TASK_RULES, "oracle"

    @property
    def user_files(self) -> dict[str, list[str]]:
        if not self.label.completer:
            return given(completer=self.completer)
        return {"completer": [], "label.completer": [self.label.completer]}

    @property
    def functions(self) -> list[str]:
        return [self.label.method] if user_code.is_function_name(self.label.method) else []

    def gpus(self) -> dict[str, int]:
        return {} if users_cluster_exists() else {"workers": self.workers}

    def check(self, preview: Preview) -> None:
        if self.label.method == "oracle" and not self.task.oracle_judges_steps:
            raise ConfigError("label.method=oracle needs a built-in task, with its `oracle` and the step rule line")
        if self.label.needs_completer and not self.engine.url:
            self.task.render("", preview.tokenizer(self.completer))
            preview.check_room(self.completer, "label.max_new_tokens", self.label.max_new_tokens)

    def size(self, preview: Preview) -> dict[str, int]:
        """The counts are the most that there can be. A solution is taken to be as long as the worked ones."""
        if not (sampled := preview.sizes[self.solutions.stage]):
            return {}
        problems = min(sampled["problems"], self.label.problems or sampled["problems"])
        solutions = problems * sampled["completions"] // sampled["problems"]
        size = {"problems": problems, "solutions": solutions}
        if self.label.method != MONTE_CARLO:
            return size
        worked = [row.solution for row in preview.splits()["train"][:1000] if row.solution]
        if not worked:
            return size | {"completions_per_step": solutions * self.label.n}
        prefixes = sum(len(self.task.split(solution)) - 1 for solution in worked) / len(worked)
        return size | {"completions": round(solutions * prefixes * self.label.n)}

    def run(self, job: Job) -> LabelFigures:
        completer = str(self.completer) if self.engine.url else job.locate(self.completer)
        generators = Generators([completer], self.task, self.engine, 1 if self.engine.url else self.workers)
        solutions = iter_solutions(job.locate(self.solutions))
        return LabelFigures(**label_to_file(generators, solutions, self.label, self.own_seed, job.out / LABELS))
