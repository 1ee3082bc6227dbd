"""OpenRLHF's prompt dataset, whose labels also carry the bare problem and the agent's settings."""

from dataclasses import replace
from typing import Any

from openrlhf.datasets import PromptDataset

from mshep_rl.errors import DataError
from mshep_rl.models import prompt_ids, text_tokenizer
from mshep_rl.ppo.labels import problem_of
from mshep_rl.ppo.rollout import Assignment, RolloutSettings
from mshep_rl.records import Problem
from mshep_rl.scoring import stock


class ProblemDataset(PromptDataset):
    def __init__(self, dataset: Any, tokenizer: Any, strategy: Any, input_template: str | None = None) -> None:
        args = strategy.args
        for flag in ("input_key", "label_key"):
            if (key := getattr(args.data, flag)) and key not in dataset.column_names:
                raise DataError(f"--data.{flag} is {key}, but the prompts' columns are {dataset.column_names}")
        if not args.data.apply_chat_template and len(dataset) and isinstance(dataset[0][args.data.input_key], list):
            raise DataError(f"`{args.data.input_key}` holds chat turns, so add --data.apply_chat_template")
        super().__init__(dataset, tokenizer, strategy, input_template)
        self._settings: RolloutSettings = args.mshep.rollout
        self._problems: list[Problem] = []
        room = args.data.max_len - (args.rollout.max_new_tokens or 1)
        tokenizer = text_tokenizer(tokenizer)
        for index, row in enumerate(dataset):
            try:
                problem = bare_problem(row, args.data.input_key)
                self._problems.append(problem_of(problem, self.labels[index], row, self._settings))
                if self._settings.kinds and stock.is_templated(problem):
                    raise ValueError("it is already in a chat template, so give the bare text in a column `problem`")
                # Stock would cut the prompt's start, and the PRM would judge a problem that the policy never saw.
                if (length := len(prompt_ids(tokenizer, self.prompts[index]))) > room:
                    raise ValueError(
                        f"it has {length} tokens, but --data.max_len minus --rollout.max_new_tokens leaves {room}"
                    )
            except ValueError as error:
                raise DataError(f"prompt {index + 1} ({str(row[args.data.input_key])[:60]!r}): {error}") from None

    def grade_only(self) -> None:
        """Evaluation reads correctness alone, so it need not wait for a reward model."""
        self._settings = replace(self._settings, urls={}, functions={}, completions=0)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        source, prompt, label, images = super().__getitem__(index)
        return source, prompt, Assignment(self._problems[index], self._settings, label), images


def bare_problem(row: dict[str, Any], input_key: str) -> str:
    """The input, or its last user's turn. The row's `problem` takes its place if it is a part of that."""
    text = row[input_key]
    if isinstance(text, list):
        text = next((turn.get("content") for turn in reversed(text) if turn.get("role") == "user"), None)
    if isinstance(text, list):
        text = "".join(part.get("text") or "" for part in text)
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"there is no text, and no user's turn, under `{input_key}`")
    problem = row.get("problem")
    return problem if isinstance(problem, str) and problem.strip() and problem.strip() in text else text
