"""Running steps, and recording for each cell the actor that first doubted it and the one that last set it.

An actor is a step's name with one of its reasons. Cells are given by their flat position in [column, row].
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.compiled import compiled
from cleanlane.dataflow import Rows
from cleanlane.faults import Fault
from cleanlane.pipeline.counters_and_states import ACTORS, DIP, DIP_FINDER, FALL, LEAP, counter_faults, fill_held
from cleanlane.pipeline.user_rules.breaches import TOO_FAST
from cleanlane.schema.checks import BREAKS
from cleanlane.schema.column import Kind
from cleanlane.steps import Step
from cleanlane.steps.scans import is_edge
from cleanlane.steps.series import Series, Track, gaps

Stages: TypeAlias = tuple[tuple[Step[Any], Any], ...]  # each step with its fitted state

# What can be wrong with a cell before any step has run. The steps' reasons are numbered on from these.
FINDINGS = ("missing", "missing-value code", "not a number", "outside the physical range")
MISSING, CODE, UNREADABLE, OUTSIDE = range(len(FINDINGS))
UNTOUCHED = -1
_ONE_REASON = np.empty(0, dtype=np.int64)
_MATRICES = ("values", "found_by", "set_by", "refilled", "confidence")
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
    "at odds with time and the other columns": Fault.OUT_OF_STEP,
    TOO_FAST: Fault.TOO_FAST,
    "marked faulty": Fault.LABELLED,
    "in maintenance": Fault.MAINTENANCE,
    "corrected for drift": Fault.DRIFT,
    DIP: Fault.SPIKE,
    FALL: Fault.OFFSET,
    LEAP: Fault.OFFSET,
}


@lru_cache(maxsize=1024)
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
                before, after = np.ravel(current.values), np.ravel(values).astype(np.float64, copy=False)
                reasons = _ONE_REASON if why is None else np.ravel(why)
                if len(after) != len(before) or len(reasons) not in (0, len(before)):
                    raise ValueError(f"the step {step.name} must return a matrix of the shape that it was given")
                _note_changes(before, after, actor, reasons, found_by.ravel(), set_by.ravel(), refilled.ravel())
            current = current.with_values(values)
            actor += max(len(step.reasons), 1)

        values = np.concatenate([current.values, series.values[measurements:]])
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
        cells = ((self.found_by != UNTOUCHED) | self.refilled).ravel().nonzero()[0]
        finder = np.where(np.isnan(self.given.values.take(cells)), MISSING, self.found_by.take(cells))
        finder[finder >= len(table)] = MISSING  # an actor that is newer than the table; its repairs are fills
        confidence = np.full(self.values.shape, np.nan)
        column = np.minimum(cells // len(self.given), table.shape[1] - 1)
        confidence.put(cells, table[finder, column, self.depth().take(cells)])
        rated = replace(self, confidence=confidence)
        vars(rated)["gaps"] = self.gaps  # carry the cached property over: a lane asks for it again
        return rated

    def faults(self) -> Bytes:
        """The `Fault` that each of its actors finds."""
        return np.array([fault_for(reason) for _, reason in self.actors], dtype=np.uint8)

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

    def with_doubts_of(self, other: "Trace") -> "Trace":
        """The trace in which a cell that only the `other` pipeline doubted is suspect."""
        is_new = (self.found_by == UNTOUCHED) & (other.found_by != UNTOUCHED)
        if not is_new.any():
            return self
        found_by = np.where(is_new, other.found_by + len(self.actors), self.found_by)
        return replace(self, found_by=found_by, actors=[*self.actors, *other.actors])

    def deferring_to(self, other: "Trace") -> "Trace":
        """The trace in which a suspect cell has the `other` pipeline's result, if that was sure enough to blank it."""
        is_suspect = (self.found_by != UNTOUCHED) & (self.set_by == UNTOUCHED)
        is_settled = is_suspect & other.refilled & ~np.isnan(self.given.values)
        if not is_settled.any():
            return self
        theirs = other.by_row(first_actor=len(self.actors))
        merged = {name: np.where(is_settled.T, theirs[name], own) for name, own in self.by_row().items()}
        return replace(self.with_rows(merged), actors=[*self.actors, *other.actors])

    def by_row(self, rows: Ints | slice = slice(None), first_actor: int = 0) -> dict[str, Any]:
        """Its matrices with the rows first, and its actors numbered on from `first_actor`."""
        confidence = np.full(self.values.shape, np.nan) if self.confidence is None else self.confidence
        columns = {"values": self.values, "refilled": self.refilled, "confidence": confidence}
        columns |= {name: getattr(self, name) for name in ("found_by", "set_by")}
        columns = {name: matrix.T[rows] for name, matrix in columns.items()}
        if first_actor:
            for name in ("found_by", "set_by"):
                columns[name] = np.where(columns[name] == UNTOUCHED, UNTOUCHED, columns[name] + first_actor)
        return columns

    def with_rows(self, columns: "Mapping[str, Any] | Rows") -> "Trace":
        """The reverse of `by_row`."""
        matrices: dict[str, Any] = {name: columns[name].T.copy() for name in _MATRICES}
        return replace(self, **matrices)

    def with_lines_of(self, other: "Trace", lines: Ints, theirs: Ints) -> "Trace":
        """The trace with its `lines` replaced by the lines `theirs` of the `other` trace."""
        merged = self.with_rows(self.by_row())  # a copy
        replacements = other.by_row(first_actor=len(self.actors))
        for name in _MATRICES:
            getattr(merged, name)[lines] = replacements[name].T[theirs]
        return replace(merged, actors=[*self.actors, *other.actors])

    @cached_property
    def gaps(self) -> tuple[Track, Ints, Ints]:
        """The refilled cells, and the first position and the length of each gap among them."""
        return gaps(self.refilled, self.given.timeline)

    def depth(self) -> Ints:
        """Each cell's class by its distance from a reading that was kept: 0 unless it was refilled."""
        track, first, lengths = self.gaps
        timeline = self.given.timeline
        depth = np.zeros(self.values.shape, dtype=np.int64)
        _class_depths(track.cells, first, lengths, timeline.starts, depth.ravel())
        return depth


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
def _class_depths(cells: Ints, first: Ints, lengths: Ints, starts: Mask, depth: Ints) -> None:
    """A side on which the stretch ends has no reading: it counts as out of reach, and the cell as one deeper."""
    rows = len(starts)
    for gap in range(len(first)):
        start = cells[first[gap]]
        before = rows if starts[start % rows] else 0
        after = rows if is_edge(starts, start % rows + lengths[gap]) else 0
        for place in range(lengths[gap]):
            distance = min(place + 1 + before, lengths[gap] - place + after) + (before + after > 0)
            for least in DEPTHS:
                depth[start + place] += distance >= least
