# FORWARDS
from mshep_rl.cli.arguments import Neutral as Neutral  # noqa
from mshep_rl.cli.arguments import SOURCE as SOURCE
from mshep_rl.cli.arguments import ColumnFlags as ColumnFlags
from mshep_rl.cli.arguments import NeutralFlag as NeutralFlag
from mshep_rl.cli.arguments import reading_from as reading_from
