"""The formats in which problems and solutions are published. A row's format is recognised by its keys.

`table` lists the formats in the order in which they are tried, and `base` holds their interface. To add a format,
write a class with `matches` and `read`, and `write` if `mshep convert` should offer it, and add one row to the table.

- The formats are in `stepwise`, `prm800k`, `math_shepherd`, `omegaprm` and `responses`.
- `dialects` first gives a row the usual keys, where it differs from a format only in its layout.
- `fields` builds the fields that all formats share, `gold` reads a gold answer, and `cells` reads single values.

Every function here raises ValueError for a bad row, and the reader adds the row's place to the message.
"""

from mshep_rl.data.formats.base import Want
from mshep_rl.data.formats.table import to_record, to_records

__all__ = ["Want", "to_record", "to_records"]
