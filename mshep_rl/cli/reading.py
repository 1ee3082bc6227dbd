# FORWARDS
from mshep_rl.cli.arguments import Neutral as Neutral  # noqa
from mshep_rl.cli.arguments import SOURCE as SOURCE  # noqa
from mshep_rl.cli.arguments import ColumnFlags as ColumnFlags  # noqa
from mshep_rl.cli.arguments import NeutralFlag as NeutralFlag  # noqa
from mshep_rl.cli.arguments import reading_from as reading_from  # noqa
