"""A readout is a way to get step scores out of a language model, with the loss that trains it to give them.

To add one, subclass `interface.Readout` in a new file here, and add it to `READOUTS`. `likelihood.py` is the shortest
example. Its name, its settings and its kinds of label then become values and keys of the configs.
"""

from typing import TYPE_CHECKING, Literal

from mshep_rl.scoring.readouts.beta import BetaReadout
from mshep_rl.scoring.readouts.implicit import ImplicitReadout
from mshep_rl.scoring.readouts.interface import Readout
from mshep_rl.scoring.readouts.labels import LabelsReadout
from mshep_rl.scoring.readouts.likelihood import LikelihoodReadout

READOUTS: list[type[Readout]] = [
    LabelsReadout,
    LikelihoodReadout,
    ImplicitReadout,
    BetaReadout,
]
"""Every readout. Of those that an encoding selects, the last is used, so a variant follows the one that it varies."""

LABEL_KINDS = {kind.name: kind for readout in READOUTS for kind in readout.label_kinds}
"""The kinds of label that any readout trains on, by their values of `prm.labels`."""

if TYPE_CHECKING:
    ReadoutName = str
    LabelKindName = str
else:
    ReadoutName = Literal[tuple(readout.name for readout in READOUTS if readout.name)]
    LabelKindName = Literal[tuple(LABEL_KINDS)]
