"""Holds the rows of `labels.csv` as users write them, and checks and converts them into labels."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from cleanlane.errors import InputError, located, quoted, suggest
from cleanlane.labels.label import FOREVER, Label, Verdict
from cleanlane.labels.periods import seconds_of
from cleanlane.schema.model import Schema, match_names

_MAY_BE_THOUSANDS = re.compile(r"[1-9]0*,\d{3}\b")
_DISAGREEMENTS = {
    frozenset({Verdict.SOUND, Verdict.FAULTY}),
    frozenset({Verdict.SOUND, Verdict.MAINTENANCE}),
    frozenset({Verdict.FAULTY, Verdict.MAINTENANCE}),
    frozenset({Verdict.DRIFT}),
}


@dataclass(frozen=True, kw_only=True)
class LabelRow:
    """One row of `labels.csv`, as the user wrote it and not yet checked.

    The cells are kept as text, so that the file can be written back as it was given.
    """

    stream: str = ""
    key: str = ""
    column: str = ""
    start: str = ""
    end: str = ""
    verdict: str = ""
    note: str = ""
    start_offset: str = ""
    end_offset: str = ""
    others: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # cells of the user's own columns
    place: str = field(default="the new verdict", compare=False)  # names the row in error messages

    def described(self, usual_stream: str) -> dict[str, str]:
        """Return the row's fields as a dictionary, with an `id` that is a hash of those fields.

        A row that names no stream gets `usual_stream`.
        """
        own = {name: getattr(self, name) for name in FIELDS} | {"stream": self.stream or usual_stream}
        return {"id": hashlib.sha256(json.dumps(own).encode()).hexdigest()[:16], **own}


FIELDS = tuple(own.name for own in fields(LabelRow) if own.compare)


class LabelEntry(NamedTuple):
    """A row of `labels.csv`, paired with the checked `Label` that it stands for."""

    row: LabelRow
    label: Label


def entries_of(rows: Iterable[LabelRow], schema: Schema, added: Collection[str] = ()) -> list[LabelEntry]:
    """Check one stream's label rows, and return each row paired with its parsed `Label`.

    `added` names the columns that first appeared after tuning, which labels may name too. Raises `InputError` if a row
    is invalid, or if two rows contradict each other.
    """
    columns = [*(column.name for column in schema.numbers), *added]
    entries = []
    for row in rows:
        with located(row.place):
            entries.append(LabelEntry(row, _label_of(row, schema, columns)))
    _check_agreement(entries)
    return entries


def unknown_sensors(entries: Iterable[LabelEntry], known: Collection[str]) -> list[str]:
    """Return a message for the user about each label row that names a sensor which is not in `known`."""
    return [
        f"{row.place}: no sensor {quoted(label.key)} is known. "
        + (suggest(label.key, sorted(known)) if any(known) else "The stream has no key, so leave it empty.")
        for row, label in entries
        if label.key is not None and label.key not in known
    ]


def _label_of(row: LabelRow, schema: Schema, columns: Sequence[str]) -> Label:
    word = row.verdict.casefold()
    if word not in list(Verdict):
        raise InputError(f"{quoted(row.verdict)} is no verdict. {suggest(row.verdict, Verdict)}")
    verdict = Verdict(word)
    column = match_names([row.column], columns).get(row.column)
    if row.column and column is None:
        raise InputError(f"{quoted(row.column)} is no column of numbers. {suggest(row.column, columns)}")

    start = seconds_of(row.start, "start", schema.time) if row.start else -FOREVER
    end = seconds_of(row.end, "end", schema.time, ends_a_day=True) if row.end else FOREVER
    if verdict is Verdict.RECALIBRATED:
        if not row.start:
            raise InputError("a recalibration has no start. Give the time at which it was done.")
        end = end if row.end else seconds_of(row.start, "start", schema.time, ends_a_day=True)
    if end < start:
        raise InputError(f"it ends at {quoted(row.end)}, before its start at {quoted(row.start)}. Swap them.")

    if verdict is not Verdict.DRIFT:
        if row.start_offset or row.end_offset:
            raise InputError(f'the verdict "{verdict}" has no offsets. Leave them empty, or make it "drift".')
        return Label(verdict, row.key or None, column, start, end, row.note)
    if not (row.start and row.end and row.end_offset and column) or (schema.key and not row.key) or start == end:
        raise InputError("a drift needs one sensor and column, a start, a later end, and an end_offset. Give them all.")
    offsets = _number(row.start_offset or "0", "start_offset"), _number(row.end_offset, "end_offset")
    return Label(verdict, row.key or None, column, start, end, row.note, *offsets)


def _number(text: str, name: str) -> float:
    try:
        if math.isfinite(number := float(text if _MAY_BE_THOUSANDS.search(text) else text.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise InputError(f"{name} cannot be {quoted(text)}. Write a number such as -0.25.")


def _check_agreement(entries: Sequence[LabelEntry]) -> None:
    """Raise `InputError` if two labels conflict on the same sensor and column in overlapping periods.

    Sound, faulty and maintenance conflict with each other, and a drift conflicts with another drift. Periods that share
    only an instant do not overlap, unless one of the periods is no more than that instant.
    """
    open_by_key: Mapping[str | None, list[LabelEntry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.label.start, -entry.label.end)):
        label = entry.label
        for key in list(open_by_key) if label.key is None else (label.key, None):
            still_open = open_by_key[key]
            still_open[:] = [other for other in still_open if other.label.end >= label.start]
            for other in still_open:
                overlaps = other.label.end > label.start or label.start == label.end
                disagrees = frozenset({label.verdict, other.label.verdict}) in _DISAGREEMENTS
                if overlaps and disagrees and other.label.is_about(label.key, label.column):
                    raise InputError(
                        f'{entry.row.place} says "{label.verdict}" of a time for which {other.row.place} says '
                        f'"{other.label.verdict}". Shorten or remove one of them. '
                        f"They are {_in_words(entry.row)}, and {_in_words(other.row)}."
                    )
        open_by_key[label.key].append(entry)


def _in_words(row: LabelRow) -> str:
    subject = (
        f"{quoted(row.column) if row.column else 'all columns'} of {quoted(row.key) if row.key else 'all sensors'}"
    )
    return f'"{row.verdict}" on {subject} from {row.start or "the start"} until {row.end or "further notice"}'
