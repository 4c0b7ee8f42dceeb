"""Decides whether a sample is a long table, with one row for each value, and describes each of its quantities."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.cells.keys import joined_keys, key_and_time_order, numbered, rows_by_key
from cleanlane.io.cells.numbers import Numbers
from cleanlane.schema.column import Column, Kind, SensorColumn
from cleanlane.schema.column_names import is_named_like_a_quantity
from cleanlane.schema.inference.kinds import describe_numbers
from cleanlane.schema.inference.missing_codes import missing_codes
from cleanlane.schema.long_form import LongForm

_MOST_QUANTITIES = 64  # At most this many quantities can be merged into shared wide rows.
# At most this many quantities that do not share rows get a column each. Each column adds to the work on every row.
_MOST_ON_THEIR_OWN = 8
_LEAST_DENSITY = 0.5  # Quantities share wide rows only if they would fill over this share of those rows' cells.
_FEWEST_NUMBERS = 5  # A series needs this many numbers to be described.
_OTHER_SCALE = 10  # Series whose magnitudes differ by more than this factor are taken for different quantities.
_MOSTLY_AT_REST = 0.75
# If this share of the series is in the main column of values, a new series is cleaned in that column too.
_USUAL_SHARE = 0.7


class LongTable(NamedTuple):
    """The parts of a schema that are inferred for a long table, which has one row for each value.

    These are the table's layout, its key columns, the columns for its quantities, and the settings of single sensors.
    """

    form: LongForm
    key_columns: tuple[str, ...]
    quantities: tuple[Column, ...]
    sensors: tuple[SensorColumn, ...]


@dataclass(frozen=True)
class LongSample:
    """A sample that may be a long table, because all its values are in one column.

    A long table has one row for each value, and other columns say which quantity that value is of. The method
    `describe` decides whether the sample is long, and describes its quantities.
    """

    value: str
    numbers: Numbers
    words: Ints  # the rows whose value is an ordinary word, and not an error word such as "ERR"
    keys: Mapping[str, tuple[Ints, list[str]]]  # the columns that tell its series apart
    times: Floats | None
    codes: Sequence[float]  # the missing-value codes that the user named

    def describe(self) -> LongTable | None:
        """Return the sample's description as a long table, or None if it should be treated as a wide table.

        A long table has one row for each value, of several quantities, and a wide table has a column for each quantity.
        A series is the rows that agree in all key columns. The sample is wide, with one numeric column, if its series
        look like sensors that all measure one quantity. None is also returned if no series has enough numbers to
        describe.
        """
        named_by = tuple(filter(is_named_like_a_quantity, self.keys)) or self._unnamed_quantity()
        if not named_by:
            series = self._described(tuple(self.keys))
            return self._by_kind(tuple(self.keys), series, are_alike=True) if _are_unlike(series) else None
        quantities = self._described(named_by)
        columns = tuple(one.column for one in quantities.values() if one)
        if not columns:
            return None
        shares_rows = len(columns) <= _MOST_QUANTITIES and self._share_a_clock(named_by)
        if not shares_rows and len(columns) > _MOST_ON_THEIR_OWN:
            return self._by_kind(named_by, quantities, are_alike=False)
        names = tuple(column.name for column in columns)
        form = LongForm(self.value, named_by, names, names, shares_rows, _without_numbers(quantities))
        key_columns = tuple(name for name in self.keys if not (shares_rows and name in named_by))
        return LongTable(form, key_columns, columns, ())

    def _joined(self, names: Sequence[str]) -> tuple[Ints, list[str]]:
        return joined_keys([self.keys[name] for name in names], len(self.numbers.values))

    def _unnamed_quantity(self) -> tuple[str, ...]:
        """Guess from the values which key column names the quantity, and return it in a tuple, or an empty tuple.

        The guess is the column whose groups of values differ most in magnitude, provided that they differ more than
        tenfold. No guess is made unless there are at least two key columns.
        """
        if len(self.keys) < 2:
            return ()
        few = [name for name, (_, keys) in self.keys.items() if len(keys) <= _MOST_QUANTITIES]
        ratios = {name: _ratio_of_scales(self._described((name,))) for name in few}
        best = max(ratios, key=lambda name: ratios[name], default=None)
        return (best,) if best and ratios[best] > _OTHER_SCALE else ()

    def _described(self, named_by: Sequence[str]) -> dict[str, "_Series | None"]:
        """Group the rows by the columns `named_by`, and return a description of each group's values.

        The result is keyed by the group's name. A group has too few numbers if it has under five, or under four for
        each cell with an ordinary word such as "on". A group that has such words and too few numbers maps to None. A
        group that has too few numbers and no words is left out.
        """
        group_of_row, names = self._joined(named_by)
        series_of_row, _ = self._joined(list(self.keys))
        words = np.bincount(group_of_row[self.words], minlength=len(names))
        described: dict[str, _Series | None] = {}
        for name, rows, word_count in zip(names, rows_by_key(group_of_row), words.tolist(), strict=True):
            rows = rows[key_and_time_order(series_of_row[rows], None if self.times is None else self.times[rows])]
            values = self.numbers.take(rows).in_unit(None).values
            known = values[~np.isnan(values)]
            if len(known) < max(_FEWEST_NUMBERS, 4 * word_count):
                if word_count:
                    described[name] = None
                continue
            codes = tuple(sorted({*missing_codes(known), *self.codes}))
            times = None if self.times is None else self.times[rows]
            column = describe_numbers(name, values, series_of_row[rows], times, codes, names)
            readings = known[~np.isin(known, codes)]
            described[name] = _Series(replace(column, unit=self.numbers.usual_unit(rows)), readings)
        return described

    def _share_a_clock(self, named_by: Sequence[str]) -> bool:
        if self.times is None:
            return False
        sensor_of_row, _ = self._joined([name for name in self.keys if name not in named_by])
        _, first_of_time = numbered(sensor_of_row, self.times)
        _, first_of_quantity = numbered(sensor_of_row, self._joined(named_by)[0])
        cells = np.bincount(sensor_of_row[first_of_time]) @ np.bincount(sensor_of_row[first_of_quantity])
        return bool(len(sensor_of_row) > _LEAST_DENSITY * cells)

    def _by_kind(
        self, named_by: tuple[str, ...], series: Mapping[str, "_Series | None"], *, are_alike: bool
    ) -> LongTable | None:
        """Describe the sample as a long table in which all series of one kind, such as counters, share a column.

        A long table has one row for each value, and a series is the rows that agree in the columns `named_by`. Within
        the shared column, each series is a sensor with its own level, precision and missing-value codes. `are_alike`
        says that the series are sensors of one quantity. Return None if no series is numeric.
        """
        numeric = {name: one for name, one in series.items() if one}
        if not numeric:
            return None
        shared = {name: one.shared_column(self.value, may_be_stuck=are_alike) for name, one in numeric.items()}
        decimals: dict[str, int] = {}
        for name, column in shared.items():
            decimals[column.name] = max(decimals.get(column.name, 0), numeric[name].column.decimals or 0)
        columns = {
            column.name: replace(column, decimals=decimals[column.name], missing=tuple(self.codes))
            for column in shared.values()
        }

        key_of_row, keys = self._joined(list(self.keys))
        group_of_row, names = self._joined(named_by)
        sensors = []
        for key, row in zip(keys, numbered(key_of_row)[1].tolist(), strict=True):
            if (name := names[group_of_row[row]]) in numeric:
                own = numeric[name].column
                codes = tuple(code for code in own.missing if code not in self.codes)
                sensors.append(SensorColumn(key, shared[name].name, own.decimals, codes))

        of_names = tuple(column.name for column in shared.values())
        has_a_usual = Counter(of_names)[self.value] >= _USUAL_SHARE * len(of_names)
        usual = self.value if has_a_usual else None
        form = LongForm(self.value, named_by, tuple(shared), of_names, False, _without_numbers(series), usual)
        return LongTable(form, tuple(self.keys), tuple(columns.values()), tuple(sensors))


class _Series(NamedTuple):
    """One numeric series of a long table's sample: its inferred column description, and its readings."""

    column: Column
    readings: Floats  # The values, without NaN and missing-value codes.

    def shared_column(self, value: str, *, may_be_stuck: bool) -> Column:
        """Return the column in which this series is cleaned, together with the other series of its kind.

        The column's name is built from `value`, the name of the table's column of values, as in "state (counter)". Set
        `may_be_stuck` if the series are sensors of one quantity. A series that never moved in the sample then counts as
        a measurement, because it may be stuck and must still be checked for faults.
        """
        kind = self.column.kind
        if kind is Kind.CONSTANT and may_be_stuck:
            return Column(value, Kind.MEASUREMENT)
        if kind is not Kind.MEASUREMENT:
            return Column(f"{value} ({kind})", kind)
        if self.column.on_change:
            return Column(f"{value} (on change)", kind, on_change=True)
        is_at_rest = np.unique(self.readings, return_counts=True)[1].max() > _MOSTLY_AT_REST * len(self.readings)
        return Column(f"{value} (at rest)" if is_at_rest else value, kind)


def _without_numbers(series: Mapping[str, _Series | None]) -> tuple[str, ...]:
    return tuple(name for name, one in series.items() if one is None)


def _are_unlike(series: Mapping[str, _Series | None]) -> bool:
    """Return whether a table's series differ too much to be cleaned as sensors in one ordinary column.

    A series is the rows that agree in all key columns. The series differ too much if they differ in kind, such as
    counter and measurement, or more than tenfold in magnitude, or if some hold words. They also do if a missing-value
    code of one series lies within the range of another's readings.
    """
    numeric = [one for one in series.values() if one]
    kinds = {one.column.kind for one in numeric} - {Kind.CONSTANT}
    codes = list({code for one in numeric for code in one.column.missing})
    moving = (one.readings for one in numeric if one.column.kind is not Kind.CONSTANT)
    reads_a_code = any(own.min() <= code <= own.max() for own in moving for code in codes)
    return len(numeric) < len(series) or len(kinds) > 1 or reads_a_code or _ratio_of_scales(series) > _OTHER_SCALE


def _ratio_of_scales(series: Mapping[str, _Series | None]) -> float:
    sizes = [np.quantile(np.abs(one.readings), 0.9) for one in series.values() if one and len(one.readings)]
    sizes = [size for size in sizes if size > 0]
    return float(max(sizes) / min(sizes)) if sizes else 1.0
