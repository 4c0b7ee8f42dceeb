"""Telling kinds of device apart among the rows of one input, by their fields or by a field that names their type."""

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

_ALIKE = 0.7  # the share of two sensors' fields that both must have, to be of one kind
_ALIKE_WITHOUT_SENSORS = 0.5  # the same for two rows that may be of one sensor
_MOST_TYPES = 50
_LONGEST_NAME = 30  # characters
_TIME_PARTS = {name for part in ("year", "month", "day", "hour", "minute", "second") for name in PARTS[part].names[:1]}


class Sender(NamedTuple):
    """The rows of one sensor and one type. If rows name no sensor, all with the same fields count as one sender's."""

    sensor: str  # empty if the rows name none
    type: str  # empty if the rows name none
    fields: frozenset[str]  # that hold a value in any of the rows, apart from key, time, type and envelope
    rows: Ints


class Senders(NamedTuple):
    """The senders of a table, with the columns that told them apart."""

    each: list[Sender]
    sensor_column: str | None
    type_column: str | None


@dataclass
class DeviceKind:
    """Senders that can share one tuning."""

    fields: set[str]
    when: dict[str, str]  # the column that names their type, with its value. It is empty if there is none
    senders: list[Sender] = field(default_factory=list)

    @property
    def rows(self) -> Ints:
        """The rows of all its senders, in their order."""
        return np.sort(np.concatenate([sender.rows for sender in self.senders]))


def senders_in(table: Table, keys_beside: Sequence[str] = ()) -> Senders:
    """Return a table's senders. `keys_beside` has each row's sensor, if that came outside the table, as on Kafka."""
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
    """Return the kinds of device among some senders. The kind with the most rows comes first."""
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
    """Return whether a sender may be of the kind that has these fields. It may leave any of them out."""
    least = _ALIKE if sender.sensor else _ALIKE_WITHOUT_SENSORS
    return sender.fields <= fields or likeness(sender.fields, fields) >= least


def likeness(one: frozenset[str], other: set[str]) -> float:
    """Return the share of the fields in either set that are in both."""
    return len(one & other) / max(len(one | other), 1)


def is_measured(name: str) -> bool:
    """Return whether a column may hold what a device measures, as far as its name says."""
    own = name.rpartition(".")[2]
    return not (is_named_like_a_key(own) or is_named_like_a_type(own) or is_part_of_a_time(own))


def is_part_of_a_time(name: str) -> bool:
    """Return whether a column is named like a time, or like its year or another of its parts."""
    return is_named_like_a_time(name) or name.casefold() in _TIME_PARTS


def rows_of_kind(table: Table, rows: Ints, known: Collection[str] = ()) -> Table:
    """Return some rows of a mixed table without the other kinds' columns, which are empty and not `known` there."""
    if isinstance(table, RecordTable):
        return RecordTable([table.records[row] for row in rows.tolist()])
    own = table.take(rows)
    return ColumnTable(
        {name: as_arrow(own.column(name)) for name in own.names if name in known or _is_filled(own, name).any()}
    )


def name_for(kind: DeviceKind, input: str, others: Iterable[str], taken: Collection[str]) -> str:
    """Return a name for a further kind's stream. It ends in its type, or in a field that is not among `others`."""
    word = next(iter(kind.when.values()), None) or min(kind.fields - set(others) or kind.fields, default="other")
    name = input + KIND_MARK + (re.sub(r"[^A-Za-z0-9_-]+", "", word.rpartition(".")[2])[:_LONGEST_NAME] or "other")
    names = (name, *(f"{name}{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def _types_are_kinds(senders: Sequence[Sender]) -> bool:
    """Return whether the column of types tells devices apart. In a long table it names the quantities instead."""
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
