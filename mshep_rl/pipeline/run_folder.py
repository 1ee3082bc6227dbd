"""A run's folder. A stage there counts as done only if it is whole and was made from today's settings and inputs.

A stage writes in `NAME.partial/`, which is renamed `NAME/` once its record is saved. Work that other settings
replace is moved to `superseded/`, and comes back if its settings do.
"""

import json
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mshep_rl import config
from mshep_rl.data import write_json
from mshep_rl.errors import ConfigError, refuse
from mshep_rl.pipeline import earlier_formats, worker
from mshep_rl.pipeline.plan import plan
from mshep_rl.pipeline.recipe import CONFIG_FILE, STAGE_RECIPE_FILE, Recipe
from mshep_rl.pipeline.results import Outcome
from mshep_rl.pipeline.stage import TRIAL_FOLDER, Stage
from mshep_rl.pipeline.stage_record import (
    KEEP_EDITS,
    Settings,
    StageRecord,
    check_servers,
    describe_files,
    differences,
    fingerprint,
    result_files,
    settings_of,
    still_hold,
)
from mshep_rl.runtime import credentials
from mshep_rl.runtime.files import locked, naming_a_full_disk
from mshep_rl.runtime.machine import versions

_SETTINGS_FILE = ".settings.json"
"""The file in an unfinished stage's folder that has the settings which its work was begun with."""
_FINGERPRINT_FILE = ".fingerprint"
"""The file in which earlier releases saved a hash of those settings instead."""


class RunFolder:
    """A run's folder, as it stands to one recipe."""

    def __init__(self, root: str | Path, recipe: Recipe) -> None:
        self.root = Path(root).expanduser().resolve()
        self.recipe = recipe

    def check(self) -> None:
        """Refuses a folder that holds something else, since a run moves and replaces whatever has its stages' names.

        It also refuses edited files. Only the user knows whether a change is an edit to build on, or a copy gone wrong.
        """
        existing = next(path for path in (self.root, *self.root.parents) if path.exists())
        if not existing.is_dir():
            raise ConfigError(f"--out {existing} is a file: name a new folder")
        file = self.root / CONFIG_FILE
        saved = config.read_yaml(file) if file.is_file() else {}
        if "libraries" in saved and saved.get("format_version") != 1:
            raise ConfigError(f"{self.root} has the format version {saved.get('format_version')}; this release reads 1")
        if "libraries" not in saved and any(path.name != TRIAL_FOLDER for path in self.root.glob("[!.]*")):
            raise ConfigError(f"--out {self.root} is not empty, and is not a run folder: name a new one")
        questions = [self._question_about_edits(stage) for stage in plan(self.recipe)]
        refuse([question for question in questions if question])

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Locks the folder for one run, and saves its resolved recipe."""
        with locked(self.root / CONFIG_FILE, f"another `mshep run` is using {self.root}"):
            config.save(self.recipe.as_saved() | {"libraries": versions()}, self.root / CONFIG_FILE)
            (self.root / "logs").mkdir(exist_ok=True)
            yield

    def partial(self, name: str) -> Path:
        """Returns the folder in which a stage writes until it has finished."""
        return self.root / f"{name}.partial"

    def current(self, planned: Sequence[Stage]) -> dict[str, StageRecord]:
        """Returns the records of the stages that need not run again, by their names."""
        records: dict[str, StageRecord] = {}
        for stage in planned:
            record = self._usable_record(self.root / stage.name, stage) if stage.needs <= records.keys() else None
            if record:
                records[stage.name] = record
        return records

    def why_again(self, stage: Stage) -> str | None:
        """Says why a stage that was once finished here must run again. Its inputs must be finished."""
        folder = self.root / stage.name
        record = StageRecord.read(folder)
        if not record:
            return None
        damage = record.damage(folder, stage)
        if damage:
            return damage
        saved, now = self._upgraded(record.made_from, folder, stage), self._settings(stage)
        if still_hold(saved, now):
            return record.missing_answers(folder, stage, self.root)
        changes = differences(saved, now) if saved else ""
        return changes or "its inputs have changed"

    def reuse(self, stage: Stage, siblings: Sequence[Path] = ()) -> StageRecord | None:
        """Finds the stage already made this way: here, in `superseded/`, or in a sibling, whose files it hard-links."""
        self._finish_if_its_work_is_done(stage)
        own = self.root / stage.name
        for folder in (own, *sorted(self.root.glob(f"superseded/{stage.name}-*"))):
            record = self._usable_record(folder, stage)
            if record:
                if folder != own:
                    self._install(folder, stage.name)
                return self._accept_edits(stage, record)
        for sibling in siblings:
            record = self._usable_record(sibling / stage.name, stage)
            if record:
                return self._accept_edits(stage, self._link_from(sibling / stage.name, stage, record))
        return None

    def begin(self, stage: Stage) -> Settings:
        """Prepares the folder that the stage writes in, with any work that it can resume. Returns its settings."""
        partial, settings = self.partial(stage.name), self._settings(stage)
        check_servers(settings)
        self._put_away_unfinished(stage)
        for superseded in sorted(self.root.glob(f"superseded/{stage.name}.partial-*")):
            if stage.resumes and self._was_begun_for(superseded, stage):
                superseded.rename(partial)
                break
        partial.mkdir(exist_ok=True)
        write_json(partial / _SETTINGS_FILE, settings)
        config.save(self.recipe.as_saved(), partial / STAGE_RECIPE_FILE)
        return settings

    def finish(self, name: str, settings: Settings, outcome: Outcome, seconds: float = 0.0) -> Path | None:
        """Saves the stage's record, and gives it its final name. Returns where an earlier version was moved to.

        Nothing is removed before that, so that the next run can finish the stage if this one fails to.
        """
        partial = self.partial(name)
        files = [str(path.relative_to(partial)) for path in result_files(partial)]
        record = StageRecord(
            format_version=2,
            fingerprint=fingerprint(settings),
            settings=settings,
            files=files,
            written=describe_files(partial, files),
            report=outcome.report,
            warnings=outcome.warnings,
            seconds=round(seconds, 1),
            working_seconds=round(outcome.working_seconds, 3),
            device=outcome.device,
        )
        with naming_a_full_disk(self.root):
            record.save(partial)
            superseded = self._install(partial, name)
        for file in (_SETTINGS_FILE, _FINGERPRINT_FILE, worker.EVENTS_FILE):
            (self.root / name / file).unlink(missing_ok=True)
        return superseded

    def _settings(self, stage: Stage) -> Settings:
        return dict(credentials.without_secrets(settings_of(stage, self.root)))

    def _upgraded(self, saved: Settings | str, folder: Path, stage: Stage) -> Settings | None:
        """Returns a folder's saved settings in today's form, or None if it has only a hash that no longer holds."""
        if isinstance(saved, str):
            settings = earlier_formats.version_1_settings(folder, stage.name, saved, self.recipe, self.root)
        else:
            settings = earlier_formats.upgraded(saved, self._settings(stage))
        return None if settings is None else dict(credentials.without_secrets(settings))

    # Finished stages

    def _usable_record(self, folder: Path, stage: Stage) -> StageRecord | None:
        """Returns the folder's record, if the folder is whole and holds what the stage would make from our inputs."""
        record = StageRecord.read(folder)
        if not record or not still_hold(self._upgraded(record.made_from, folder, stage), self._settings(stage)):
            return None
        if record.damage(folder, stage) or record.missing_answers(folder, stage, self.root):
            return None
        return record

    def _question_about_edits(self, stage: Stage) -> str | None:
        folder = self.root / stage.name
        record = StageRecord.read(folder)
        if not record or record.breakage(folder, stage) or (folder / KEEP_EDITS).exists():
            return None
        edited = record.edited_files(folder, stage)
        if not edited:
            return None
        return (
            f"{folder / edited[0]} is not as the stage {stage.name} wrote it. If that is your edit, "
            f"run `touch {shlex.quote(str(folder / KEEP_EDITS))}`, and later stages will use it. "
            "Otherwise restore the file, or delete it to have the stage run again"
        )

    def _link_from(self, folder: Path, stage: Stage, record: StageRecord) -> StageRecord:
        """Links a sibling's stage into this folder, without the secrets that an earlier release saved in it."""
        self._put_away_unfinished(stage)
        partial = Path(shutil.copytree(folder, self.partial(stage.name), copy_function=_link))
        recipe_file = partial / STAGE_RECIPE_FILE
        recipe = config.read_yaml(recipe_file) if recipe_file.is_file() else {}
        if credentials.hidden(recipe) != recipe:
            credentials.remember(recipe)
            # Version 1's hash cannot be worked out again from a recipe that has lost its secrets.
            settings = self._upgraded(record.made_from, folder, stage)
            redacted = credentials.redacted(record.model_dump(exclude_unset=True))
            record = StageRecord.model_validate(redacted | {"settings": settings})
            record.save(partial)
            config.save(recipe, recipe_file)
        self._install(partial, stage.name)
        return record

    def _accept_edits(self, stage: Stage, record: StageRecord) -> StageRecord:
        """Records a stage's files as they now are, if the user has asked to keep their edits."""
        folder = self.root / stage.name
        if not (folder / KEEP_EDITS).exists():
            return record
        warnings = list(record.warnings)
        for name in record.edited_files(folder, stage):
            warning = f"{name} was edited after the stage wrote it. The metrics are from before."
            if warning not in warnings:
                warnings.append(warning)
        record = record.model_copy(update={"warnings": warnings, "written": describe_files(folder, record.files)})
        record.save(folder)
        (folder / KEEP_EDITS).unlink()
        return record

    def _install(self, folder: Path, name: str) -> Path | None:
        """Gives a folder the stage's name. Returns where the folder that had that name was moved to."""
        target, superseded = self.root / name, None
        if target.exists():
            places = (self.root / "superseded" / f"{name}-{number}" for number in count(1))
            superseded = next(place for place in places if not place.exists())
            superseded.parent.mkdir(exist_ok=True)
            target.rename(superseded)
        folder.rename(target)
        return superseded

    # Unfinished stages

    def _finish_if_its_work_is_done(self, stage: Stage) -> None:
        """Finishes a stage whose worker ended, but whose record a full disk or a kill kept from being saved."""
        partial = self.partial(stage.name)
        mark = _mark_of(partial)
        if not mark or not self._was_begun_for(partial, stage):
            return
        outcome = worker.read_outcome(partial)
        if outcome:
            seconds = (partial / worker.EVENTS_FILE).stat().st_mtime - mark.stat().st_mtime
            self.finish(stage.name, self._settings(stage), outcome, max(seconds, 0))

    def _was_begun_for(self, partial: Path, stage: Stage) -> bool:
        """Says whether an unfinished folder has today's settings."""
        mark = _mark_of(partial)
        if mark is None:
            return False
        saved = json.loads(mark.read_bytes()) if mark.name == _SETTINGS_FILE else mark.read_text()
        if isinstance(saved, str) and saved in earlier_formats.version_2_fingerprints(stage, self.root):
            return True
        return still_hold(self._upgraded(saved, partial, stage), self._settings(stage))

    def _put_away_unfinished(self, stage: Stage) -> None:
        """Clears the stage's unfinished folder. Work that can be resumed may have taken days, so that is kept."""
        partial = self.partial(stage.name)
        mark = _mark_of(partial)
        if stage.resumes and mark:
            superseded = self.root / "superseded" / f"{stage.name}.partial-{fingerprint(mark.read_text())[:12]}"
            superseded.parent.mkdir(exist_ok=True)
            partial.rename(superseded)
        shutil.rmtree(partial, ignore_errors=True)


def _mark_of(partial: Path) -> Path | None:
    """Returns the file that says which settings an unfinished stage was begun with."""
    marks = (partial / _SETTINGS_FILE, partial / _FINGERPRINT_FILE)
    return next(filter(Path.is_file, marks), None)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(source, target)
