"""Exports step labels as a folder that `datasets.load_dataset` loads, with a card that says how they were made."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mshep_rl import config
from mshep_rl.config import RawConfig
from mshep_rl.data import Reading, local_file
from mshep_rl.data.convert import write_parquet
from mshep_rl.data.files import json_line
from mshep_rl.data.formats import WRITABLE_FORMATS
from mshep_rl.data.journal import can_resume, is_unfinished, saved_settings
from mshep_rl.data.readers import Reader
from mshep_rl.errors import DataError
from mshep_rl.exporting.folder import new_folder, public_name, table
from mshep_rl.models.loading import HUB_NAME
from mshep_rl.records import Solution

_COLUMNS = {
    "prompt": "the problem",
    "completions": "the solution's steps, stripped",
    "labels": "whether each step is good",
    "id": "the problem's id",
    "answer": "the gold answer",
    "correct": "whether the final answer is right",
    "copies": "how often the solution was sampled",
    "observations": "what the environment answered to each step, which also opens the next of the `completions`",
    "soft_labels": "each step's value from 0 to 1",
    "hits": "the rollouts from each step that reached the gold answer",
    "rollouts": "the rollouts drawn from each step",
    "sources": "`full` or `early` for all or some rollouts, `graded` for the final answer, or `inferred` from others",
    "ratings": "each step's rating: -1, 0 or 1",
}
"""What each exported column holds. A record's other fields are left out, since they may hold paths or secrets."""

_PUBLIC_DATA = {
    "prm800k": "PRM800K (Lightman et al., arXiv 2305.20050), which OpenAI's human labellers labelled",
    "processbench": "ProcessBench (Zheng et al., arXiv 2412.06559), which Qwen's human labellers labelled",
    "math-shepherd": "Math-Shepherd (Wang et al., arXiv 2312.08935), which is model-labelled by its authors' rollouts",
    "omegaprm": "OpenR's trees, which are model-labelled by OmegaPRM's search (Luo et al., arXiv 2406.06592)",
}
"""The data set that each format is known from."""

_MONTE_CARLO = (
    "A Monte-Carlo label says whether a language model could still reach the gold answer from the step, as in "
    "[Math-Shepherd](https://arxiv.org/abs/2312.08935). It does not say whether the step is logically right."
)

_TEMPLATE = """\
---
tags: [mshep-rl, prm, stepwise-supervision]
configs:
- config_name: default
  data_files: [{{split: train, path: train.parquet}}]
---

# Step labels

Solutions with a label for each step, in the columns of TRL's stepwise supervision. Exported by mshep-rl.

```python
import os
from datasets import load_dataset

rows = load_dataset(os.getcwd(), split="train")  # This folder, or its name on the hub.
```

| Column | Holds |
|---|---|
{columns}

## How the labels were made

{origin}

{facts}

The problems and the solutions keep the credit and the licences of their sources.
"""


def export_labels(source: str, out: Path, reading: Reading, credit: str | None = None) -> dict[str, object]:
    """Writes the labelled solutions and their card into the new folder `out`, and returns what it wrote.

    `credit` is the user's own statement of where the data comes from, for the card.
    """
    path = local_file(source)
    if path and (path / "labels.jsonl").is_file():  # It is a run's stage.
        path /= "labels.jsonl"
        source = str(path)
    reader = Reader(source, "solutions", reading)
    counts: Counter[str] = Counter()
    columns: set[str] = set()
    formats: set[str] = set()

    def lines() -> Iterator[bytes]:
        for solution in reader.each(lambda record: record):
            assert isinstance(solution, Solution)
            if solution.labels is None:
                counts["unlabelled"] += 1
                continue
            fields = WRITABLE_FORMATS["trl"].write(solution, None) | {"id": solution.id, "copies": solution.copies}
            fields["observations"] = solution.turn_observations
            row = {key: fields[key] for key in _COLUMNS if fields.get(key) is not None}
            columns.update(row)
            formats.update(_earlier_formats(solution))
            counts.update(solutions=1, steps=len(solution.labels), good_steps=sum(solution.labels))
            counts["by_rollouts"] += solution.n_rollouts is not None
            yield json_line(row).encode()
        if not counts["solutions"]:
            raise DataError(f"{source} has no step labels: run `mshep label` first, or name them with --column")

    with new_folder(out) as folder:
        write_parquet(folder / "train.parquet", lines(), out)
        formats.update(each.name for each in reader.formats)
        settings = _labelling_settings(path)
        sizes = {key: counts[key] for key in ("solutions", "steps", "good_steps")}
        facts = {"exported from": public_name(source), **sizes, **_method_facts(settings), **_run_facts(path)}
        if path and is_unfinished(path):
            facts["labelling"] = "unfinished"
        card = _TEMPLATE.format(
            columns="\n".join(f"| `{key}` | {meaning} |" for key, meaning in _COLUMNS.items() if key in columns),
            origin="\n\n".join([*_origin(settings, formats, counts), *filter(None, [credit])]),
            facts=table(facts),
        )
        (folder / "README.md").write_text(card, "utf-8")
    return {"exported": "labels", "out": str(out), **sizes, "unlabelled": counts["unlabelled"]}


def _earlier_formats(solution: Solution) -> Iterator[str]:
    """Yields the public formats whose own fields a record has kept, so that converting a file loses no credit."""
    if solution.ratings:
        yield "prm800k"
    if {"label", "generator"} <= (solution.model_extra or {}).keys():
        yield "processbench"


def _labelling_settings(path: Path | None) -> RawConfig:
    """Returns the settings in the file's journal, if labelling wrote it and the file has not been edited since."""
    settings = saved_settings(path) if path else {}
    return settings if path and "method" in settings and can_resume(path, settings) else {}


def _origin(settings: RawConfig, formats: set[str], counts: Counter[str]) -> list[str]:
    """Returns the paragraphs that say who made the labels. They claim only what the journal or the rows record."""
    if counts["by_rollouts"]:
        share = f"{counts['by_rollouts']:,} of the {counts['solutions']:,} solutions"
        paragraphs = [f"The rows record that {share} are **model-labelled**, by rollouts. {_MONTE_CARLO}"]
    elif settings.get("model") or settings.get("uses"):
        paragraphs = ["The steps are **model-labelled**, by `mshep label` with the method below."]
    elif settings:
        paragraphs = ["A program labelled the steps: `mshep label`, with the method below."]
    else:
        paragraphs = ["The file does not record who or what made its labels."]
    if not settings and counts["by_rollouts"] < counts["solutions"]:
        for name in sorted(formats & _PUBLIC_DATA.keys()):
            paragraphs.append(f"It has the format of {_PUBLIC_DATA[name]}. Rows from there keep that credit.")
    return paragraphs


def _method_facts(settings: RawConfig) -> dict[str, object]:
    if not settings:
        return {}
    # The journal has a digest in place of a folder, but a server may know its model by a path.
    names = settings["model"] + settings.get("uses", [])
    models = [name if HUB_NAME.fullmatch(name) else public_name(name) for name in names]
    facts: dict[str, object] = {
        "method": settings["method"],
        "step rule": settings.get("task", {}).get("step_rule"),
        "models, by name or digest": ", ".join(models) or None,
    }
    if settings["method"] == "monte_carlo":
        facts |= {key: settings.get(key) for key in ("n", "strategy", "temperature", "top_p", "max_new_tokens")}
    return facts


def _run_facts(path: Path | None) -> dict[str, object]:
    """Returns where a run's problems and first model came from, by the recipe that stands beside its labels."""
    if not (path and path.name == "labels.jsonl" and path.with_name("recipe.yaml").is_file()):
        return {}
    recipe = config.flatten(config.read_yaml(path.with_name("recipe.yaml")))
    keys = ("model", "task.train", "data.sft_source", "data.ppo_source", "given.labels")
    return {f"the run's {key}": public_name(str(recipe[key])) for key in keys if recipe.get(key)}
