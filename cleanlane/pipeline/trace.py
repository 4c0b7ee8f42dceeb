"""Runs steps on a series, and records for each cell the actor that first doubted it and the actor that last set it.

An *actor* is a step's name paired with one of its reasons. A cell is given by its flat index in the [column, row]
matrix.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import compiled, contiguous
from cleanlane.faults import Fault
from cleanlane.pipeline.counters_and_states import ACTORS, DIP, DIP_FINDER, FALL, LEAP, counter_faults, fill_held
from cleanlane.pipeline.user_rules.breaches import TOO_FAST
from cleanlane.schema.checks import BREAKS
from cleanlane.schema.column import Kind
from cleanlane.steps import Disturbance, Step
from cleanlane.steps.gaps import end_of_gap
from cleanlane.steps.series import Series
from cleanlane.steps.track import is_edge

Stages: TypeAlias = tuple[tuple[Step[Any], Any], ...]  # each step with its fitted state

# What can be wrong with a cell before any step has run. The steps' reasons are numbered on from these.
FINDINGS = ("missing", "missing-value code", "not a number", "outside the physical range")
MISSING, CODE, UNREADABLE, OUTSIDE = range(len(FINDINGS))
UNTOUCHED = -1
HEALTH = "health"  # the step's name in the log, for a change that health made
_ONE_REASON = np.empty(0, dtype=np.int64)
_MATRICES = ("values", "found_by", "set_by", "refilled", "confidence")
_OF_ACTORS = ("found_by", "set_by")
DEPTHS = np.array([1, 2, 3, 5, 9])  # where each class of depth after the first begins
_FAULTS = {
    "missing": Fault.MISSING,
    "missing-value code": Fault.MISSING,
    "not a number": Fault.UNREADABLE,
    "outside the physical range": Fault.OUT_OF_RANGE,
    "out of range": Fault.OUT_OF_RANGE,
    "spike": Fault.SPIKE,
    "stuck": Fault.FROZEN,
    "erratic": Fault.NOISY,
    "slip of unit": Fault.GAIN,
    "offset": Fault.OFFSET,
    "too fast": Fault.TOO_FAST,
    Disturbance.reason: Fault.PROBE,
    "at odds with time and the other columns": Fault.OUT_OF_STEP,
    TOO_FAST: Fault.TOO_FAST,
    "marked faulty": Fault.LABELLED,
    "in maintenance": Fault.MAINTENANCE,
    "corrected for drift": Fault.DRIFT,
    DIP: Fault.SPIKE,
    FALL: Fault.OFFSET,
    LEAP: Fault.OFFSET,
}


@lru_cache(maxsize=64)
def _faults_of(actors: tuple[tuple[str, str], ...]) -> Bytes:
    return np.array([fault_for(reason) for _, reason in actors], dtype=np.uint8)


def fault_for(reason: str) -> Fault:
    """Return the `Fault` that a step's reason stands for.

    A user's own step may give any reason, and an unknown reason gives `Fault.OTHER`.
    """
    if reason.startswith(BREAKS):
        return Fault.CHECK
    return _FAULTS.get(reason.partition(";")[0], Fault.OTHER)


def actors(stages: Stages) -> list[tuple[str, str]]:
    """Return everything that can doubt or set a cell in a pipeline, as (step name, reason) pairs.

    The problems found while reading come first, then the reasons of the steps, and then the rules for counters and
    states. A trace's `found_by` and `set_by` are indexes into this list.
    """
    steps = [(step.name, reason) for step, _ in stages for reason in step.reasons or (step.reason,)]
    return [*(("read", finding) for finding in FINDINGS), *steps, *ACTORS]


@dataclass(frozen=True)
class Trace:
    """A record of what steps did to a series: the new values, and which step doubted and which set each cell.

    `found_by` and `set_by` are [column, row] matrices of indexes into `actors`, which lists (step name, reason) pairs.
    They hold the first actor to doubt a cell and the last actor to set it, or `UNTOUCHED`. A cell that was doubted but
    not set is suspect, and is left as it came.
    """

    given: Series
    values: Floats
    found_by: Ints
    set_by: Ints
    refilled: Mask  # the cells that were missing, or that a step blanked on the way
    actors: Sequence[tuple[str, str]]
    confidence: Floats | None = None  # the confidence of each cell that was changed
    redone: int = 0  # how many rows a second pipeline saw

    @classmethod
    def of(cls, stages: Stages, series: Series, held_kinds: Sequence[Kind]) -> "Trace":
        """Run fitted steps on a series' measurements, and return the trace of what the steps did.

        `held_kinds` has the kinds of the columns that come after the measurements in the series, such as counters and
        angles. The steps do not see those columns. Their gaps are filled by fixed rules, and counters are checked for
        faults.
        """
        measurements = len(series.values) - len(held_kinds)
        current = series.with_values(series.values[:measurements])
        actor = len(FINDINGS)  # the first of the step that is running
        found_by, set_by = np.full((2, *series.values.shape), UNTOUCHED)
        refilled = np.isnan(series.values, order="C")
        for step, state in stages:
            values, why = step.explain(current, state)
            if values is not current.values:
                values = contiguous(np.asarray(values, dtype=np.float64))
                before, after = current.values.ravel(), values.ravel()
                reasons = _ONE_REASON if why is None else np.ravel(why)
                if len(after) != len(before) or len(reasons) not in (0, len(before)):
                    raise ValueError(f"the step {step.name} must return a matrix of the shape that it was given")
                _note_changes(before, after, actor, reasons, found_by.ravel(), set_by.ravel(), refilled.ravel())
            current = current.with_values(values)
            actor += max(len(step.reasons), 1)

        values = contiguous(np.concatenate([current.values, series.values[measurements:]]))
        if Kind.COUNTER in held_kinds:
            dips, falls, leaps = counter_faults(series.with_values(values[measurements:]), held_kinds)
            values[measurements:].put(dips, np.nan)
            refilled[measurements:].put(dips, True)
            found_by[measurements:].put(dips, actor + ACTORS.index(DIP_FINDER))
            found_by[measurements:].put(falls, actor + ACTORS.index(("counter", FALL)))
            found_by[measurements:].put(leaps, actor + ACTORS.index(("counter", LEAP)))
        if refilled[measurements:].any():
            cells, fill, way = fill_held(series.with_values(values[measurements:]), held_kinds)
            values[measurements:].put(cells, fill)
            set_by[measurements:].put(cells, actor + way)
        return cls(
            given=series, values=values, found_by=found_by, set_by=set_by, refilled=refilled, actors=actors(stages)
        )

    def with_confidence(self, table: Floats | None) -> "Trace":
        """Return the trace with a confidence for each repair, looked up in `table`.

        The table has three indexes: the (step name, reason) pair that doubted the cell, the cell's column, and a class
        from 0 to 5 for how deep the cell lies in a gap. If the table is None, the trace is returned as it is.
        """
        if table is None:
            return self
        confidence = np.full(self.values.shape, np.nan)
        _look_up(
            contiguous(table), contiguous(self.given.values), self.found_by, self.refilled, self.depth(), confidence
        )
        return replace(self, confidence=confidence)

    def faults(self) -> Bytes:
        """Return the `Fault` code of each (step name, reason) pair in `actors`, as an array.

        Indexing the array with `found_by` gives the fault of each doubted cell.
        """
        return _faults_of(tuple(self.actors))

    def with_suspects(self, cells: Ints) -> "Trace":
        """Return the trace with the changes to the given cells undone.

        The cells stay doubted, and so are suspect.

        `cells` has flat indexes into the [column, row] matrix.
        """
        if not len(cells):
            return self
        spared = replace(self, values=self.values.copy(), set_by=self.set_by.copy(), refilled=self.refilled.copy())
        spared.values.put(cells, self.given.values.take(cells))
        spared.set_by.put(cells, UNTOUCHED)
        spared.refilled.put(cells, False)
        return spared

    def with_cells_doubted(self, cells: Ints, actor: tuple[str, str]) -> "Trace":
        """Return the trace with `actor`, a new (step name, reason) pair, as the first to doubt these cells.

        `cells` has flat indexes into the [column, row] matrix. The values do not change.
        """
        found_by = self.found_by.copy()
        found_by.put(cells, len(self.actors))
        return replace(self, found_by=found_by, actors=[*self.actors, actor])

    def with_cells_set(self, cells: Ints, values: Floats | float, actor: tuple[str, str]) -> "Trace":
        """Return the trace with the given cells set to `values` by a new `actor`, which is a (step name, reason) pair.

        `cells` has flat indexes into the [column, row] matrix. The actor is also recorded as the first to doubt the
        cells, and their confidence is unknown (NaN).
        """
        changed = replace(self.with_cells_doubted(cells, actor), values=self.values.copy(), set_by=self.set_by.copy())
        changed.values.put(cells, values)
        changed.set_by.put(cells, len(self.actors))
        if self.confidence is None:
            return changed
        confidence = self.confidence.copy()
        confidence.put(cells, np.nan)
        return replace(changed, confidence=confidence)

    def without_doubts_of(self, cells: Ints) -> "Trace":
        """Return the trace with the given suspect cells no longer doubted.

        `cells` has flat indexes into the [column, row] matrix. The values do not change.
        """
        if not len(cells):
            return self
        found_by = self.found_by.copy()
        found_by.put(cells, UNTOUCHED)
        return replace(self, found_by=found_by)

    def without_findings_in(self, cells: Ints) -> "Trace":
        """Return the trace with the given cells restored to the values that came, and no longer doubted.

        `cells` has flat indexes into the [column, row] matrix.
        """
        return self.with_suspects(cells).without_doubts_of(cells)

    def with_cells_of(self, other: "Trace", cells: Ints, theirs: Ints) -> "Trace":
        """Return a copy of the trace in which `cells` take the results of the cells `theirs` in the `other` trace.

        Both arrays have flat indexes, each into its own trace's [column, row] matrix. The other trace's `actors`, which
        are its (step name, reason) pairs, are appended to this trace's.
        """
        matrices = {name: matrix.copy() for name, matrix in self._matrices().items()}
        for name, matrix in other._matrices().items() if len(cells) else ():
            replacements = matrix.take(theirs)
            matrices[name].put(
                cells, _numbered_on(replacements, len(self.actors)) if name in _OF_ACTORS else replacements
            )
        return replace(self, **matrices, actors=[*self.actors, *other.actors])

    def _matrices(self) -> dict[str, Any]:
        confidence = np.full(self.values.shape, np.nan) if self.confidence is None else self.confidence
        return {name: getattr(self, name) for name in _MATRICES} | {"confidence": confidence}

    def by_row(self, rows: Ints | slice = slice(None), first_actor: int = 0) -> dict[str, Any]:
        """Return the trace's result matrices for some rows, transposed to [row, column], by field name.

        `found_by` and `set_by` hold indexes into the trace's list of (step name, reason) pairs. `first_actor` is added
        to each, so that they stay right when that list is appended to another trace's.
        """
        columns = {name: matrix.T[rows] for name, matrix in self._matrices().items()}
        return columns | {name: _numbered_on(columns[name], first_actor) for name in _OF_ACTORS}

    def with_rows(self, matrix_named: Callable[[str], Any]) -> "Trace":
        """Return the trace with its result matrices replaced by those that `matrix_named` returns for each field name.

        The new matrices are [row, column], as `by_row` gives them.
        """
        matrices: dict[str, Any] = {name: matrix_named(name).T.copy() for name in _MATRICES}
        return replace(self, **matrices)

    def with_lines_of(self, other: "Trace", lines: Ints, theirs: Ints) -> "Trace":
        """Return the trace with the columns indexed by `lines` replaced by the columns `theirs` of `other`."""
        row = np.arange(len(self.given))
        return self.with_cells_of(
            other, (lines[:, None] * len(row) + row).ravel(), (theirs[:, None] * len(row) + row).ravel()
        )

    def depth(self) -> Ints:
        """Return a [column, row] matrix that classes each cell by how deep it lies in a gap.

        The class is 0 for a cell that was neither missing nor blanked. Classes 1 to 5 begin at 1, 2, 3, 5 and 9 rows
        from the nearest reading that was kept.
        """
        depth = np.zeros(self.values.shape, dtype=np.int64)
        _class_depths(self.refilled, self.given.timeline.starts, depth)
        return depth


def _numbered_on(actors: Ints, first_actor: int) -> Ints:
    return np.where(actors == UNTOUCHED, UNTOUCHED, actors + first_actor)


@compiled
def _note_changes(
    before: Floats, after: Floats, actor: int, reasons: Ints, found_by: Ints, set_by: Ints, refilled: Mask
) -> None:
    """Record in `found_by`, `set_by` and `refilled` which cells one step has changed from `before` to `after`.

    The arrays are flattened matrices. `actor` is the index of the step's first (step name, reason) pair among the
    trace's actors. If the step has several reasons, `reasons` has each cell's offset from that index, and otherwise it
    is empty.
    """
    for cell in range(len(before)):
        if before[cell] == after[cell]:
            continue
        if math.isnan(after[cell]):
            refilled[cell] = True
            if math.isnan(before[cell]):
                continue
        set_by[cell] = actor + reasons[cell] if len(reasons) else actor
        if found_by[cell] == UNTOUCHED:
            found_by[cell] = set_by[cell]


@compiled
def _class_depths(refilled: Mask, starts: Mask, depth: Ints) -> None:
    """Write into `depth` the class of each refilled cell, by its distance in rows from the nearest kept reading.

    A cell is refilled if it came empty or a step blanked it. `DEPTHS` has the distance at which each class begins.
    `starts` marks each sensor's first row, and the first after a long silence. A gap that touches such a break has no
    reading on that side. Its cells are measured from the other side, and count as one row deeper.
    """
    columns, rows = refilled.shape
    for column in range(columns):
        first = 0
        while first < rows:
            stop = end_of_gap(refilled[column], starts, first)
            for row in range(first, stop):
                before = rows if starts[first] else 0
                after = rows if is_edge(starts, stop) else 0
                distance = min(row - first + 1 + before, stop - row + after) + (before + after > 0)
                for least in DEPTHS:
                    depth[column, row] += distance >= least
            first = max(stop, first + 1)


@compiled
def _look_up(table: Floats, given: Floats, found_by: Ints, refilled: Mask, depth: Ints, confidence: Floats) -> None:
    """Write the confidence of each cell that was doubted or filled into `confidence`, by looking it up in `table`.

    The table has three indexes: the (step name, reason) pair that doubted the cell, the cell's column, and a class for
    how deep the cell lies in a gap. A cell that came empty is rated as the fill of a missing value. So is a cell whose
    pair was added after the table was made. A column that is newer than the table is rated as the table's last column.
    """
    columns, rows = given.shape
    for column in range(columns):
        for row in range(rows):
            finder = found_by[column, row]
            if finder != UNTOUCHED or refilled[column, row]:
                finder = MISSING if math.isnan(given[column, row]) or finder >= len(table) else finder
                confidence[column, row] = table[finder, min(column, table.shape[1] - 1), depth[column, row]]
