"""Compares two tunings of a stream, or two lanes, by cleaning the same batches with both.

A comparison stores nothing and publishes nothing.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from cleanlane.evolution.tracker import Tracker
from cleanlane.io.table import Record, Table
from cleanlane.labels.label import Labels
from cleanlane.pipeline.changelog.records import log_records
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.sequencer import Sequencer
from cleanlane.workspace.state import TunedStream
from service.jobs.envelopes import read_with_envelopes
from service.jobs.records import Message
from service.workers.work import warm_up_lanes

DIFFERENCE_FIELDS = ("row", "key", "time", "column", "old", "present", "present_flag", "other", "other_flag", "reason")


@dataclass
class Side:
    """One side of a comparison: a lane of one tuning, with its own sensor state and running totals."""

    stream: TunedStream
    lane: str
    flags: Counter[str] = field(default_factory=Counter)  # how many cells of the change logs have each flag
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self.stream.lane(self.lane)  # refuses an unknown lane
        warm_up_lanes(self.stream)
        self.tracker = Tracker(self.stream, stores=False)
        self._sequencer = Sequencer()

    def log_of(self, batch: Table, messages: Sequence[Message], labels: Labels) -> dict[tuple[int, str | None], Record]:
        """Clean the next batch on this side's lane, and return its change log entries by (row, column).

        An entry about a whole row has the column None. The call also advances this side's sensor state, and adds to its
        flag counts and processor seconds.
        """
        is_gathered = bool(messages) and messages[0].format is None
        adaptation, table = self.tracker.adapt(batch, is_gathered=is_gathered)
        stream = adaptation.stream
        readings = read_with_envelopes(table, stream.schema, messages)
        context = self._sequencer.advance(adaptation.lanes, readings, stream.schema, labels=labels)
        started = time.process_time()
        changes = clean_batch(stream.lane(self.lane), table, readings, stream.schema, context, stream.version)
        self.seconds += time.process_time() - started
        log = log_records(changes, table, stream.schema)
        self.flags.update(entry["flag"] for entry in log if entry["column"] is not None)
        return {(entry["row"], entry["column"]): entry for entry in log}


class TuningComparison:
    """Cleans the same batches with two tunings or two lanes, and finds the cells that come out differently.

    Both sides start with no sensor history, and get the same batches and the same labels.
    """

    def __init__(self, present: Side, other: Side, labels: Labels) -> None:
        self.present = present
        self.other = other
        self.rows = 0
        self.differing: Counter[str] = Counter()  # how many cells have differed so far, by column
        self._labels = labels

    def add(self, batch: Table, messages: Sequence[Message] = ()) -> list[Record]:
        """Clean the next batch on both sides, and return a record for each cell whose value or flag differs.

        Each record has the keys in `DIFFERENCE_FIELDS`. Row numbers run on from one batch to the next.
        """
        present, other = (side.log_of(batch, messages, self._labels) for side in (self.present, self.other))
        differences = []
        for cell in sorted(present.keys() | other.keys(), key=lambda cell: (cell[0], cell[1] or "")):
            entry = other.get(cell) or present[cell]
            outcomes = _outcome(present.get(cell), entry), _outcome(other.get(cell), entry)
            if outcomes[0] != outcomes[1]:
                place = entry["row"] + self.rows, entry["key"], entry["time"], entry["column"], entry["old"]
                values = (*place, *outcomes[0], *outcomes[1], entry["reason"])
                differences.append(dict(zip(DIFFERENCE_FIELDS, values, strict=True)))
                self.differing[cell[1] or "(whole rows)"] += 1
        self.rows += len(batch)
        return differences


def _outcome(entry: Record | None, either: Record) -> tuple[object, str]:
    """Return the value and the flag that one side of a comparison outputs for a cell.

    `entry` is that side's change log entry for the cell, or None if the side left the cell alone. In that case the raw
    value is taken from `either`, the entry of whichever side has one. A side is one of the two tunings or lanes
    compared.
    """
    if entry is None:
        return either["old"], "missing" if either["old"] is None else "good"
    return entry["new" if entry["applied"] else "old"], entry["flag"]
