"""Fine-tunes a generator on worked solutions."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from mshep_rl.agents.playing import play
from mshep_rl.errors import DataError
from mshep_rl.generation.episodes import Transcripts
from mshep_rl.models import PROCESSOR_FILES, Model, Tokenizer, context_length, many_ids, saved_file, unwrapped
from mshep_rl.models.packing import logits_at
from mshep_rl.records import Problem, Solution
from mshep_rl.runtime.files import naming_a_full_disk
from mshep_rl.runtime.processes import is_first_rank
from mshep_rl.tasks import Task
from mshep_rl.training.examples import in_chunks, read_all, shared_examples
from mshep_rl.training.fit import CHECKPOINTS, FitReport, fit
from mshep_rl.training.settings import Training

logger = logging.getLogger(__name__)

_IGNORED = -100
"""transformers' label for a token that has no loss."""

_Example = tuple[list[int], ...]
"""The ids of a prompt and of its response, and in an episode of each further observation and action.

A checkpoint knows its examples by their repr, so this is a plain tuple.
"""


class SftReport(FitReport):
    too_long: int
    """The problems that were left out for passing the limit on tokens."""


def fine_tune(
    model: Model,
    tokenizer: Tokenizer,
    problems: Iterable[Problem],
    task: Task,
    settings: Training,
    seed: int,
    out: Path,
) -> SftReport:
    """Trains on each problem's `solution`, with no loss on the prompt, and saves the model in `out`.

    With an environment, the steps of a `solution` are played as actions, and the observations have no loss either.
    Of several ranks on one machine, only the first reads `problems`.
    """
    limit = settings.length_limit(context_length(model.config))
    encode = _encode_episodes if task.environment else _encode
    too_long = 0

    def make_examples() -> Iterator[_Example]:
        nonlocal too_long
        rows = read_all(problems)
        for chunk in in_chunks(rows):
            for example in encode(chunk, task, tokenizer):
                if sum(map(len, example)) <= limit:
                    yield example
                else:
                    too_long += 1
        if too_long:
            logger.warning("Left out %d of %d examples, which pass %d tokens.", too_long, len(rows), limit)

    with shared_examples(make_examples) as examples:
        report = fit(model, examples, _collate, _loss, settings, seed, out)
    if is_first_rank():
        with naming_a_full_disk(out):
            tokenizer.save_pretrained(out)
            _copy_processor(model, out)
        shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return {**report, "too_long": too_long}


def _encode(problems: Sequence[Problem], task: Task, tokenizer: Tokenizer) -> list[_Example]:
    texts = [(task.render(problem.problem, tokenizer), _worked_solution(problem)) for problem in problems]
    prompts = many_ids(tokenizer, (prompt for prompt, _ in texts), special=True)
    responses = many_ids(tokenizer, (response for _, response in texts))
    return [(prompts[prompt], [*responses[response], tokenizer.eos_token_id]) for prompt, response in texts]


def _encode_episodes(problems: Sequence[Problem], task: Task, tokenizer: Tokenizer) -> list[_Example]:
    scripts = [(problem, _actions(problem, task)) for problem in problems]
    transcripts = Transcripts(task, tokenizer)
    examples = []
    for (problem, actions), (episode, texts) in zip(scripts, play(task, scripts, tokenizer), strict=True):
        if len(episode.turns) < len(actions):
            raise DataError(
                f"the worked solution of problem {problem.id} has {len(actions)} steps, but {task.environment} ends "
                f"after {len(episode.turns)}: the task's step_rule must cut it into the policy's actions"
            )
        examples.append(tuple(transcripts.pieces(texts[:-1])))
    return examples


def _actions(problem: Problem, task: Task) -> list[str]:
    if isinstance(problem, Solution):
        return problem.steps
    return [step if task.stops_turn(step) else step.rstrip() for step in task.split(_worked_solution(problem))]


def _worked_solution(problem: Problem) -> str:
    if not problem.solution:
        raise DataError(f"problem {problem.id} has no worked `solution` to fine-tune on")
    return problem.solution


def _collate(examples: list[_Example]) -> dict[str, torch.Tensor]:
    ids = [torch.tensor(list(chain(*example))) for example in examples]
    labels = [
        torch.tensor([token if place % 2 else _IGNORED for place, piece in enumerate(example) for token in piece])
        for example in examples
    ]
    return {
        "input_ids": pad_sequence(ids, batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=_IGNORED),
    }


def _loss(model: Model, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """Returns the mean cross-entropy of the responses' tokens. No other place gets logits."""
    if getattr(unwrapped(model).config, "output_router_logits", False):  # A mixture of experts adds a loss of its own.
        with_experts: torch.Tensor = model(**batch, use_cache=False).loss
        return with_experts
    next_tokens = batch["labels"][:, 1:]
    supervised = next_tokens != _IGNORED
    logits, rows = logits_at(model, batch["input_ids"], supervised.nonzero().T)
    return -logits.log_softmax(-1)[rows, next_tokens[supervised]].mean()


def _copy_processor(model: Model, out: Path) -> None:
    """Copies the files that vLLM and OpenRLHF need for a model that also reads images."""
    if not (hasattr(model.config, "vision_config") and model.name_or_path):
        return
    for name in PROCESSOR_FILES:
        file = saved_file(model.name_or_path, name)
        if file:
            shutil.copyfile(file, out / name)
