"""The functions that the stages which generate text share: their checks, their estimates and their unfinished work."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from mshep_rl.agents.loading import check_environment
from mshep_rl.data.resumable import Work, run_to_file
from mshep_rl.generation import Engine, Sampling
from mshep_rl.models.footprint import BYTES_PER_TOKEN, Footprint
from mshep_rl.pipeline.stage import Job, Preview, Source
from mshep_rl.records import Problem, Solution
from mshep_rl.runtime.cluster import users_cluster_exists
from mshep_rl.tasks import Task

PROMPT_TOKENS = 256
"""The length that an estimate takes a prompt to have."""

USUAL_STEPS = 6
"""The steps that an estimate takes a solution to have, where nothing shows how many it has."""
VLLM_SHARE = 0.9
"""The share of a GPU that vLLM takes by default."""
_WORK_FOLDER = ".candidates"


def check_generator(preview: Preview, model: Source, task: Task, key: str, max_new_tokens: int) -> None:
    """Refuses a model that cannot answer the task's prompts. `key` names the setting that holds `max_new_tokens`."""
    preview.check_policy(model)
    task.render("", preview.tokenizer(model))
    preview.check_room(model, key, max_new_tokens)
    if task.environment:
        check_environment(task)


def generation_gpus(engine: Engine, workers: int) -> dict[str, int]:
    """Returns the GPUs that generating takes on this machine, in the form of `Stage.gpus`."""
    if engine.url or (workers > 1 and users_cluster_exists()):
        return {}
    return {"workers": workers * engine.gpus}


def generation_footprint(
    preview: Preview, model: Source, engine: Engine, workers: int, sampling: Sampling, records: int
) -> Footprint:
    """Returns the memory for generating, and the disk for keeping so many `records`.

    On a GPU it is the least that will do, since either backend fits its batch into the memory that is left.
    """
    size = preview.model_size(model)
    length = min(PROMPT_TOKENS + sampling.max_new_tokens, size.context)
    rows = 1 if preview.gpu else sampling.batch_limit(gpu=False)
    footprint = replace(size.inference(rows * length, workers, preview.gpu), disk=records * length * BYTES_PER_TOKEN)
    if not preview.gpu or engine.backend == "transformers":
        return footprint
    # vLLM does not start unless its share holds the cache of the longest sequence that it allows.
    longest = engine.vllm.get("max_model_len")
    least = size.inference(longest if isinstance(longest, int) else size.context, workers, gpu=True).gpu / engine.gpus
    return replace(footprint, gpu=least / engine.vllm.get("gpu_memory_utilization", VLLM_SHARE))


def run_in_stage(work: Work, job: Job, name: str | None = None) -> list[Solution]:
    """Does the work, or the rest of it, in a hidden file of the stage's folder, and returns its rows.

    The file is called `name`, or else after what the work counts. `remove_work_files` removes it.
    """
    file = job.out / _WORK_FOLDER / f"{name or work.what}.jsonl"
    run_to_file(work, file, identity={"input": ""})  # A stage resumes only with the inputs that it began with.
    with file.open("rb") as lines:
        return [Solution.model_validate(json.loads(line)) for line in lines]


def remove_work_files(job: Job) -> None:
    shutil.rmtree(job.out / _WORK_FOLDER)


def by_split(rows: Iterable[Solution], problems: Mapping[str, Sequence[Problem]], n: int) -> dict[str, list[Solution]]:
    """Takes `n` rows for each problem of all the splits, in order, and returns each split's rows."""
    remaining = iter(rows)
    return {split: list(islice(remaining, n * len(own))) for split, own in problems.items()}
