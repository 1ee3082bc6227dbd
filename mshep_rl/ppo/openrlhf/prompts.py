"""The prompts of a run, each with the `Assignment` that our agent needs as its label."""

from dataclasses import replace
from typing import Any

from datasets import Dataset
from openrlhf.datasets import PromptDataset
from openrlhf.datasets.utils import blending_datasets
from openrlhf.utils.deepspeed import DeepspeedStrategy

from mshep_rl.config import RawConfig
from mshep_rl.data.seeds import SEEDS, seed_row, seeds_in
from mshep_rl.errors import DataError
from mshep_rl.models import Tokenizer, prompt_ids, text_tokenizer
from mshep_rl.ppo.openrlhf.arguments import Arguments
from mshep_rl.ppo.rollout import Assignment, RolloutSettings, problem_record
from mshep_rl.records import Problem
from mshep_rl.scoring.stock import is_templated


def load_prompts(names: str, shares: str | None, strategy: DeepspeedStrategy, *args: Any, **options: Any) -> Dataset:
    """Returns the rows that OpenRLHF loads, or those of a Gymnasium environment's seeds."""
    if not names.startswith(SEEDS):
        return blending_datasets(names, shares, strategy, *args, **options)
    data = strategy.args.data
    rows = map(seed_row, seeds_in(names)[: data.max_samples])
    return Dataset.from_list([row | {data.input_key: row["problem"]} for row in rows])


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
