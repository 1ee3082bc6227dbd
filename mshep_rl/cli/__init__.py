"""The `mshep` command. Each subcommand is a thin call into the package, and loads torch only if it needs it.

`COMMANDS` says which module has each subcommand. They share `arguments.py`, and print through `console.py`.
"""

from pkgutil import resolve_name
from typing import Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

from mshep_rl.errors import printable
from mshep_rl.runtime.credentials import redact
from mshep_rl.runtime.machine import avoid_compiling

COMMANDS = {
    "run": ("run:run", "Run a recipe's stages, from data to PPO."),
    "ablate": ("ablate:ablate", "Run and compare arms × seeds of a recipe."),
    "report": ("ablate:report", "Write a folder's report.html again."),
    "sample": ("labeling:sample", "Sample and grade solutions."),
    "label": ("labeling:label", "Label steps by Monte-Carlo rollouts."),
    "train-rm": ("training:train_rm", "Train a process or an outcome reward model."),
    "score": ("score:score", "Score solutions with a reward model."),
    "verify": ("evaluate:verify", "Compare voting and best-of-N."),
    "evaluate": ("evaluate:evaluate", "Report a policy's accuracy, or a PRM's ProcessBench F1."),
    "search": ("evaluate:search", "Solve problems by step-level beam search."),
    "serve": ("serve:serve", "Serve a reward model over HTTP."),
    "shape": ("shape:shape", "Show the rewards that a shaping config gives one response."),
    "inspect": ("inspect:inspect", "Show what PPO's loss was given, token by token."),
    "audit": ("audit:audit", "Check a PRM and a shaping config before PPO."),
    "convert": ("convert:convert", "Convert other formats to records, and back."),
    "export": ("export:export", "Write a reward model or labels for use without this package."),
    "doctor": ("doctor:doctor", "Say what is missing, and the line that fixes it."),
    "list": ("listing:list_shipped", "List what is found by name, and when to use it."),
}
"""Each subcommand's `module:function` in this package, and its line in `mshep --help`."""

_PLAIN: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}


class _OnDemand(TyperGroup):
    """A group that imports a subcommand only once it is chosen, since importing them all takes most of a second."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        from mshep_rl.cli.console import reported

        name, _, rest = super().resolve_command(ctx, args)
        location, _ = COMMANDS[str(name)]
        function = resolve_name(f"{__name__}.{location}")
        chosen = typer.Typer(**_PLAIN)
        chosen.command(name)(reported()(function))
        return name, get_command(chosen), rest

    def invoke(self, ctx: Any) -> Any:
        """Runs the subcommand, and hides the secrets in a usage error, which quotes the arguments."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            # typer does not export the class of usage errors, so they are known by their fields.
            if hasattr(error, "exit_code") and hasattr(error, "message"):
                error.message = printable(redact(error.message))
            raise


app = typer.Typer(
    cls=_OnDemand, help="Math-Shepherd for OpenRLHF. Try: mshep run lab --out runs/lab", no_args_is_help=True, **_PLAIN
)
for command, (_, summary) in COMMANDS.items():
    app.command(command, short_help=summary)(lambda: None)  # This only lists it. The group finds the real one.


def main() -> None:
    avoid_compiling()
    app(prog_name="mshep")
