"""Work in this process. tests/live has Ray workers."""

from contextlib import contextmanager

from mshep_rl.data.resumable import UnitResult
from mshep_rl.generation.workers import distribute


def events_from(first):
    """Returns what happens when the units "abc" are processed from the index `first` on."""
    events = []

    @contextmanager
    def load():
        events.append("load")
        yield "models"
        events.append("close")

    def process(models, units, advance):
        for unit in units:
            events.append(unit)
            yield UnitResult([])

    list(distribute(load, process, "abc", shard_size=1)(first, lambda amount: None))
    return events


def test_the_models_are_loaded_once_for_the_remaining_units():
    assert events_from(1) == ["load", "b", "c", "close"]


def test_nothing_is_loaded_if_no_unit_remains():
    assert events_from(3) == []
