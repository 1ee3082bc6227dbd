"""OpenRLHF's prompt dataset and sampler, which here send the agent an `Assignment` with each prompt."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ray
from datasets import Dataset
from openrlhf.datasets import PromptDataset
from openrlhf.trainer.ppo_utils.experience import Experience
from openrlhf.trainer.ppo_utils.samples_generator import SamplesGenerator
from openrlhf.utils.deepspeed import DeepspeedStrategy
from openrlhf.utils.utils import get_tokenizer

from mshep_rl.config import RawConfig
from mshep_rl.errors import DataError
from mshep_rl.models import Tokenizer, prompt_ids, text_tokenizer
from mshep_rl.ppo.openrlhf.arguments import Arguments
from mshep_rl.ppo.openrlhf.whole_batches import WholeBatchGenerator
from mshep_rl.ppo.rollout import Assignment, RolloutSettings, problem_record
from mshep_rl.records import Problem
from mshep_rl.scoring.stock import is_templated


class ProblemDataset(PromptDataset):
    """The prompts, each with an `Assignment` as its label. `PromptDataset` keeps only the templated text."""

    def __init__(
        self, dataset: Dataset, tokenizer: Tokenizer, strategy: DeepspeedStrategy, input_template: str | None = None
    ) -> None:
        args = strategy.args
        _check_columns(dataset, args)
        super().__init__(dataset, tokenizer, strategy, input_template)
        self._settings: RolloutSettings = args.mshep.rollout
        self._problems: list[Problem] = []
        room = args.data.max_len - (args.rollout.max_new_tokens or 1)
        tokenizer = text_tokenizer(tokenizer)
        for index, row in enumerate(dataset):
            try:
                problem = _bare_problem(row, args.data.input_key)
                self._problems.append(problem_record(problem, self.labels[index], row, self._settings))
                if self._settings.kinds and is_templated(problem):
                    raise ValueError("it is already in a chat template, so give the bare text in a column `problem`")
                # OpenRLHF would cut the prompt's start, and the PRM would judge a problem that the policy never saw.
                length = len(prompt_ids(tokenizer, self.prompts[index]))
                if length > room:
                    raise ValueError(
                        f"it has {length} tokens, but --data.max_len minus --rollout.max_new_tokens leaves {room}"
                    )
            except ValueError as error:
                raise DataError(f"prompt {index + 1} ({str(row[args.data.input_key])[:60]!r}): {error}") from None

    def grade_only(self) -> None:
        """Takes the scorers out of the assignments. Evaluation reads correctness alone, and need not wait for them."""
        self._settings = replace(self._settings, urls={}, functions={}, completions=0)

    def __getitem__(self, index: int) -> tuple[str, str, Assignment, object]:
        source, prompt, label, images = super().__getitem__(index)
        return source, prompt, Assignment(row=self._problems[index], settings=self._settings, label=label), images


def _check_columns(dataset: Dataset, args: Arguments) -> None:
    for flag in ("input_key", "label_key"):
        column = getattr(args.data, flag)
        if column and column not in dataset.column_names:
            raise DataError(f"--data.{flag} is {column}, but the prompts' columns are {dataset.column_names}")
    if not args.data.apply_chat_template and len(dataset) and isinstance(dataset[0][args.data.input_key], list):
        raise DataError(f"`{args.data.input_key}` holds chat turns, so add --data.apply_chat_template")


def _bare_problem(row: RawConfig, input_key: str) -> str:
    """Returns the row's input, or its last user's turn. The column `problem` comes first if it is a part of that."""
    text = row[input_key]
    if isinstance(text, list):  # These are chat turns.
        text = next((turn.get("content") for turn in reversed(text) if turn.get("role") == "user"), None)
    if isinstance(text, list):  # These are a turn's texts and images.
        text = "".join(part.get("text") or "" for part in text)
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"there is no text, and no user's turn, under `{input_key}`")
    problem = row.get("problem")
    if isinstance(problem, str) and problem.strip() and problem.strip() in text:
        return problem
    return text


class StepSamplesGenerator(WholeBatchGenerator):
    """A sampler that sends the tokenizer by its name, and that can make a run repeat for its seed."""

    def __init__(self, original: SamplesGenerator) -> None:
        super().__init__(original)
        use_fast = not self.args.data.disable_fast_tokenizer
        self.tokenizer = _TokenizerByName(self.args.actor.model_name_or_path, use_fast=use_fast)

    def _generate_vllm(self, *args: Any, **options: Any) -> tuple[list[Experience], int, bool]:
        """Sorts a repeatable run's groups by their tokens, since Ray hands them back in any order."""
        rollouts, consumed, exhausted = super()._generate_vllm(*args, **options)
        if self.args.mshep.rollout.repeatable:
            size = self.group_size(options)
            groups = [rollouts[start : start + size] for start in range(0, len(rollouts), size)]
            rollouts = [rollout for group in sorted(groups, key=_digest) for rollout in group]
        return rollouts, consumed, exhausted

    def _dispatch_prompts_to_vllm(
        self, prompts: list[str], labels: list[object], **options: Any
    ) -> list[ray.ObjectRef]:
        """Sends the prompts. In a repeatable run, the engine starts only once it has every request."""
        if not (isinstance(labels[0], Assignment) and labels[0].settings.repeatable):
            return list(super()._dispatch_prompts_to_vllm(prompts, labels, **options))
        (engine,) = self.vllm_engines
        ray.get(engine.pause_generation.remote())
        pending = super()._dispatch_prompts_to_vllm(prompts, labels, **options)
        requests = len(prompts) * self.group_size(options)
        while ray.get(engine.get_num_unfinished_requests.remote()) < requests:
            failed, _ = ray.wait(pending, timeout=0.005)  # While the engine is paused, only a failure can end.
            if failed:
                break
        ray.get(engine.resume_generation.remote())
        return list(pending)


def _digest(group: list[Experience]) -> bytes:
    return hashlib.sha256(b"".join(rollout.sequences.numpy().tobytes() for rollout in group)).digest()


@dataclass(frozen=True)
class _TokenizerByName:
    """A name that unpickles as its tokenizer, which each engine loads once.

    OpenRLHF's `_dispatch_prompts_to_vllm` pickles the whole tokenizer anew for every prompt.
    """

    name: str
    use_fast: bool

    def __reduce__(self) -> tuple[Callable[[str, bool], Tokenizer], tuple[str, bool]]:
        return _load_tokenizer, (self.name, self.use_fast)


@cache
def _load_tokenizer(name: str, use_fast: bool) -> Tokenizer:
    return get_tokenizer(name, None, "left", use_fast=use_fast)
