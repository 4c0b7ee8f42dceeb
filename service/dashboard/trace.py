"""Builds the chart data for one column of one sensor: raw and cleaned values, thinned to what a chart can show."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cleanlane.arrays import Floats, Ints
from cleanlane.faults import FLAG_WORDS, Flag
from service.dashboard.segments import VALUE, WHOLE_ROW, Fate, Segment

_MOST_GROUPS = 600  # a chart's readings are thinned to this many groups, each drawn by its lowest and highest value
_GROUPS_OF_EVIDENCE = 80
_SOUND_READINGS_SHOWN = 100  # a small plot shows at least this many readings before a fault, if they are stored
_MOST_MARKS = 400  # about the most marks of one flag that a chart draws
_LISTED_MARKS = 100
_EARLY_SHARE = 0.02  # this share of the earliest readings may be left out, if their clock was far behind
FATES_IN_WORDS = {
    Fate.DISCARDED: ("uncleaned", "its batch was passed on raw, under overload"),
    Fate.FAILED: ("failed", "its batch could not be cleaned, and is a dead letter"),
}


class _ColumnReadings(NamedTuple):
    """The stored readings of one column of one sensor, as parallel arrays in time order."""

    serial: Ints
    time: Floats
    fate: Ints
    raw: Floats

    def at(self, rows: Ints | slice) -> "_ColumnReadings":
        return _ColumnReadings(self.serial[rows], self.time[rows], self.fate[rows], self.raw[rows])


def columns_in(segment: Segment) -> list[str]:
    """Return the names of the columns that can be charted from a chunk of the dashboard's stored readings.

    These are all numeric columns, and the text columns in which something was flagged.
    """
    numbers = [name.removeprefix(VALUE) for name in segment.readings.column_names if name.startswith(VALUE)]
    marked = pc.unique(segment.marks["column"]).to_pylist()
    return list(dict.fromkeys([*numbers, *(name for name in marked if name != WHOLE_ROW)]))


def trace_of(segment: Segment, column: str, start: float | None, end: float | None) -> dict[str, Any]:
    """Return the chart data for one column of a sensor: raw values, cleaned values and flagged points.

    The chart covers `start` to `end`, in seconds since 1970, and a long series is thinned. If `start` is None, a few
    readings that are far earlier than the rest are left out.
    """
    rows = _rows_of(segment.readings, column)
    extent = float(rows.time[0]), float(rows.time[-1])
    if start is None:
        early = rows.time[math.ceil(_EARLY_SHARE * (len(rows.time) - 1))]
        is_far = (rows.time < early - 10 * (extent[1] - early)) & (early < extent[1])
        start = float(rows.time[~is_far][0])
    end = extent[1] if end is None else end
    # One more on each side, so that the lines reach the edges.
    first = rows.time.searchsorted(start)
    stop = rows.time.searchsorted(end, side="right")
    shown = rows.at(slice(max(first - 1, 0), stop + 1))

    marks = segment.marks.filter(pc.is_in(segment.marks["column"], pa.array([column, WHOLE_ROW])))
    row_of_mark = pc.index_in(marks["serial"], pa.array(shown.serial)).fill_null(-1).to_numpy()
    marks = marks.filter(row_of_mark >= 0)
    row_of_mark = row_of_mark[row_of_mark >= 0]
    cleaned = np.where(shown.fate == Fate.CLEANED, shown.raw, np.nan)
    is_applied = marks["applied"].to_numpy()
    cleaned[row_of_mark[is_applied]] = marks["new"].to_numpy()[is_applied]

    # A row that was not cleaned has no entry in a log, and gets a mark all the same. Its position is -1.
    uncleaned = np.flatnonzero(np.isin(shown.fate, list(FATES_IN_WORDS)))
    marked = np.concatenate([row_of_mark, uncleaned])
    positions = np.concatenate([np.arange(len(marks)), np.full(len(uncleaned), -1)])
    flags = np.concatenate([marks["flag"].to_numpy(), np.full(len(uncleaned), Flag.UNCHECKED)])
    order = np.argsort(marked, kind="stable")
    order = order[(shown.time[marked[order]] >= start) & (shown.time[marked[order]] <= end)]

    def described(chosen: Ints) -> list[dict[str, Any]]:
        entries = marks.take(pa.array(positions[chosen], mask=positions[chosen] < 0)).to_pylist()
        return [_mark(shown, cleaned, row, entry) for row, entry in zip(marked[chosen], entries, strict=True)]

    drawn = _extremes(shown.raw, cleaned)
    return {
        "extent": extent,
        "start": start,
        "end": end,
        "readings": int(stop - first),
        "outside": len(rows.time) - int(stop - first),
        "is_text": VALUE + column not in segment.readings.column_names,
        "is_thinned": len(drawn) < len(cleaned),
        "time": shown.time[drawn].tolist(),
        "raw": shown.raw[drawn].tolist(),
        "cleaned": cleaned[drawn].tolist(),
        "flagged": len(order),
        "marks": described(order[_spread_out(shown.time[marked[order]], flags[order])]),
        "latest_marks": described(order[::-1][:_LISTED_MARKS]),
    }


def evidence_of(segment: Segment, column: str, since: float | None) -> dict[str, Any]:
    """Return the times and raw values for a small plot of a fault that began at the time `since`.

    The plot has the readings from that time on, and as many from before it, but at least 100 of those if they are
    stored. A long series is thinned.
    """
    rows = _rows_of(segment.readings, column)
    first_faulty = len(rows.time) if since is None else int(rows.time.searchsorted(since))
    shown = rows.at(slice(max(first_faulty - max(len(rows.time) - first_faulty, _SOUND_READINGS_SHOWN), 0), None))
    drawn = _extremes(shown.raw, most_groups=_GROUPS_OF_EVIDENCE)
    return {"time": shown.time[drawn].tolist(), "raw": shown.raw[drawn].tolist()}


def _rows_of(readings: pa.Table, column: str) -> _ColumnReadings:
    """Return one column of a sensor's stored readings in time order, without duplicates.

    A reading that was cleaned twice, as after a new verdict or a crash, appears once, with its later result.
    """
    is_number = VALUE + column in readings.column_names
    raw = readings[VALUE + column].to_numpy() if is_number else np.full(len(readings), np.nan)
    rows = _ColumnReadings(readings["serial"].to_numpy(), readings["time"].to_numpy(), readings["fate"].to_numpy(), raw)
    numbers = [name for name in readings.column_names if name.startswith(VALUE)]
    if not numbers:
        return rows.at(np.argsort(rows.time, kind="stable"))
    bits = (raw if is_number else readings[numbers[0]].to_numpy()).view(np.int64)  # so that NaN equals NaN
    order = np.lexsort((bits, rows.time))
    is_repeated = np.append((np.diff(rows.time[order]) == 0) & (bits[order][1:] == bits[order][:-1]), False)
    kept = np.sort(order[~is_repeated])
    return rows.at(kept[np.argsort(rows.time[kept], kind="stable")])


def _extremes(*lines: Floats, most_groups: int = _MOST_GROUPS) -> Ints:
    """Return the indices of the points to draw, so that a long series is thinned without losing its peaks.

    The points are split into at most `most_groups` groups of neighbours. The indices are those of the first and the
    last point, and of the lowest and the highest value of each series in each group.
    """
    count = len(lines[0])
    size = math.ceil(count / most_groups)
    if size <= 2 * len(lines):
        return np.arange(count)
    firsts = np.arange(0, count, size)
    chosen = [np.array([0, count - 1])]
    for line in lines:
        groups = np.append(line, np.full(-count % size, np.nan)).reshape(-1, size)
        chosen.append(firsts + np.nan_to_num(groups, nan=np.inf).argmin(axis=1))
        chosen.append(firsts + np.nan_to_num(groups, nan=-np.inf).argmax(axis=1))
    return np.unique(np.concatenate(chosen))


def _spread_out(times: Floats, flags: Ints) -> Ints:
    """Return the indices of the flagged points to draw on a chart, thinning them if there are too many.

    Where points with the same flag would cover each other, only the first is kept. So an isolated point always stays.
    """
    if len(times) <= _MOST_MARKS:
        return np.arange(len(times))
    places = np.floor(_MOST_MARKS * (times - times[0]) / (times[-1] - times[0] or 1))
    return np.unique(places * len(Flag) + flags, return_index=True)[1]


def _mark(rows: _ColumnReadings, cleaned: Floats, row: int, entry: dict[str, Any]) -> dict[str, Any]:
    raw: float | str = float(rows.raw[row])
    result: float | str | None = float(cleaned[row])
    if rows.fate[row] in FATES_IN_WORDS:
        flag, reason = FATES_IN_WORDS[rows.fate[row]]
        result = raw if rows.fate[row] == Fate.DISCARDED else None
    else:
        flag = "dropped" if rows.fate[row] == Fate.DROPPED else FLAG_WORDS[entry["flag"]]
        reason = entry["reason"]
        if entry["old_text"] is not None or entry["new_text"] is not None:
            raw = entry["old_text"]
            result = entry["new_text"] if entry["applied"] else raw
        if not entry["applied"] and flag in ("bad", "missing"):
            reason += "; not applied, so it left as it came"
        elif not entry["applied"] and not math.isnan(entry["new"]):
            reason += f"; {entry['new']:g} was not applied, so it left as it came"
    return {"time": float(rows.time[row]), "flag": flag, "raw": raw, "cleaned": result, "reason": reason}
