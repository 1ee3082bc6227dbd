"""The command `mshep export`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from mshep_rl.cli.arguments import ColumnFlags, Neutral, NeutralFlag, reading_from
from mshep_rl.cli.console import AsJson, print_metrics
from mshep_rl.data import local_file
from mshep_rl.data.sources import PARQUET, files_under, format_suffix
from mshep_rl.errors import ConfigError
from mshep_rl.exporting.labels import export_labels
from mshep_rl.models import adapters
from mshep_rl.pipeline.recipe import CONFIG_FILE
from mshep_rl.scoring.card import CARD_FILE
from mshep_rl.scoring.client import is_url
from mshep_rl.scoring.loading import is_function


def export(
    source: Annotated[str, typer.Argument(help="A reward model from `mshep train-rm`, or solutions with step labels.")],
    out: Annotated[Path, typer.Option(help="The new folder to write.")],
    credit: Annotated[str | None, typer.Option(help="For labels: whose data this is, as the card should say.")] = None,
    column: ColumnFlags = None,
    neutral: NeutralFlag = Neutral.good,
    as_json: AsJson = False,
) -> None:
    """Write a reward model for plain transformers, or labels for `datasets`, with a card. Nothing is uploaded.

    Example: mshep export runs/lab/prm --out lab-prm

    Example: mshep export runs/lab/label --out lab-labels
    """
    if not source.startswith("hub:") and (is_url(source) or is_function(source)):
        raise ConfigError(f"{source} cannot be exported: it is a server or a function, and has no weights here")
    if _is_data(source):
        if (Path(source).expanduser() / CONFIG_FILE).is_file():
            stages = f"{Path(source, 'prm')} or {Path(source, 'label')}"
            raise ConfigError(f"{source} is a whole run: give one of its stages, such as {stages}")
        written = export_labels(source, out, reading_from(column, neutral=neutral), credit)
    elif credit or column or neutral is not Neutral.good:
        raise ConfigError("--credit, --column and --neutral are for labels, not for a reward model")
    else:
        from mshep_rl.exporting.reward_model import export_reward_model

        with redirect_stdout(sys.stderr):  # Saving imports DeepSpeed, which logs to where our metrics go.
            written = export_reward_model(source, out)
    print_metrics(written, as_json)


def _is_data(source: str) -> bool:
    path = local_file(source)
    if path is None:
        return True
    if path.is_dir():
        return not any((path / file).exists() for file in (CARD_FILE, "config.json", adapters.CONFIG_FILE))
    suffix = format_suffix(path)
    return suffix in (".jsonl", ".json", *PARQUET) or (suffix not in (".yaml", ".yml") and bool(files_under(path)))
