# FORWARDS
from mshep_rl.auditing.results import UNJUDGED as UNJUDGED  # noqa
from mshep_rl.auditing.results import verdict as verdict  # noqa
from mshep_rl.auditing.results import distrusts_the_prm as distrusts_the_prm  # noqa
from mshep_rl.auditing.results import tables as tables  # noqa
