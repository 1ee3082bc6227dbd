"""Audits the PRM, and PPO's shaping, on the validation candidates. It gives the run's one verdict on them."""

import logging
from contextlib import ExitStack, suppress
from typing import ClassVar

from mshep_rl import auditing
from mshep_rl.auditing.audit import EDITED
from mshep_rl.auditing.results import UNJUDGED, distrusts_the_prm
from mshep_rl.config import RawConfig
from mshep_rl.data import read_solutions, write_json
from mshep_rl.errors import MshepError, RunError
from mshep_rl.models.footprint import Footprint
from mshep_rl.pipeline.results import AuditMetrics
from mshep_rl.pipeline.stage import Job, Output, Preview, Tokens
from mshep_rl.pipeline.stages.scoring import ScoringStage
from mshep_rl.records import Pooling
from mshep_rl.scoring.loading import score_kind
from mshep_rl.shaping import Shaping
from mshep_rl.shaping.settings import Advantage

logger = logging.getLogger(__name__)

AUDIT_FILE = "audit.json"
_TOKENS_AT_ONCE = 16_384
_VARIANTS = 19
"""About how many edited versions of a solution are scored."""
_ALL_EMPTY = f"{UNJUDGED}: every candidate is empty."


def audited_part(shaping: Shaping) -> Shaping:
    """Returns what an audit depends on. A change to the rest, such as the KL term, does not rerun it."""
    advantage = Advantage() if shaping.advantage.user_estimator else shaping.advantage
    return Shaping(step=shaping.step, turns=shaping.turns, terminal=shaping.terminal, advantage=advantage)


class AuditStage(ScoringStage):
    """Audits the scorers and the shaping on candidates that already have their scores."""

    candidates: Output
    shaping: Shaping | None
    """PPO's shaping. None where PPO does not use the PRM's scores."""
    pooling: Pooling = "min"
    stops_ppo: bool = False
    """Whether a PRM that cannot be trusted stops the run."""

    may_change: ClassVar[tuple[str, ...]] = ("stops_ppo",)

    @property
    def functions(self) -> list[str]:
        return [*super().functions, *(self.shaping.functions if self.shaping else ())]

    def gpus(self) -> dict[str, int]:
        return {"the audit": 1}

    def check(self, preview: Preview) -> None:
        self.check_scorers(preview)
        if self.shaping and "prm" in self.given_scorers:
            with suppress(MshepError):  # If it cannot be described, that has just been refused.
                kind = score_kind(self.given_scorers["prm"])
                with preview.refusals.gathering("ppo.shaping: "):
                    self.shaping.check_scores(kind)

    def check_report(self, report: RawConfig) -> None:
        if self.stops_ppo and distrusts_the_prm(report["verdict"]):
            raise RunError(
                f"PPO was not started, because of the audit's verdict. {report['verdict']} The finished stages are "
                "kept. To go on with this PRM anyway, run the same command with ignore_audit=true"
            )

    def footprint(self, preview: Preview) -> Footprint:
        host = sum(size.inference(_TOKENS_AT_ONCE, 1, preview.gpu).host for size in self.scorer_sizes(preview))
        return Footprint(gpu=sum(self.scoring_memory(preview)), host=host)

    def tokens(self, preview: Preview) -> Tokens:
        length = sum(preview.lengths(self.task, self.model, self.candidates.stage))
        edited = min(EDITED, preview.sizes[self.candidates.stage]["completions"])
        return Tokens(scored=edited * _VARIANTS * len(self.scorers) * length)

    def run(self, job: Job) -> AuditMetrics:
        rows = read_solutions(job.locate(self.candidates))
        if not any(row.steps for row in rows):
            logger.warning(_ALL_EMPTY)
            return AuditMetrics(passed=False, verdict=_ALL_EMPTY)
        with ExitStack() as stack:
            loaded = {kind: stack.enter_context(self.scoring(job, kind).loaded()) for kind in self.scorers}
            result = auditing.audit(
                rows,
                self.task,
                self.shaping,
                prm=loaded.get("prm"),
                orm=loaded.get("orm"),
                keep_scores=True,
                pooling=None if self.pooling == "min" else self.pooling,  # The candidates record a served PRM's.
            )
        write_json(job.out / AUDIT_FILE, result)
        if not result["passed"]:  # The run's summary gives a verdict that passes.
            logger.warning("%s", result["verdict"])
        found = {key: value for key, value in result.items() if key in AuditMetrics.model_fields}
        return AuditMetrics.model_validate(found | {"auc": result["prm"]["auc"]["mean"]})
