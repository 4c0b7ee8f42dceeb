"""Finding the column that tells a sample's sensors apart."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.tables.column_names import is_named_like_a_key, words_of
from cleanlane.tables.keys import read_keys
from cleanlane.tables.table import Table


class _Evidence(NamedTuple):
    """What speaks for a column as the key. Candidates are compared field by field, in this order."""

    separates_times: bool  # over 20% of the rows repeat a time, and grouping by it removes nine in ten of those
    smooths_series: bool  # grouping by it halves the typical step between readings
    is_named: bool
    is_text: bool
    minus_key_count: int  # so that fewer keys win


def find_key(table: Table, names: list[str], numeric: Mapping[str, Floats], times: Floats | None) -> str | None:
    """The one of `names` with the best evidence of being the key; None if none has any.

    `numeric` has the values of the table's numeric columns.
    """
    sample = _Sample(table, numeric, times)
    candidates = {name: evidence for name in names if (evidence := sample.evidence_for(name))}
    return max(candidates, key=lambda name: candidates[name], default=None)


class _Sample:
    def __init__(self, table: Table, numeric: Mapping[str, Floats], times: Floats | None) -> None:
        self._table = table
        self._numeric = numeric
        self._has_times = times is not None
        self._times = np.arange(len(table), dtype=np.float64) if times is None else np.nan_to_num(times)
        self._one_key = np.zeros(len(table), dtype=np.int64)
        self._repeats_with_one_key = self._repeated_times(self._one_key)

    def evidence_for(self, name: str) -> _Evidence | None:
        """None if the column cannot be the key, or nothing speaks for it."""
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
        """The share of rows that repeat the time of another row of their key."""
        order = np.lexsort((self._times, keys))
        is_repeat = (np.diff(self._times[order]) == 0) & (np.diff(keys[order]) == 0)
        return int(is_repeat.sum()) / len(keys)

    def _roughness(self, keys: Ints, without: str) -> float:
        """The mean over the numeric columns of log(median step), with the rows in order of key and time."""
        order = np.lexsort((self._times, keys))
        steps = [np.abs(np.diff(values[order])) for name, values in self._numeric.items() if name != without]
        medians = [np.median(step[~np.isnan(step)]) for step in steps if not np.isnan(step).all()]
        return float(np.mean(np.log(np.array(medians) + 1e-9))) if medians else 0.0
