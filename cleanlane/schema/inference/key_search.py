"""Finds a sample's key, which is the column or columns that tell its sensors apart."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.cells.keys import numbered, read_keys
from cleanlane.io.table import Table
from cleanlane.schema.column_names import is_named_like_a_key, is_named_like_a_quantity, words_of

_MOST_COLUMNS = 5
_FEWEST_ROWS = 5  # A key must leave each series at least this many rows on average.
# A numeric key column with no telling name, such as depths, has at most this many values. One with more is a
# measurement.
_MOST_BARE_NUMBERS = 50
_LEAST_REPEATS = 0.1  # The key needs a further column only if over this share of the rows repeat a time.


class _Evidence(NamedTuple):
    """The evidence that one column is the sample's key, which tells its sensors apart.

    Candidate columns are ranked by comparing these tuples, so an earlier field outweighs all later ones.
    """

    separates_times: bool  # over 20% of the rows repeat a time, and grouping by it removes nine in ten of those
    smooths_series: bool  # grouping by it halves the typical step between readings
    is_named: bool
    is_text: bool
    minus_key_count: int  # so that fewer keys win


class KeySearch:
    """Searches a sample for its key, which is the column or columns that tell its sensors apart.

    `names` are the candidate columns. `numeric` maps the name of each numeric column of the table to its values.
    `times` holds each row's time in seconds, or is None if the sample has no times.
    """

    def __init__(self, table: Table, names: list[str], numeric: Mapping[str, Floats], times: Floats | None) -> None:
        self._table = table
        self._names = names
        self._numeric = numeric
        self._has_times = times is not None
        self._times = np.arange(len(table), dtype=np.float64) if times is None else np.nan_to_num(times)
        self._one_key = np.zeros(len(table), dtype=np.int64)
        self._repeats_with_one_key = self._repeated_times(self._one_key)

    def find(self, *, is_long: bool) -> tuple[str, ...]:
        """Return the names of the sample's key columns, or an empty tuple if it has no key.

        The search starts with the column that has the best evidence, and adds any more that are needed to tell the
        series apart. With `is_long`, for a table with one row for each value, it starts with the columns that name the
        quantity.
        """
        chosen = self._quantity_columns() if is_long else []
        if not chosen:
            candidates = {name: evidence for name in self._names if (evidence := self._evidence_for(name))}
            chosen = sorted(candidates, key=lambda name: candidates[name], reverse=True)[:1]
        if self._has_times:
            chosen = self._completed(chosen, is_long=is_long)
        return tuple(sorted(chosen, key=self._names.index))

    @cached_property
    def _groupings(self) -> dict[str, Ints]:
        """A mapping from each column that could be part of the key to its cells, numbered by distinct value.

        A column qualifies if it is not empty and has few enough distinct values.
        """
        found = {}
        for name in self._names:
            keys, spellings = read_keys(self._table.column(name))
            is_bare_number = name in self._numeric and not (is_named_like_a_key(name) or is_named_like_a_quantity(name))
            most = _MOST_BARE_NUMBERS if is_bare_number else len(keys) / _FEWEST_ROWS
            if any(spellings) and len(spellings) <= most:
                found[name] = keys
        return found

    def _grouped(self, names: Sequence[str]) -> Ints:
        return numbered(self._one_key, *(read_keys(self._table.column(name))[0] for name in names))[0]

    def _quantity_columns(self) -> list[str]:
        """Return the candidate columns whose names suggest that they say what was measured, such as `parameter`.

        A column is left out if it does not split the rows any further than those already chosen.
        """
        named = [name for name in self._groupings if is_named_like_a_quantity(name)]
        chosen: list[str] = []
        for name in sorted(named, key=lambda name: (-self._groupings[name].max(), name in self._numeric)):
            if not chosen or self._grouped([*chosen, name]).max() > self._grouped(chosen).max():
                chosen.append(name)
        return chosen

    def _completed(self, chosen: list[str], *, is_long: bool) -> list[str]:
        """Return the `chosen` key columns, extended by any further columns that are needed to tell the series apart.

        A series is the rows that agree in all key columns. Columns are added if together they remove nine in ten of the
        cases in which a series has the same time twice. A single column is also added if it makes the series much
        smoother, or if the table has one row for each value (`is_long`) and the column is named like a key.
        """
        more = list(chosen)
        while len(more) < _MOST_COLUMNS and (name := self._best_at_separating(more)):
            more.append(name)
        if self._repeated_times(self._grouped(more)) < 0.1 * self._repeated_times(self._grouped(chosen)):
            chosen = more
        keys = self._grouped(chosen)
        for name, own in self._groupings.items():
            is_named = is_named_like_a_key(name)
            if not chosen or name in chosen or (name in self._numeric and not is_named):
                continue
            finer, first_rows = numbered(keys, own)
            if not keys.max() + 1 < len(first_rows) <= len(keys) / _FEWEST_ROWS:
                continue
            if (is_long and is_named) or self._roughness(finer, name) < self._roughness(keys, name) - np.log(2):
                chosen = [*chosen, name]
                keys = finer
        return chosen

    def _best_at_separating(self, chosen: list[str]) -> str | None:
        keys = self._grouped(chosen)
        repeats = self._repeated_times(keys)
        if repeats <= _LEAST_REPEATS:
            return None
        ranks = {}
        for name, own in self._groupings.items():
            finer, first_rows = numbered(keys, own)
            gain = (1 - self._repeated_times(finer)) / (1 - repeats)  # how many times fewer rows share a time
            sizes = np.bincount(finer)
            is_bare_number = name in self._numeric and not is_named_like_a_key(name)
            if gain > 1.1 and sizes.mean() >= _FEWEST_ROWS and not (is_bare_number and sizes.std() > sizes.mean() / 2):
                ranks[name] = (
                    round(gain, 1),
                    not is_bare_number,
                    -len(first_rows),
                    -own.max(),
                    name not in self._numeric,
                )
        return max(ranks, key=lambda name: ranks[name], default=None)

    def _evidence_for(self, name: str) -> _Evidence | None:
        """Return the evidence that the named column is the key, or None if it cannot be or nothing suggests it."""
        rows = len(self._table)
        values = self._numeric.get(name)
        is_text = values is None
        if values is not None and np.nansum(np.abs(values - values.round())) > 0:
            return None
        keys, spellings = read_keys(self._table.column(name))
        if len(spellings) > rows / 2 or not any(spellings):
            return None

        is_named = is_named_like_a_key(name)
        repeats = self._repeats_with_one_key
        separates_times = repeats > 0.2 and self._repeated_times(keys) < 0.1 * repeats
        if not is_text and not is_named:
            # A measurement in whole numbers may separate the times too, but into groups of very unequal size.
            is_balanced = np.bincount(keys).std() <= rows / len(spellings) / 2
            if not (separates_times and is_balanced):
                return None

        smooths_series = self._has_times and (
            self._roughness(keys, without=name) < self._roughness(self._one_key, without=name) - np.log(2)
        )
        name_suffices = is_named and (is_text or words_of(name)[-1] == "id")
        if not (separates_times or smooths_series or name_suffices):
            return None
        return _Evidence(
            separates_times=separates_times,
            smooths_series=smooths_series,
            is_named=is_named,
            is_text=is_text,
            minus_key_count=-len(spellings),
        )

    def _repeated_times(self, keys: Ints) -> float:
        """Return the share of rows that repeat the time of an earlier row with the same key in `keys`."""
        order = np.lexsort((self._times, keys))
        is_repeat = (np.diff(self._times[order]) == 0) & (np.diff(keys[order]) == 0)
        return int(is_repeat.sum()) / len(keys)

    def _roughness(self, keys: Ints, without: str) -> float:
        """Return how much the numeric columns jump from row to row when the rows are sorted by `keys` and time.

        The measure is the mean, over the columns, of the log of the median absolute difference between consecutive
        rows. The column named `without` is left out. A correct key gives a lower value.
        """
        order = np.lexsort((self._times, keys))
        steps = [np.abs(np.diff(values[order])) for name, values in self._numeric.items() if name != without]
        medians = [np.median(step[~np.isnan(step)]) for step in steps if not np.isnan(step).all()]
        return float(np.mean(np.log(np.array(medians) + 1e-9))) if medians else 0.0
