"""Running steps, and recording for each cell the actor that first doubted it and the one that last set it.

An actor is a step's name with one of its reasons. Cells are given by their flat position in [column, row].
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
HEALTH = "health"  # as a step in the log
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
    """The fixed word for a step's reason. A user's own step may give any."""
    if reason.startswith(BREAKS):
        return Fault.CHECK
    return _FAULTS.get(reason.partition(";")[0], Fault.OTHER)


def actors(stages: Stages) -> list[tuple[str, str]]:
    """Everything that can doubt or set a cell, as a step's name and a reason."""
    steps = [(step.name, reason) for step, _ in stages for reason in step.reasons or (step.reason,)]
    return [*(("read", finding) for finding in FINDINGS), *steps, *ACTORS]


@dataclass(frozen=True)
class Trace:
    """A series after the steps. For each cell, the first and the last of `actors` to change it.

    A cell that has the first but not the last is suspect: it was doubted, and is left as it came.
    """

    given: Series
    values: Floats
    found_by: Ints
    set_by: Ints
    refilled: Mask  # was missing, or was blanked on the way
    actors: Sequence[tuple[str, str]]
    confidence: Floats | None = None  # of each cell that was changed
    redone: int = 0  # how many rows a second pipeline saw

    @classmethod
    def of(cls, stages: Stages, series: Series, held_kinds: Sequence[Kind]) -> "Trace":
        """Run the steps on the measurements, and fill the gaps of the columns after them, which are of these kinds."""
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
        """With each repair's confidence, from a table by the actor that found it, its column and its depth."""
        if table is None:
            return self
        confidence = np.full(self.values.shape, np.nan)
        _look_up(
            contiguous(table), contiguous(self.given.values), self.found_by, self.refilled, self.depth(), confidence
        )
        return replace(self, confidence=confidence)

    def faults(self) -> Bytes:
        """The `Fault` that each of its actors finds."""
        return _faults_of(tuple(self.actors))

    def with_suspects(self, cells: Ints) -> "Trace":
        """The trace with the changes to these cells undone. They stay doubted, and so are suspect."""
        if not len(cells):
            return self
        spared = replace(self, values=self.values.copy(), set_by=self.set_by.copy(), refilled=self.refilled.copy())
        spared.values.put(cells, self.given.values.take(cells))
        spared.set_by.put(cells, UNTOUCHED)
        spared.refilled.put(cells, False)
        return spared

    def with_cells_doubted(self, cells: Ints, actor: tuple[str, str]) -> "Trace":
        """The trace in which one more actor is the first to doubt these cells."""
        found_by = self.found_by.copy()
        found_by.put(cells, len(self.actors))
        return replace(self, found_by=found_by, actors=[*self.actors, actor])

    def with_cells_set(self, cells: Ints, values: Floats | float, actor: tuple[str, str]) -> "Trace":
        """The same, for an actor that also sets them. Nothing is known of its confidence."""
        changed = replace(self.with_cells_doubted(cells, actor), values=self.values.copy(), set_by=self.set_by.copy())
        changed.values.put(cells, values)
        changed.set_by.put(cells, len(self.actors))
        if self.confidence is None:
            return changed
        confidence = self.confidence.copy()
        confidence.put(cells, np.nan)
        return replace(changed, confidence=confidence)

    def without_doubts_of(self, cells: Ints) -> "Trace":
        """With these suspect cells no longer doubted."""
        if not len(cells):
            return self
        found_by = self.found_by.copy()
        found_by.put(cells, UNTOUCHED)
        return replace(self, found_by=found_by)

    def without_findings_in(self, cells: Ints) -> "Trace":
        """Return the trace with these cells as they came, and not doubted."""
        return self.with_suspects(cells).without_doubts_of(cells)

    def with_cells_of(self, other: "Trace", cells: Ints, theirs: Ints) -> "Trace":
        """Return a copy in which `cells` have all that the `other` trace says of its cells `theirs`."""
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
        """Its matrices with the rows first, and its actors numbered on from `first_actor`."""
        columns = {name: matrix.T[rows] for name, matrix in self._matrices().items()}
        return columns | {name: _numbered_on(columns[name], first_actor) for name in _OF_ACTORS}

    def with_rows(self, matrix_named: Callable[[str], Any]) -> "Trace":
        """Return the trace with other matrices, which have the rows first as in `by_row`."""
        matrices: dict[str, Any] = {name: matrix_named(name).T.copy() for name in _MATRICES}
        return replace(self, **matrices)

    def with_lines_of(self, other: "Trace", lines: Ints, theirs: Ints) -> "Trace":
        """The trace with its `lines` replaced by the lines `theirs` of the `other` trace."""
        row = np.arange(len(self.given))
        return self.with_cells_of(
            other, (lines[:, None] * len(row) + row).ravel(), (theirs[:, None] * len(row) + row).ravel()
        )

    def depth(self) -> Ints:
        """Each cell's class by its distance from a reading that was kept: 0 unless it was refilled."""
        depth = np.zeros(self.values.shape, dtype=np.int64)
        _class_depths(self.refilled, self.given.timeline.starts, depth)
        return depth


def _numbered_on(actors: Ints, first_actor: int) -> Ints:
    return np.where(actors == UNTOUCHED, UNTOUCHED, actors + first_actor)


@compiled
def _note_changes(
    before: Floats, after: Floats, actor: int, reasons: Ints, found_by: Ints, set_by: Ints, refilled: Mask
) -> None:
    """What one step has done. `actor` is its first, and `reasons` count on from that, if it has several."""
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
    """A side on which the stretch ends has no reading: it counts as out of reach, and the cell as one deeper."""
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
    """An actor that is newer than the table is rated as a fill, and a newer column as the table's last."""
    columns, rows = given.shape
    for column in range(columns):
        for row in range(rows):
            finder = found_by[column, row]
            if finder != UNTOUCHED or refilled[column, row]:
                finder = MISSING if math.isnan(given[column, row]) or finder >= len(table) else finder
                confidence[column, row] = table[finder, min(column, table.shape[1] - 1), depth[column, row]]
