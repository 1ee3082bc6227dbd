"""The base class of the stages that ask scorers about a model's solutions."""

from functools import partial
from pathlib import Path

from mshep_rl.models import CpuDtype
from mshep_rl.models.adapters import find_adapter
from mshep_rl.models.footprint import CUDA_CONTEXT, ModelSize
from mshep_rl.pipeline.stage import TASK_RULES, Job, Preview, Source, Stage, given
from mshep_rl.scoring.card import Card, Kind, load_card
from mshep_rl.scoring.client import is_url, served_content
from mshep_rl.scoring.loading import check_files, function_name, is_function
from mshep_rl.scoring.solutions import Scoring


class ScoringStage(Stage):
    """A stage whose scorers were trained by earlier stages, or given by the user as files, functions or URLs."""

    model: Source
    """The model whose solutions are scored."""
    scorers: dict[Kind, Source]
    cpu_dtype: CpuDtype = "float32"

    def scoring(self, job: Job, kind: Kind) -> Scoring:
        """Returns how to load one of its scorers."""
        return Scoring(job.locate(self.scorers[kind]), kind, self.task, cpu_dtype=self.cpu_dtype)

    @property
    def task_keys(self) -> tuple[str, ...]:
        return *TASK_RULES, "past_context"

    @property
    def given_scorers(self) -> dict[Kind, str]:
        """The scorers that the user gives."""
        return {kind: source for kind, source in self.scorers.items() if isinstance(source, str)}

    @property
    def user_files(self) -> dict[str, list[str]]:
        files = given(model=self.model)
        for kind, name in self.given_scorers.items():
            files[f"scorers.{kind}"] = [name]
            if Path(name).expanduser().is_file():  # A YAML file counts with the weights that it names.
                files[f"scorers.{kind}"].append(str(load_card(name).weights))
            weights = Path(files[f"scorers.{kind}"][-1]).expanduser()
            adapter = find_adapter(weights) if weights.is_dir() else None
            if adapter:
                files[f"scorers.{kind}"].append(adapter.base)
        return files

    @property
    def functions(self) -> list[str]:
        return [function_name(name, kind) for kind, name in self.given_scorers.items() if is_function(name)]

    @property
    def servers(self) -> dict[str, str]:
        """The URL of each scorer that is served, by its setting's key."""
        return {f"scorers.{kind}": name for kind, name in self.given_scorers.items() if is_url(name)}

    def scorer_sizes(self, preview: Preview) -> list[ModelSize]:
        """Returns the size of each of its scorers that has weights to load."""
        models = [source for source in self.scorers.values() if is_a_model(source)]
        weights = [load_card(model).full_model() if isinstance(model, str) else model for model in models]
        return list(map(preview.model_size, weights))

    def scoring_memory(self, preview: Preview) -> list[float]:
        """Returns the GPU memory that each of those takes."""
        return [size.scoring_bytes + CUDA_CONTEXT for size in self.scorer_sizes(preview) if preview.gpu]

    def check_scorers(self, preview: Preview) -> None:
        """Adds a refusal for each given scorer that is broken, or that does not fit the task."""
        for kind, name in self.given_scorers.items():
            with preview.refusals.gathering():
                card = Scoring(name, kind, self.task).checked_card()
                if is_url(name):
                    served_content(name)  # Without it, the stage could not tell later that the scorer has changed.
                elif isinstance(card, Card):
                    preview.once(("scorer", name), partial(check_files, card))


def is_a_model(scorer: Source) -> bool:
    """Says whether a scorer has weights to load, as opposed to being a URL or a function."""
    return not (is_url(scorer) or is_function(scorer))
