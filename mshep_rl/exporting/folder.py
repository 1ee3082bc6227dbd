"""What every export shares: a folder that appears whole or not at all, and a card that is safe to publish."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath

from mshep_rl.errors import ConfigError
from mshep_rl.runtime.credentials import redact
from mshep_rl.runtime.files import beside, follow_umask, naming_a_full_disk, reserved


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill, which becomes `out` if the block succeeds. Refuses an `out` that holds files."""
    target = out.expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ConfigError(f"--out {out} exists already")
    partial = beside(target, f"{uuid.uuid4().hex[:8]}.partial")
    with reserved(target):
        try:
            with naming_a_full_disk(target.parent):
                partial.mkdir()
                yield partial
            follow_umask(partial)
            partial.rename(target)  # The system refuses this if `out` has been filled meanwhile.
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def public_name(name: str) -> str:
    """Returns a data set's name on the hub whole, and of a path or a URL only the last part."""
    return name if name.startswith("hub:") else PurePath(redact(name).partition("?")[0]).name


def table(facts: Mapping[str, object]) -> str:
    """Returns the facts that are not None as a Markdown table, without secrets."""
    lines = ["| Fact | Value |", "|---|---|"]
    for name, value in facts.items():
        if value is not None:
            text = f"{value:.4g}" if isinstance(value, float) else str(value)
            cell = redact(text).replace("|", "\\|").replace("\n", "\\n")
            lines.append(f"| {name} | `{cell}` |")
    return "\n".join(lines)
