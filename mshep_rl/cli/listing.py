"""The command `mshep list`, which says what is shipped and when to use it.

A recipe or a shaping says so in the comment on its first line, which is no part of a run's identity.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from mshep_rl import config
from mshep_rl.cli.console import AsJson

_FOLDERS_WITH_USES = ("recipes", "recipes/shaping")
_OTHER_FOLDERS = ("recipes/ablations", "envs", "reward_models")
_HEADINGS = {
    "recipes": "each recipe (mshep run NAME)",
    "recipes/shaping": "each shaping (ppo.shaping=NAME, or --mshep.shaping NAME)",
    "labellers": "each labeller (label.method=NAME)",
}
_USE = "# Use: "
_HACK = "# Shows a hack: "


@dataclass(frozen=True)
class Use:
    """When to use something, or else the hack that it exists to show."""

    use: str
    shows_a_hack: bool = False

    def __str__(self) -> str:
        return f"SHOWS A HACK: {self.use}" if self.shows_a_hack else self.use


def list_shipped(as_json: AsJson = False) -> None:
    """List what is found by name, and say when to use each recipe, shaping config and labeller.

    Example: mshep list
    """
    from mshep_rl.labeling.methods import METHODS

    uses = {folder: {name: _use_of(file) for name, file in _files(folder).items()} for folder in _FOLDERS_WITH_USES}
    uses["labellers"] = {name: Use(method.use) for name, method in METHODS.items()}
    others = {folder: list(_files(folder)) for folder in _OTHER_FOLDERS}
    if as_json:
        names = {kind: list(entries) for kind, entries in uses.items()}
        print(json.dumps({**names, **others, "uses": uses}, default=asdict))
        return
    for kind, entries in uses.items():
        print(f"When to use {_HEADINGS[kind]}:")
        width = max(map(len, entries))
        for name, use in entries.items():
            print(f"  {name:<{width}}  {use}")
        print()
    for folder, found in others.items():
        print(f"{folder}/: {', '.join(found)}")


def _files(folder: str) -> dict[str, Path]:
    return dict(sorted((file.stem, file) for file in config.shipped(folder).glob("*.yaml")))


def _use_of(file: Path) -> Use:
    """Reads a file's first line. One that a user has put in the folder may say nothing."""
    line, _, _ = file.read_text(encoding="utf-8").partition("\n")
    if line.startswith(_HACK):
        return Use(line.removeprefix(_HACK), shows_a_hack=True)
    return Use(line.removeprefix(_USE) if line.startswith(_USE) else "")
