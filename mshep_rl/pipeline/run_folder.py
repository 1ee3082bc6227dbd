"""A run folder. A stage counts as done only when it is whole and was made from today's settings and inputs."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mshep_rl import config
from mshep_rl.config.upgrade import upgrade
from mshep_rl.data import write_json
from mshep_rl.errors import ConfigError, refuse
from mshep_rl.pipeline import damage, earlier_formats, worker
from mshep_rl.pipeline.fingerprints import (
    Settings,
    check_servers,
    differences,
    fingerprint,
    settings_of,
    still_hold,
)
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.receipts import RECEIPT_FILE, RECIPE_FILE, Receipt, read_receipt, result_files
from mshep_rl.pipeline.recipe import CONFIG_FILE, Recipe
from mshep_rl.pipeline.stage import TRIAL_FOLDER, Stage
from mshep_rl.runtime import credentials
from mshep_rl.runtime.files import locked, naming_a_full_disk
from mshep_rl.runtime.machine import versions

_BEGUN_WITH_FILE = ".settings.json"
"""In an unfinished stage's folder: the settings that its work was begun with."""
_FINGERPRINT_FILE = ".fingerprint"
"""The hash of those settings, which earlier releases saved in their place."""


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
        refuse([question for stage in plan(self.recipe) if (question := self._about_edits(stage))])

    def _about_edits(self, stage: Stage) -> str | None:
        """Only the user knows whether a changed file is an edit to build on, or a copy that went wrong."""
        folder = self.root / stage.name
        receipt = read_receipt(folder)
        if not receipt or damage.breakage(folder, receipt, stage):
            return None
        if not (edited := _edits_to_ask_about(folder, receipt, stage)):
            return None
        return (
            f"{folder / edited[0]} is not as the stage {stage.name} wrote it. If that is your edit, "
            f"run `touch {shlex.quote(str(folder / damage.KEEP_EDITS))}`, and later stages will use it. "
            "Otherwise restore the file, or delete it to have the stage run again"
        )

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
        if fault := self._fault(folder, receipt, stage):
            return fault
        before, now = self._saved_settings(folder, stage, receipt), self._settings(stage)
        if still_hold(before, now):
            return damage.lacks_answers(folder, receipt, stage, self.root)
        return (before and differences(before, now)) or "its inputs have changed"

    def reuse(self, stage: Stage, siblings: Sequence[Path] = ()) -> Receipt | None:
        """Finds the stage already made this way: here, in `superseded/`, or in a sibling, whose files it hard-links."""
        name = stage.name
        self._finish_if_its_work_is_done(stage)
        for folder in (self.root / name, *sorted(self.root.glob(f"superseded/{name}-*"))):
            if receipt := self._fitting(folder, stage):
                if folder != self.root / name:
                    self._install(folder, name)
                return self._record_edits(stage, receipt)
        for sibling in siblings:
            if receipt := self._fitting(sibling / name, stage):
                return self._record_edits(stage, self._take(sibling / name, stage, receipt))
        return None

    def _take(self, folder: Path, stage: Stage, receipt: Receipt) -> Receipt:
        """Links a sibling's stage into this folder, without the secrets that an earlier release saved in it."""
        self._put_away_unfinished(stage)
        partial = Path(shutil.copytree(folder, self.partial(stage.name), copy_function=_link))
        if (saved := partial / RECIPE_FILE).is_file():
            recipe = config.read_yaml(saved)
            if credentials.hidden(recipe) != recipe:
                credentials.remember(recipe)
                # Version 1's fingerprint cannot be worked out again from a recipe that has lost its secrets.
                settings = self._saved_settings(folder, stage, receipt)
                receipt = credentials.redacted(receipt) | {"settings": settings}
                write_json(partial / RECEIPT_FILE, receipt)
                config.save(recipe, saved)
        self._install(partial, stage.name)
        return receipt

    def begin(self, stage: Stage) -> Settings:
        """Prepares the folder that the stage writes in, with any work that it can resume. Returns its settings."""
        partial, settings = self.partial(stage.name), self._settings(stage)
        check_servers(settings)
        self._put_away_unfinished(stage)
        for earlier in sorted(self.root.glob(f"superseded/{stage.name}.partial-*")) if stage.resumes else ():
            if self._was_begun_for(earlier, stage):
                earlier.rename(partial)
                break
        partial.mkdir(exist_ok=True)
        write_json(partial / _BEGUN_WITH_FILE, settings)
        config.save(self.recipe.as_saved(), partial / RECIPE_FILE)
        return settings

    def finish(self, name: str, settings: Settings, receipt: Receipt) -> Path | None:
        """Gives the stage its final name. Returns where an earlier version of it was moved to.

        Nothing is removed before that, so that the next run can finish the stage if this one fails to.
        """
        partial = self.partial(name)
        files = [str(path.relative_to(partial)) for path in result_files(partial)]
        made_from = {"format_version": 2, "fingerprint": fingerprint(settings), "settings": settings}
        written = {"files": files, "written": damage.as_written(partial, files)}
        with naming_a_full_disk(self.root):
            write_json(partial / RECEIPT_FILE, made_from | receipt | written)
            aside = self._install(partial, name)
        for file in (_BEGUN_WITH_FILE, _FINGERPRINT_FILE, worker.EVENTS_FILE):
            (self.root / name / file).unlink(missing_ok=True)
        return aside

    def _finish_if_its_work_is_done(self, stage: Stage) -> None:
        """A full disk or a kill may have come between the end of a stage's worker and its receipt."""
        partial = self.partial(stage.name)
        mark = _mark_of(partial)
        if mark and self._was_begun_for(partial, stage) and (outcome := worker.outcome(partial)):
            seconds = (partial / worker.EVENTS_FILE).stat().st_mtime - mark.stat().st_mtime
            self.finish(stage.name, self._settings(stage), outcome | {"seconds": round(max(seconds, 0), 1)})

    def _record_edits(self, stage: Stage, receipt: Receipt) -> Receipt:
        """If the user has asked to keep a stage's edits, makes its files as they now are the ones to hold it to."""
        folder = self.root / stage.name
        if not (folder / damage.KEEP_EDITS).exists():
            return receipt
        warnings = list(receipt.get("warnings", []))
        for name in damage.edited_files(folder, receipt, stage):
            if (warning := f"{name} was edited after the stage wrote it. The figures are from before.") not in warnings:
                warnings.append(warning)
        receipt = receipt | {"warnings": warnings, "written": damage.as_written(folder, receipt["files"])}
        write_json(folder / RECEIPT_FILE, receipt)
        (folder / damage.KEEP_EDITS).unlink()
        return receipt

    def _fitting(self, folder: Path, stage: Stage) -> Receipt | None:
        """Returns the folder's receipt, if the folder is whole and holds what the stage would make from our inputs."""
        receipt = read_receipt(folder)
        if not receipt or not still_hold(self._saved_settings(folder, stage, receipt), self._settings(stage)):
            return None
        if self._fault(folder, receipt, stage) or damage.lacks_answers(folder, receipt, stage, self.root):
            return None
        return receipt

    def _fault(self, folder: Path, receipt: Receipt, stage: Stage) -> str | None:
        if broken := damage.breakage(folder, receipt, stage):
            return broken
        edited = _edits_to_ask_about(folder, receipt, stage)
        return f"its file {edited[0]} has changed" if edited else None

    def _settings(self, stage: Stage) -> Settings:
        return dict(credentials.without_secrets(settings_of(stage, self.root)))

    def _saved_settings(self, folder: Path, stage: Stage, receipt: Receipt) -> Settings | None:
        if "settings" in receipt:
            saved: Settings | None = upgrade(receipt["settings"], self._settings(stage))
        else:
            saved = earlier_formats.version_1_settings(
                folder, stage.name, receipt["fingerprint"], self.recipe, self.root
            )
        return None if saved is None else dict(credentials.without_secrets(saved))

    def _was_begun_for(self, partial: Path, stage: Stage) -> bool:
        """Says whether an unfinished folder has today's settings."""
        mark = _mark_of(partial)
        if mark is None:
            return False
        if mark.name == _BEGUN_WITH_FILE:
            begun_with = {"settings": json.loads(mark.read_bytes())}
        elif mark.read_text() == earlier_formats.version_2_fingerprint(stage, self.root):
            return True
        else:
            begun_with = {"fingerprint": mark.read_text()}
        return still_hold(self._saved_settings(partial, stage, begun_with), self._settings(stage))

    def _put_away_unfinished(self, stage: Stage) -> None:
        """Work that can be resumed may have taken days, so it is kept for a return to its settings."""
        partial = self.partial(stage.name)
        mark = _mark_of(partial)
        if stage.resumes and mark:
            aside = self.root / "superseded" / f"{stage.name}.partial-{fingerprint(mark.read_text())[:12]}"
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


def _mark_of(partial: Path) -> Path | None:
    """Returns the file that says which settings an unfinished stage was begun with."""
    for name in (_BEGUN_WITH_FILE, _FINGERPRINT_FILE):
        if (partial / name).is_file():
            return partial / name
    return None


def _edits_to_ask_about(folder: Path, receipt: Receipt, stage: Stage) -> list[str]:
    return [] if (folder / damage.KEEP_EDITS).exists() else damage.edited_files(folder, receipt, stage)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(source, target)
