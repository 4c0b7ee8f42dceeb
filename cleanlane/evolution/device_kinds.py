"""Groups the rows of one input into kinds of device, by the fields that they have or by a type field."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from cleanlane.arrays import Ints, Mask
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.cells.keys import numbered, read_keys, rows_by_key
from cleanlane.io.cells.time_parts import PARTS
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Table, as_arrow, as_text
from cleanlane.schema.column_names import (
    is_named_like_a_key,
    is_named_like_a_time,
    is_named_like_a_type,
    is_named_like_values,
    of_the_envelope,
    sensor_column,
)
from cleanlane.stream_names import KIND_MARK

_ALIKE = 0.7  # Two sensors are of one kind if both have at least this share of all their fields.
_ALIKE_WITHOUT_SENSORS = 0.5  # The lower share for rows that name no sensor, and so may come from one sensor.
_MOST_TYPES = 50
_LONGEST_NAME = 30  # characters
_TIME_PARTS = {name for part in ("year", "month", "day", "hour", "minute", "second") for name in PARTS[part].names[:1]}


class Sender(NamedTuple):
    """The rows of a batch that come from one sensor and name one device type, with the fields that they fill.

    Senders are the units that are grouped into kinds of device. If records name no sensor, all records with the same
    fields count as one sender. `rows` holds indices into the batch.
    """

    sensor: str  # empty if the rows name none
    type: str  # empty if the rows name none
    fields: frozenset[str]  # The fields with a value in any of the rows, apart from key, time, type and envelope.
    rows: Ints


class Senders(NamedTuple):
    """A table's rows grouped by sensor and device type, with the names of the columns that gave sensor and type.

    `each` has one `Sender` for each group of rows. A column's name is None if the table has no such column.
    """

    each: list[Sender]
    sensor_column: str | None
    type_column: str | None


@dataclass
class DeviceKind:
    """A group of sensors (senders) that are so alike that they can share one stream and one tuning.

    `fields` is the union of the senders' measured fields. If a type column defines the kind, `when` maps that column to
    the kind's value in it.
    """

    fields: set[str]
    when: dict[str, str]  # Maps the column that names the senders' type to its value. Empty if there is none.
    senders: list[Sender] = field(default_factory=list)

    @property
    def rows(self) -> Ints:
        """The indices of all the batch's rows that belong to this kind of device, in ascending order."""
        return np.sort(np.concatenate([sender.rows for sender in self.senders]))


def senders_in(table: Table, keys_beside: Sequence[str] = ()) -> Senders:
    """Group a table's rows by sensor and device type, and return the groups with the fields that each one fills.

    The sensor column and the type column are recognised by their names. `keys_beside` gives each row's sensor if that
    came outside the table, as the key of a Kafka message does. It is used only if the table has no sensor column.
    """
    names = [name for name in table.names if name not in of_the_envelope(table.names)]
    by_sensor = sensor_column(names)
    by_type = next(filter(is_named_like_a_type, names), None)
    nothing: list[str] = [""] * len(table)
    # Two kinds may name their sensors in different fields.
    spelled = [as_text(table.column(name)) for name in names if is_named_like_a_key(name.rpartition(".")[2])]
    own = pc.coalesce(as_text(table.column(by_sensor)), *spelled) if by_sensor else list(keys_beside or nothing)
    sensor_of_row, sensors = read_keys(own)
    type_of_row, types = read_keys(table.column(by_type) if by_type else nothing)
    measured = [name for name in names if is_measured(name)]
    is_filled = np.array([_is_filled(table, name) for name in measured]).reshape(len(measured), len(table))
    grouping = [sensor_of_row, type_of_row]
    if "" in sensors and isinstance(table, RecordTable):  # an empty cell of a CSV file says nothing of its sender
        shapes = np.unique(is_filled, axis=1, return_inverse=True)[1].ravel()
        grouping.append(np.where(sensor_of_row == sensors.index(""), shapes, -1))
    each = []
    for rows in rows_by_key(numbered(*grouping)[0]):
        fields = frozenset(measured[place] for place in np.flatnonzero(is_filled[:, rows].any(axis=1)).tolist())
        each.append(Sender(sensors[sensor_of_row[rows[0]]], types[type_of_row[rows[0]]], fields, rows))
    return Senders(each, by_sensor, by_type)


def kinds_among(senders: Senders) -> list[DeviceKind]:
    """Group senders (the rows of each sensor) into kinds of device, and return the kind with the most rows first.

    Senders are grouped by their type column if that column tells devices apart, and otherwise by how alike their fields
    are.
    """
    by_type = senders.type_column if _types_are_kinds(senders.each) else None
    kinds: list[DeviceKind] = []
    for sender in sorted(senders.each, key=lambda sender: (-len(sender.fields), -len(sender.rows))):
        when = {by_type: sender.type} if by_type and sender.type else {}
        alike = (kind for kind in kinds if kind.when == when and (when or is_alike(sender, kind.fields)))
        kind = max(alike, key=lambda kind: likeness(sender.fields, kind.fields), default=None)
        if kind is None:
            kinds.append(kind := DeviceKind(set(), when))
        kind.fields |= sender.fields
        kind.senders.append(sender)
    return sorted(kinds, key=lambda kind: -sum(len(sender.rows) for sender in kind.senders))


def is_alike(sender: Sender, fields: set[str]) -> bool:
    """Return whether a sensor's rows (a sender) may belong to the kind of device that has these `fields`.

    The sender fits if it has no field beyond `fields`, however many it leaves out. It also fits if the two sets have at
    least 70% of all their fields in common, or 50% if the rows name no sensor.
    """
    least = _ALIKE if sender.sensor else _ALIKE_WITHOUT_SENSORS
    return sender.fields <= fields or likeness(sender.fields, fields) >= least


def likeness(one: frozenset[str], other: set[str]) -> float:
    """Return the Jaccard similarity of two sets of field names: the share of all their fields that are in both."""
    return len(one & other) / max(len(one | other), 1)


def is_measured(name: str) -> bool:
    """Return whether a column may hold a measurement, because it is not named like a key, a type or a time."""
    own = name.rpartition(".")[2]
    return not (is_named_like_a_key(own) or is_named_like_a_type(own) or is_part_of_a_time(own))


def is_part_of_a_time(name: str) -> bool:
    """Return whether a column is named like a timestamp, or like a part of one such as the year or the hour."""
    return is_named_like_a_time(name) or name.casefold() in _TIME_PARTS


def rows_of_kind(table: Table, rows: Ints, known: Collection[str] = ()) -> Table:
    """Return the given rows of a table that mixes kinds of device, without the columns of the other kinds.

    A column is dropped if it is empty in all these rows and its name is not in `known`. Records keep just their own
    fields.
    """
    if isinstance(table, RecordTable):
        return RecordTable([table.records[row] for row in rows.tolist()])
    own = table.take(rows)
    return ColumnTable(
        {name: as_arrow(own.column(name)) for name in own.names if name in known or _is_filled(own, name).any()}
    )


def name_for(kind: DeviceKind, input: str, others: Iterable[str], taken: Collection[str]) -> str:
    """Return an unused stream name for a further kind of device in an input, such as "readings~meter".

    An input is a topic or an HTTP route, and has one stream for each kind of device. The name is the input's name
    followed by the kind's value in the type column, such as "meter". A kind without a type uses one of its fields
    instead, preferably one that is not among the other kinds' fields in `others`. A number is appended if the name is
    already `taken`.
    """
    word = next(iter(kind.when.values()), None) or min(kind.fields - set(others) or kind.fields, default="other")
    name = input + KIND_MARK + (re.sub(r"[^A-Za-z0-9_-]+", "", word.rpartition(".")[2])[:_LONGEST_NAME] or "other")
    names = (name, *(f"{name}{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def _types_are_kinds(senders: Sequence[Sender]) -> bool:
    """Return whether the values in a table's type column, such as `type`, stand for different kinds of device.

    Each of `senders` holds the rows of one sensor with one type. In a long table, which has one row for each value,
    such a column names the quantities instead. The types count as kinds if they differ in their fields. Types with
    equal fields count if each sensor has one type, and there are several fields of which none has a generic name such
    as `value`. More than 50 types never count as kinds.
    """
    fields: dict[str, set[str]] = {}
    for sender in senders:
        fields.setdefault(sender.type, set()).update(sender.fields)
    if len(fields) > _MOST_TYPES:
        return False
    first, *others = fields.values()
    if any(first != other for other in others):
        return True
    has_one_type_each = len({sender.sensor for sender in senders}) == len(senders)
    return has_one_type_each and len(first) > 1 and not any(map(is_named_like_values, first))


def _is_filled(table: Table, name: str) -> Mask:
    cells = table.column(name)
    if isinstance(cells, list):
        return np.array([cell is not None for cell in cells], dtype=bool)
    return pc.not_equal(as_text(cells), "").fill_null(False).to_numpy(zero_copy_only=False)
