"""The `mshep` command. Each subcommand is a thin call into the package, and loads torch only if it needs it."""

import typer

from mshep_rl.cli import rewards, run, stages
from mshep_rl.cli.console import reported

app = typer.Typer(
    help="Math-Shepherd for OpenRLHF. Try: mshep run lab --out runs/lab",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    *(stages.sample, stages.label, stages.train_rm, stages.score, stages.verify, stages.evaluate),
    *(rewards.serve, rewards.shape),
):
    app.command()(reported()(command))


def main() -> None:
    app(prog_name="mshep")
