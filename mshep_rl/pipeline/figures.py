# FORWARDS
from mshep_rl.pipeline.results import Metrics as Figures  # noqa
from mshep_rl.pipeline.results import Verification as Verification
from mshep_rl.pipeline.results import Gain as Gain
from mshep_rl.pipeline.results import RewardModelMetrics as RewardModelFigures  # noqa
from mshep_rl.pipeline.results import TrainingMetrics as TrainingFigures  # noqa
from mshep_rl.pipeline.results import SampleMetrics as SampleFigures  # noqa
from mshep_rl.pipeline.results import LabelMetrics as LabelFigures  # noqa
from mshep_rl.pipeline.results import VerifyMetrics as VerifyFigures  # noqa
from mshep_rl.pipeline.results import AuditMetrics as AuditFigures  # noqa
from mshep_rl.pipeline.results import PpoMetrics as PpoFigures  # noqa
from mshep_rl.pipeline.results import RolloutMetrics as RolloutFigures  # noqa
from mshep_rl.pipeline.results import EvaluateMetrics as EvaluateFigures  # noqa
