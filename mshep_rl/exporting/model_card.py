"""The README.md of an exported reward model, with a snippet that scores a solution using only transformers."""

import json
import re
from contextlib import suppress

from mshep_rl.exporting.folder import table
from mshep_rl.models import saved_file
from mshep_rl.scoring.card import CARD_FILE, Card
from mshep_rl.scoring.encoding import Encoding

EXAMPLE = ("What is 2 + 3 * 4?", ["3 * 4 = 12", "2 + 12 = 15", "The answer is: 15"])
"""A problem and its steps."""

_TEMPLATE = '''\
---
library_name: transformers
pipeline_tag: token-classification
tags: [mshep-rl, {kind}, reward-model]
---

# {title} reward model

A token classifier with two labels, exported by mshep-rl. As in a PRM from TRL's `PRMTrainer`, label 0 is bad
and label 1 is good. {meaning}

## Scoring

This needs transformers 5. An earlier one may misread `config.json`, and give other scores with no error.

```python
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

name = "."  # This folder, or its name on the hub.
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForTokenClassification.from_pretrained(name, dtype=torch.float32).eval()


def encode(text, as_text=True):
    """In a problem or a step, whatever spells a special token stays text."""
    return tokenizer(text, add_special_tokens=False, split_special_tokens=as_text)["input_ids"]


after_problem = encode({encoding.after_problem!r}, as_text={as_text})
tag = encode({encoding.tag!r}, as_text={as_text})
separator = encode({encoding.separator!r}, as_text={as_text})


def score(problem, steps):
    ids = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    ids += encode(problem.strip()) + after_problem
    positions = []
    for step in {steps}:
        if positions:
            ids += separator
        ids += encode(step.strip()) + tag
        positions.append(len(ids) - 1)
    with torch.no_grad():
        logits = model(torch.tensor([ids], device=model.device)).logits[0, {read}]
    return logits.softmax(-1)[:, 1].tolist()


print(score{example!r})
# It should print about {scores}.
```

Encode each piece alone, since the joined text may give other tokens.{for_turns}

`mshep score` and `mshep_rl.load_scorer` read this folder too, by its `{card_file}`.

## In TRL

TRL reads BOS, the prompt, and each step followed by its `step_separator`. Set that to `{encoding.tag!r}`, and strip
the problem and the steps. {for_trl}

## Training

{facts}

The licences of the base model and of the training data still apply.
'''

_FOR_TURNS = """

It was trained on an agent's episodes. Give each action as a step, opened by what the environment answered to the action
before: `observations[k - 1] + actions[k]`. The problem is the first observation, if there is one."""


def model_card(card: Card, source: str, context_length: int, scores: list[float]) -> str:
    """Returns the README of the export that has this card, and gives these `scores` to the example.

    `source` is the folder or the hub name that it was made from.
    """
    encoding = card.encoding
    assert encoding
    is_prm = card.kind == "prm"
    facts = {
        "step rule": card.step_rule,
        "version of the step rule": card.step_version,
        "pooling of a solution's step scores": card.pooling if is_prm else None,
        "context in tokens": context_length,
    }
    return _TEMPLATE.format(
        kind=card.kind,
        title="Process" if is_prm else "Outcome",
        meaning=(
            "A step's score is the probability of good at the last token of the tag that follows it."
            if is_prm
            else "A solution's one score is the probability of good at its last token."
        ),
        as_text=not encoding.reserved_tokens,
        encoding=encoding,
        steps="steps" if is_prm else 'steps or [""]',
        read="positions" if is_prm else "positions[-1:]",
        example=EXAMPLE,
        scores=[round(score, 4) for score in scores],
        for_turns=_FOR_TURNS if card.turns else "",
        for_trl=_for_trl(encoding),
        card_file=CARD_FILE,
        facts=table(facts | _training_facts(source)),
    )


def _for_trl(encoding: Encoding) -> str:
    """Says what TRL's texts must have added, since its encoding has no `after_problem` and no `separator`."""
    additions = []
    if encoding.after_problem:
        additions.append(f"end the prompt with `{encoding.after_problem!r}`")
    if encoding.separator:
        additions.append(f"open each step but the first with `{encoding.separator!r}`")
    if not additions:
        return "TRL then gives the snippet's tokens."
    return (
        f"Then {', and '.join(additions)}, or the scores will differ. TRL then gives the snippet's tokens, except "
        "where the tokenizer joins such an addition to the text beside it."
    )


def _training_facts(source: str) -> dict[str, object]:
    """Returns what training recorded in the model's own README, which is nothing if that is gone or was rewritten."""
    file = saved_file(source, "README.md")
    text = file.read_text("utf-8", errors="replace") if file else ""
    base = re.search(r"^Trained with mshep-rl.* from `(\w[\w.-]*(?:/[\w.-]+)?)`", text, re.MULTILINE)
    facts: dict[str, object] = {"base model": base[1] if base else None}
    with suppress(ValueError, KeyError):
        report = json.loads(text.rpartition("```json")[2].partition("```")[0])
        facts |= {"training solutions": report["examples"], "updates": report["steps"]}
        facts |= {f"held out: {name}": value for name, value in (report["validation"] or {}).items()}
    return facts
