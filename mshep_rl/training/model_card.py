"""The README.md of a reward model's folder, in the hub's form."""

import json
from pathlib import Path
from typing import Any

from mshep_rl.data import write_text
from mshep_rl.scoring.card import CARD_FILE, Card
from mshep_rl.training.settings import RewardTraining

_TEMPLATE = """\
---
library_name: transformers
tags: [mshep-rl, {kind}, reward-model]
---

# {title} reward model

Trained with mshep-rl, by the method of [Math-Shepherd](https://arxiv.org/abs/2312.08935), from {base}.
{meaning}

```bash
mshep score FOLDER solutions.jsonl --out scored.jsonl
mshep serve FOLDER --port 8000
```

It loads with `AutoModelForCausalLM`. Its input is BOS (if the tokenizer has one), the problem, `after_problem`, then
each stripped step with its `tag`, joined by `separator`. Encode each piece alone.
{readout} `{card_file}` holds:

```json
{card}
```

## Training and validation

```json
{report}
```
"""
_MEANINGS = {
    "prm": "It scores each step. With Monte-Carlo labels, a score estimates whether the solution so far can still "
    "reach the right answer, not whether the step is logically right.",
    "orm": "It scores a whole solution, at its last tag, by how likely its final answer is to be right.",
    "implicit": "It learnt from outcomes alone. Its step scores add up to the log-odds that the answer is right.",
}
_READOUTS = {
    "labels": "A score is the softmax over the label tokens at a tag's last token.",
    "likelihood": "A step's score is the product of the probabilities of its tokens and its tag's.",
    "implicit": "A step's score is `beta` times the log of its probability over that under the model in `reference/`.",
}
_CAUTION = " That is the mean of a Beta distribution. `mshep` takes `caution` of its standard deviations off."


def write_model_card(out: Path, card: Card, base: str | Path, settings: RewardTraining, report: dict[str, Any]) -> None:
    text = _TEMPLATE.format(
        kind=card.kind,
        title="Process" if card.kind == "prm" else "Outcome",
        base=f"`{Path(base).name if Path(base).is_dir() else base}`",
        meaning=_MEANINGS["implicit" if card.is_implicit else card.kind],
        readout=_READOUTS[settings.encoding.readout] + (_CAUTION if card.encoding and card.encoding.caution else ""),
        card_file=CARD_FILE,
        card=card.model_dump_json(indent=2, exclude_none=True),
        report=json.dumps({"settings": settings.model_dump(exclude={"encoding"}), **report}, indent=2),
    )
    write_text(out / "README.md", [text])
