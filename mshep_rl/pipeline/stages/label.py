"""Labels the steps of the sampled solutions."""

from mshep_rl.data import iter_problems, iter_solutions
from mshep_rl.errors import ConfigError, DataError
from mshep_rl.generation.generators import Generators
from mshep_rl.labeling.nli import entailment_class
from mshep_rl.labeling.references import with_worked_solutions
from mshep_rl.labeling.settings import MONTE_CARLO, Label
from mshep_rl.labeling.to_file import label_to_file
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.figures import LabelFigures
from mshep_rl.pipeline.preview import Preview
from mshep_rl.pipeline.stage import TASK_RULES, Job, Output, Source, given
from mshep_rl.pipeline.stages.generating import GeneratingStage

LABELS = "labels.jsonl"


class LabelStage(GeneratingStage):
    solutions: Output
    completer: Source
    label: Label
    references: Output | None = None
    """The training problems, for a method that needs worked solutions and is given none."""

    @property
    def task_keys(self) -> tuple[str, ...]:
        return *TASK_RULES, "oracle"

    @property
    def user_files(self) -> dict[str, list[str]]:
        files = {f"label.{key}": [name] for key, name in self.label.other_models.items()}
        if self.label.references:
            files["label.references"] = [self.label.references]
        if not self.label.completer:
            return files | given(completer=self.completer)
        return files | {"completer": [], "label.completer": [self.label.completer]}

    @property
    def functions(self) -> list[str]:
        return self.label.functions

    def gpus(self) -> dict[str, int]:
        engine = self.label.judge.engine if "judge" in self.label.methods else None
        if engine and not engine.url and engine.gpus > sum(super().gpus().values()):
            return {"label.judge.engine": engine.gpus}
        return super().gpus()

    def check(self, preview: Preview) -> None:
        label = self.label
        if "oracle" in label.methods and not self.task.oracle_judges_steps:
            raise ConfigError("label.method=oracle needs a built-in task, with its `oracle` and the step rule line")
        if label.needs_completer and not self.engine.url:
            self.check_model(preview, self.completer, "label.max_new_tokens", label.max_new_tokens)
        if "judge" in label.methods and not (label.judge.engine or self.engine).url:
            judge = label.judge.model or self.completer
            preview.check_policy(judge)
            preview.check_room(judge, "label.judge.max_new_tokens", label.judge.max_new_tokens)
            if label.judge.chat and not preview.tokenizer(judge).chat_template:
                raise ConfigError("the judge has no chat template: set label.judge.model, or label.judge.chat=false")
        if "nli" in label.methods:
            entailment_class(label.nli_model)
        if label.references:
            next(iter_problems(label.references), None)

    def size(self, preview: Preview) -> dict[str, int]:
        """The counts are the most that there can be. A solution is taken to be as long as the worked ones."""
        if not (sampled := preview.sizes[self.solutions.stage]):
            return {}
        problems = min(sampled["problems"], self.label.problems or sampled["problems"])
        solutions = problems * sampled["completions"] // sampled["problems"]
        size = {"problems": problems, "solutions": solutions}
        if MONTE_CARLO not in self.label.methods:
            return size
        worked = [row.solution for row in preview.splits()["train"][:1000] if row.solution]
        if not worked:
            return size | {"completions_per_step": solutions * self.label.n}
        prefixes = sum(len(self.task.split(solution)) - 1 for solution in worked) / len(worked)
        return size | {"completions": round(solutions * prefixes * self.label.n)}

    def footprint(self, preview: Preview) -> Footprint:
        if self.engine.url or not self.label.needs_completer:
            return Footprint()
        settings, records = self.label, preview.sizes[self.name].get("solutions", 0)
        return self.generation_footprint(preview, self.completer, settings.batch_size, settings.max_new_tokens, records)

    def run(self, job: Job) -> LabelFigures:
        completer = str(self.completer) if self.engine.url else job.locate(self.completer)
        generators = Generators([completer], self.task, self.engine, 1 if self.engine.url else self.workers)
        solutions = iter_solutions(job.locate(self.solutions))
        if self.references:
            solutions = with_worked_solutions(solutions, job.problems(self.references))
        figures = label_to_file(generators, solutions, self.label, self.own_seed, job.out / LABELS)
        if figures["dropped_solutions"] == figures["solutions"]:
            raise DataError(
                f"all {figures['solutions']} solutions were left out, so a PRM has nothing to learn from. Of their "
                f"{figures['problems']} problems, {figures['unsolved_problems']} were never solved. Use a stronger "
                "model or easier problems, or keep those with label.adaptive.skip_unsolved=false"
            )
        return LabelFigures(**figures)
