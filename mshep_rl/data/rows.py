# FORWARDS
from mshep_rl.data.sources import DELIMITERS as DELIMITERS
from mshep_rl.data.sources import PARQUET as PARQUET
from mshep_rl.data.sources import read_rows as read_rows
