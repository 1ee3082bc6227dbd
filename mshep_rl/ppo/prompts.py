"""OpenRLHF's prompt dataset, with labels that also carry the bare problem."""

from typing import Any

from openrlhf.datasets import PromptDataset

from mshep_rl.data.formats import gold_answer
from mshep_rl.errors import DataError
from mshep_rl.models import prompt_ids
from mshep_rl.ppo.rollout import Label


class ProblemDataset(PromptDataset):
    def __init__(self, dataset: Any, tokenizer: Any, strategy: Any, input_template: str | None = None) -> None:
        super().__init__(dataset, tokenizer, strategy, input_template)
        args = strategy.args
        room = args.data.max_len - (args.rollout.max_new_tokens or 1)
        for index, row in enumerate(dataset):
            # Stock would cut the prompt's start, and the PRM would judge a problem that the policy never saw.
            if (length := len(prompt_ids(tokenizer, self.prompts[index]))) > room:
                raise DataError(
                    f"prompt {index + 1} has {length} tokens, "
                    f"but --data.max_len less --rollout.max_new_tokens leaves {room}"
                )
            if (answer := gold_answer(self.labels[index])) is None:
                raise DataError(f"prompt {index + 1} has no gold answer under `{args.data.label_key}`")
            self.labels[index] = Label(problem=bare_problem(row, args.data.input_key), answer=answer).model_dump_json()


def bare_problem(row: dict[str, Any], input_key: str) -> str:
    """The row's `problem` if it has one; else its input, or the last user's turn of that."""
    source = row.get("problem") or row[input_key]
    if isinstance(source, str):
        return source
    return str([turn["content"] for turn in source if turn["role"] == "user"][-1])
