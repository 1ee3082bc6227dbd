"""The table of labelling methods. Each has one file here, which nothing else imports.

`labeling/interface.py` says how to write one.
"""

from mshep_rl.labeling.interface import A_USERS_FUNCTION, Method
from mshep_rl.labeling.methods.consensus import ByConsensus
from mshep_rl.labeling.methods.function import ByUsersFunction
from mshep_rl.labeling.methods.judge import ByJudge
from mshep_rl.labeling.methods.monte_carlo import ByMonteCarlo
from mshep_rl.labeling.methods.nli import ByNli
from mshep_rl.labeling.methods.oracle import ByOracle
from mshep_rl.labeling.methods.outcome import ByOutcome
from mshep_rl.labeling.methods.rest_mcts import ByRestMcts
from mshep_rl.labeling.methods.rule import ByRule

METHODS: dict[str, type[Method]] = {
    "monte_carlo": ByMonteCarlo,
    "outcome": ByOutcome,
    "oracle": ByOracle,
    "rule": ByRule,
    "nli": ByNli,
    "judge": ByJudge,
    "consensus": ByConsensus,
    "rest_mcts": ByRestMcts,
    A_USERS_FUNCTION: ByUsersFunction,
}
