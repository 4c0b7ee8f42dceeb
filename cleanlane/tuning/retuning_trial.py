"""Compares a new tuning with the tuning in force, on the readings that the new tuning has learned from."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.faults import Fault, Flag
from cleanlane.io.cells.keys import rows_by_key
from cleanlane.io.table import Table
from cleanlane.labels.label import Labels
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.schema.readings import Readings
from cleanlane.sequencer import Sequencer
from cleanlane.tuning.probe import probe
from cleanlane.workspace.state import TunedStream

_PROBED_CELLS = 100_000  # Short faults are planted in so many cells from the end of the table.
_MOST_PROBES = 10  # a small table is probed several times, with other faults each time
_LASTING_LENGTH = 100  # readings of a planted lasting fault
_LASTING_OF_EACH_KIND = 12
_OFFSET = 8  # standard deviations
# The two leeways allow for chance, since few faults are planted. The leeway for short faults is a difference in F.
_LEEWAY_FOR_SHORT = 0.05
_LEEWAY_FOR_LASTING = 0.1  # a share of the lasting faults that the tuning in force finds
_FEW_DOUBTS = 0.005  # of the cells
_LASTING_FAULTS: tuple[Callable[[Floats, float], Floats], ...] = (
    lambda values, _: np.full(len(values), values[0]),
    lambda values, _: 10 * values,
    lambda values, spread: values + _OFFSET * spread,
)


class TuningScore(NamedTuple):
    """A record of how one tuning did on a table: how many cells it flags, and how it copes with planted faults.

    `doubted` is the share of the cells that `thorough` doubts or changes. `error_left` is the share of the error of
    planted short faults that it leaves. `lasting_found` is the number of planted lasting faults that the health tests
    find.
    """

    doubted: float  # the share of the cells that `thorough` doubts or changes
    error_left: float  # F, of planted short faults
    lasting_found: int  # how many of the planted lasting faults health finds

    def __str__(self) -> str:
        return (
            f"doubts {self.doubted:.2%} of the values, leaves {self.error_left:.0%} of the error of planted short "
            f"faults, and finds {self.lasting_found} planted lasting faults"
        )

    def beats(self, present: "TuningScore", *, knows_more: bool) -> bool:
        """Return whether this score is good enough for its tuning to replace the `present` tuning.

        The new tuning must do about as well on planted faults, and must flag or change fewer of the table's own
        readings.

        A tuning from a small sample has most of its health tests off, and so flags next to nothing. `knows_more` says
        that the new tuning has learned from a much larger sample, or from more quantities. It is then enough that it
        flags or changes at most 0.5% of the cells.
        """
        finds_as_many = (
            self.error_left <= present.error_left + _LEEWAY_FOR_SHORT
            and self.lasting_found >= (1 - _LEEWAY_FOR_LASTING) * present.lasting_found
        )
        return finds_as_many and (self.doubted < present.doubted or (knows_more and self.doubted <= _FEW_DOUBTS))


def trial_of(stream: TunedStream, table: Table, labels: Labels, present: TunedStream) -> TuningScore:
    """Score the tuning `stream` on a table, both as the table is and with faults planted in it.

    The planted faults depend only on the table and on the columns of `present`, the tuning in force. So the scores of
    two tunings can be compared.
    """
    readings = stream.schema.read(table)
    context = Sequencer().advance(stream, readings, stream.schema, labels=labels)
    changes = clean_batch(stream.lane("thorough"), table, readings, stream.schema, context)
    doubted = np.count_nonzero((changes.fault != Fault.MISSING) & (changes.flag != Flag.MISSING))
    return TuningScore(
        doubted=int(doubted) / max(int(np.count_nonzero(~np.isnan(readings.as_sent))), 1),
        error_left=_error_left(stream, table, present),
        lasting_found=_lasting_found(stream, readings, [column.name for column in present.schema.measurements]),
    )


def _error_left(stream: TunedStream, table: Table, present: TunedStream) -> float:
    """Return F, the share of the error of planted short faults that the `thorough` lane of `stream` leaves.

    Only the columns that the `present` tuning also has are scored. Errors are measured in the present tuning's standard
    deviations, so that the results for two tunings can be compared.
    """
    if not stream.schema.measurements:
        return 0.0
    sigma = dict(zip((column.name for column in present.schema.measurements), present.sigma.tolist(), strict=True))
    stream = replace(stream, sigma=np.array([sigma.get(column.name, 1.0) for column in stream.schema.measurements]))
    readings = stream.schema.read(table.take(np.arange(len(table))[-_PROBED_CELLS // len(table.names) :]))
    is_shared = np.array([column.name in sigma for column in stream.schema.numbers])
    readings = replace(readings, values=np.where(is_shared[:, None], readings.values, np.nan))
    context = Sequencer().advance(stream, readings, stream.schema)
    seeds = range(min(-(-_PROBED_CELLS // readings.values.size), _MOST_PROBES))
    probes = [probe(stream, stream.lane("thorough"), readings, context, seed) for seed in seeds]
    planted = sum(one.planted for one in probes)
    return sum(one.left for one in probes) / planted if planted else 0.0


def _lasting_found(stream: TunedStream, readings: Readings, columns: list[str]) -> int:
    """Plant lasting faults in the named columns, and return how many of them the stream's health tests find.

    The faults are flat lines, wrong gains and offsets. A fault counts as found if health flags over half of its
    readings, not counting readings that health flagged before the fault was planted.
    """
    if not (columns and stream.health):
        return 0

    def flagged(values: Floats) -> Mask:
        judgements = Sequencer().advance(stream, replace(readings, values=values), stream.schema).judgements
        assert judgements
        return judgements.fault > Fault.MISSING

    was_flagged = flagged(readings.values)
    rng = np.random.default_rng(0)
    sensors = rows_by_key(readings.key_of_row)
    found = 0
    for spoil in _LASTING_FAULTS:
        values = readings.values.copy()
        planted: list[tuple[int, Ints]] = []
        for _ in range(_LASTING_OF_EACH_KIND):
            rows, name, place = sensors[rng.integers(len(sensors))], rng.choice(columns), rng.uniform(0.3, 1)
            if (line := stream.schema.lines.get(name)) is None:
                continue
            rows = rows[~np.isnan(readings.values[line, rows])]
            if len(rows) >= 2 * _LASTING_LENGTH:
                stretch = rows[int(place * (len(rows) - _LASTING_LENGTH)) :][:_LASTING_LENGTH]
                values[line, stretch] = spoil(readings.values[line, stretch], readings.values[line, rows].std())
                planted.append((line, stretch))
        is_found = flagged(values) & ~was_flagged
        found += sum(bool(is_found[line, stretch].mean() > 0.5) for line, stretch in planted)
    return found
