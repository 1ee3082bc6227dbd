"""A run folder. A stage counts as done only when it is whole and was made from today's settings and inputs."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mshep_rl import config, credentials
from mshep_rl.atomic import locked
from mshep_rl.data import write_json, write_text
from mshep_rl.errors import ConfigError
from mshep_rl.libraries import versions
from mshep_rl.pipeline import version_1
from mshep_rl.pipeline.fingerprints import Settings, differences, fingerprint, settings_of
from mshep_rl.pipeline.receipts import RECEIPT_FILE, RECIPE_FILE, Receipt, missing_files, read_receipt, result_files
from mshep_rl.pipeline.recipe import Recipe
from mshep_rl.pipeline.stage import TRIAL_FOLDER, Stage

CONFIG_FILE, RESULTS_FILE, _MARK_FILE = "config.yaml", "results.json", ".fingerprint"


class RunFolder:
    def __init__(self, root: str | Path, recipe: Recipe) -> None:
        self.root, self.recipe = Path(root).expanduser().resolve(), recipe

    def check(self) -> None:
        """Refuses a folder that holds something else, since a run moves and replaces what has its stages' names."""
        if not (existing := next(path for path in (self.root, *self.root.parents) if path.exists())).is_dir():
            raise ConfigError(f"--out {existing} is a file: name a new folder")
        path = self.root / CONFIG_FILE
        saved = config.read_yaml(path) if path.is_file() else {}
        if "libraries" in saved and saved.get("format_version") != 1:
            raise ConfigError(f"{self.root} has the format version {saved.get('format_version')}; this release reads 1")
        if "libraries" not in saved and any(path.name != TRIAL_FOLDER for path in self.root.glob("[!.]*")):
            raise ConfigError(f"--out {self.root} is not empty, and is not a run folder: name a new one")

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Locks the folder for one run, and saves its resolved recipe."""
        with locked(self.root / CONFIG_FILE, f"another `mshep run` is using {self.root}"):
            config.save(self.recipe.as_saved() | {"libraries": versions()}, self.root / CONFIG_FILE)
            (self.root / "logs").mkdir(exist_ok=True)
            yield

    @property
    def secrets(self) -> dict[str, str]:
        """The environment in which a stage's worker finds the secrets that its recipe.yaml leaves out."""
        return credentials.handed_on(self.recipe.as_saved())

    def partial(self, name: str) -> Path:
        return self.root / f"{name}.partial"

    def current(self, planned: Sequence[Stage]) -> dict[str, Receipt]:
        """Returns the receipts of the stages that need not run again."""
        receipts: dict[str, Receipt] = {}
        for stage in planned:
            if stage.needs <= receipts.keys() and (receipt := self._fitting(self.root / stage.name, stage)):
                receipts[stage.name] = receipt
        return receipts

    def why_again(self, stage: Stage) -> str | None:
        """Says why a stage that was once finished here must run again. Its inputs must be finished."""
        folder = self.root / stage.name
        if not (receipt := read_receipt(folder)):
            return None
        if missing := missing_files(folder, receipt):
            return f"its file {missing[0]} is missing"
        before = self._saved_settings(folder, stage, receipt)
        return (before and differences(before, settings_of(stage, self.root))) or "its inputs have changed"

    def reuse(self, stage: Stage, siblings: Sequence[Path] = ()) -> Receipt | None:
        """Finds the stage already made this way: here, in `superseded/`, or in a sibling, whose files it hard-links."""
        name = stage.name
        for folder in (self.root / name, *sorted(self.root.glob(f"superseded/{name}-*"))):
            if receipt := self._fitting(folder, stage):
                if folder != self.root / name:
                    self._install(folder, name)
                return receipt
        for sibling in siblings:
            if receipt := self._fitting(sibling / name, stage):
                self._put_away_unfinished(name)
                self._install(Path(shutil.copytree(sibling / name, self.partial(name), copy_function=_link)), name)
                return receipt
        return None

    def begin(self, stage: Stage) -> Settings:
        """Prepares the folder that the stage writes in, with any work that it can resume. Returns its settings."""
        partial, settings = self.partial(stage.name), settings_of(stage, self.root)
        self._put_away_unfinished(stage.name)
        for earlier in sorted(self.root.glob(f"superseded/{stage.name}.partial-*/{_MARK_FILE}")):
            mark = earlier.read_text()
            if (
                mark == fingerprint(settings)
                or self._saved_settings(earlier.parent, stage, {"fingerprint": mark}) == settings
            ):
                earlier.parent.rename(partial)
                break
        partial.mkdir(exist_ok=True)
        if stage.resumes:
            write_text(partial / _MARK_FILE, [fingerprint(settings)])
        config.save(self.recipe.as_saved(), partial / RECIPE_FILE)
        return settings

    def finish(self, name: str, settings: Settings, receipt: Receipt) -> Path | None:
        """Gives the stage its final name. Returns where an earlier version of it was moved to."""
        partial = self.partial(name)
        (partial / _MARK_FILE).unlink(missing_ok=True)
        files = [str(path.relative_to(partial)) for path in result_files(partial)]
        made_from = {"format_version": 2, "fingerprint": fingerprint(settings), "settings": settings}
        write_json(partial / RECEIPT_FILE, made_from | receipt | {"files": files})
        return self._install(partial, name)

    def _fitting(self, folder: Path, stage: Stage) -> Receipt | None:
        """Returns the folder's receipt, if the folder is whole and holds what the stage would make from our inputs."""
        receipt = read_receipt(folder)
        if not receipt or missing_files(folder, receipt):
            return None
        return receipt if self._saved_settings(folder, stage, receipt) == settings_of(stage, self.root) else None

    def _saved_settings(self, folder: Path, stage: Stage, receipt: Receipt) -> Settings | None:
        if "settings" in receipt:
            return dict(receipt["settings"])
        return version_1.upgrade(folder, stage.name, receipt["fingerprint"], self.recipe, self.root)

    def _put_away_unfinished(self, name: str) -> None:
        """Work that can be resumed may have taken days, so it is kept for a return to its settings."""
        partial = self.partial(name)
        if (mark := partial / _MARK_FILE).is_file():
            aside = self.root / "superseded" / f"{name}.partial-{mark.read_text()[:12]}"
            aside.parent.mkdir(exist_ok=True)
            partial.rename(aside)
        shutil.rmtree(partial, ignore_errors=True)

    def _install(self, folder: Path, name: str) -> Path | None:
        target, aside = self.root / name, None
        if target.exists():
            aside = next(path for n in count(1) if not (path := self.root / "superseded" / f"{name}-{n}").exists())
            aside.parent.mkdir(exist_ok=True)
            target.rename(aside)
        folder.rename(target)
        return aside


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(source, target)
