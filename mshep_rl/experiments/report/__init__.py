"""report.html: one file that needs no network and runs no script, for a run or an ablation."""

from mshep_rl.experiments.report.page import write_report

__all__ = ["write_report"]
