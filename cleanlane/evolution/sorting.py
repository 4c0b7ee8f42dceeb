"""Splits a batch's rows among the streams of its input, which has one stream for each kind of device.

An input is a topic or an HTTP route on which batches arrive.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.evolution.device_kinds import (
    Sender,
    Senders,
    is_alike,
    is_measured,
    kinds_among,
    likeness,
    rows_of_kind,
    senders_in,
)
from cleanlane.evolution.tracker import Tracker
from cleanlane.io.cells.numbers import read_numbers
from cleanlane.io.table import Table, as_text
from cleanlane.schema.column_names import of_the_envelope

_UNLIKE = 0.5  # A new sensor with at most this share of fields in common with a lone stream may be of another kind.


class Piece(NamedTuple):
    """The rows of a batch that belong to one kind of device, with the name of the stream that cleans that kind.

    `stream` is None for a kind that has not been tuned. `rows` holds the rows' indices in the batch, or is None if the
    piece is the whole batch.
    """

    stream: str | None  # None for a kind that has not been tuned
    table: Table
    rows: Ints | None  # The rows' indices in the batch, or None if the piece is the whole batch.


class Sorter:
    """Splits the batches of one input by kind of device, and assigns each piece to one of the tuned streams.

    An input is a topic or an HTTP route, and has one stream for each kind of device that arrives on it. A sorter may be
    used from several threads.
    """

    def __init__(self, trackers: Mapping[str, Tracker], *, is_learning: bool = False) -> None:
        """Create a sorter, which splits the batches of one input (a topic or an HTTP route) by kind of device.

        `trackers` maps the name of each of the input's tuned streams to the `Tracker` that follows its columns.
        `is_learning` says that new kinds of device are to be expected. Without it, an input with a single stream keeps
        every sensor in that stream, unless the sensor is new and has largely different fields.
        """
        self.trackers = trackers
        self._streams = {name: tracker.store.stream for name, tracker in trackers.items()}
        self._has_types = any(stream.settings.when for stream in self._streams.values())
        self._expects_kinds = is_learning or self._has_types or len(trackers) != 1

    @property
    def names(self) -> tuple[str, ...]:
        """Every column name that any of the input's tuned streams is known to be sent with."""
        return sum((tracker.names for tracker in self.trackers.values()), ())

    def pieces(self, table: Table, keys_beside: Callable[[], Sequence[str]] = tuple) -> list[Piece]:
        """Split a batch into one piece for each kind of device, and return the pieces in the order of their first rows.

        A piece of a kind that has not been tuned has None as its stream. `keys_beside` returns each row's sensor if
        that came outside the table, as the key of a Kafka message does.
        """
        only = next(iter(self.trackers)) if len(self.trackers) == 1 else None
        if not len(table) or (only and not self._has_types and set(table.names).issubset(self.trackers[only].names)):
            return [Piece(only, table, None)]
        senders = senders_in(table, keys_beside())
        fields = {name: _measured(tracker.names) for name, tracker in self.trackers.items()}
        by_stream = defaultdict(list)
        for sender in senders.each:
            by_stream[self._stream_of(sender, senders, fields, table)].append(sender)
        new_kinds = kinds_among(senders._replace(each=by_stream.pop(None))) if None in by_stream else []
        groups = [(name, np.sort(np.concatenate([one.rows for one in own]))) for name, own in by_stream.items()]
        groups += [(None, kind.rows) for kind in new_kinds]
        if len(groups) == 1 and (only or not self.trackers):
            return [Piece(groups[0][0], table, None)]
        pieces = [
            Piece(name, rows_of_kind(table, rows, self.trackers[name].names if name else ()), rows)
            for name, rows in sorted(groups, key=lambda group: group[1][0])
        ]
        pieces[0].table.skipped = [one._replace(row=min(one.row, len(pieces[0].table))) for one in table.skipped]
        return pieces if len(pieces) > 1 else [pieces[0]._replace(rows=None)]

    @cached_property
    def _sensors(self) -> dict[str, set[str]]:
        return {name: stream.sensors for name, stream in self._streams.items()}

    def _stream_of(self, sender: Sender, senders: Senders, fields: Mapping[str, set[str]], table: Table) -> str | None:
        """Return the name of the stream that one sensor's rows (a sender) belong to, or None for a new kind of device.

        The first choice is a stream whose `when` setting names the value that these rows have in their type column.
        Next comes a stream that knows the sensor and shares a field with it, and last the stream whose fields are most
        alike. If the input has one stream and expects no other kinds, that stream takes every sender except a new
        sensor with largely different fields.
        """
        if not self._expects_kinds:
            [name] = fields
            is_another = self._is_plainly_another_kind(sender, senders, name, fields[name])
            return None if is_another and _has_numbers(table.take(sender.rows), sender.fields - fields[name]) else name
        candidates = list(self._streams)
        if senders.type_column and sender.type:
            when = {senders.type_column: sender.type}
            if named := [name for name in candidates if self._streams[name].settings.when == when]:
                return named[0]
            candidates = [name for name in candidates if not self._streams[name].settings.when]
        known = [name for name in candidates if sender.sensor and sender.sensor in self._sensors[name]]
        alike = [name for name in known if sender.fields & fields[name] or not sender.fields]
        alike = alike or [name for name in candidates if is_alike(sender, fields[name])]
        return max(alike, key=lambda name: likeness(sender.fields, fields[name]), default=None)

    def _is_plainly_another_kind(self, sender: Sender, senders: Senders, stream: str, fields: set[str]) -> bool:
        """Return whether a sensor is clearly a different kind of device than the input's only stream.

        The sensor must be new to the stream, bring new fields, and lack some of the stream's `fields`. The two must
        have at least one field in common, but at most half of all their fields. Any other difference is handled as a
        change of the stream's schema, and so is a batch with none of the stream's fields.
        """
        schema = self._streams[stream].schema
        is_named = schema.key_columns and (
            senders.sensor_column is None or schema.key_columns == (senders.sensor_column,)
        )
        is_new = bool(is_named and sender.sensor) and sender.sensor not in self._sensors[stream]
        has_other_fields = bool(sender.fields - fields and fields - sender.fields)
        return is_new and has_other_fields and 0 < likeness(sender.fields, fields) <= _UNLIKE


def _measured(names: Sequence[str]) -> set[str]:
    return set(filter(is_measured, names)).difference(of_the_envelope(names))


def _has_numbers(table: Table, fields: frozenset[str]) -> bool:
    """Return whether any of these fields of a table holds a finite number.

    The sorter asks this because a field with only text, such as a note or a tag, does not make a new kind of device.
    """
    return any(np.isfinite(read_numbers(as_text(table.column(field)), ".").values).any() for field in fields)
