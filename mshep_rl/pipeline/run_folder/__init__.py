"""A run's folder. A stage there counts as done only if it is whole and was made from today's settings and inputs.

- `folder` begins, finishes and reuses stages.
- `record` is a finished stage's stage.json, and finds the files that no longer match it.
- `settings` lists what a stage depends on, and says what has changed.
- `earlier_formats` recognises what earlier releases saved in place of that list.
"""

from mshep_rl.pipeline.run_folder.folder import RunFolder

__all__ = ["RunFolder"]
