"""Defines the three kinds of pipeline that a lane can have: plain, refit and cascade."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.pipeline.cascade_doubts import Doubts
from cleanlane.pipeline.trace import Stages, Trace
from cleanlane.schema.column import Kind
from cleanlane.schema.model import DEFAULT_MAX_FILL
from cleanlane.steps import Step
from cleanlane.steps.gaps import gaps_of
from cleanlane.steps.series import Series

if TYPE_CHECKING:
    from cleanlane.pipeline.lane import Lane

GONE = -1  # stands for the index of a column that the schema no longer has
_LEAST_LOOKBACK = 12  # readings: `certainty` judges a finding by so many before it


class LanePipeline(Protocol):
    """The interface of the pipeline that a lane runs on a batch's numeric columns."""

    @property
    def main(self) -> "PlainPipeline":
        """The `PlainPipeline` with the steps that this pipeline runs on every row.

        For a cascade these are the fast lane's steps, and for a refit they are the refitted steps.
        """
        ...

    @property
    def steps(self) -> tuple[Step[Any], ...]:
        """The pipeline's steps as users are shown them, in order."""
        ...

    @property
    def lookback(self) -> int:
        """The number of earlier readings of each sensor that the pipeline's pass over all rows wants to see."""
        ...

    def trace(self, series: Series, held_kinds: Sequence[Kind], is_open: Mask | None = None) -> Trace:
        """Run the pipeline on a series, and return the trace of what each step doubted and set.

        `held_kinds` has the kinds of the columns that come after the measurements in the series, such as counters and
        angles. `is_open` marks the cells that may be repaired, and a cascade redoes rows only for their sake.
        """
        ...


@dataclass(frozen=True)
class PlainPipeline:
    """A pipeline of fitted steps that run once each, in order."""

    stages: Stages = ()
    confidence: Floats | None = None  # the share of right repairs, by [actor that found it, column, class of depth]
    is_keyed: bool = False  # whether it was tuned on a stream with a key

    @property
    def main(self) -> "PlainPipeline":
        return self

    @property
    def steps(self) -> tuple[Step[Any], ...]:
        return tuple(step for step, _ in self.stages)

    @property
    def lookback(self) -> int:
        return max([_LEAST_LOOKBACK, *(step.lookback(state) for step, state in self.stages)])

    def trace(self, series: Series, held_kinds: Sequence[Kind], is_open: Mask | None = None) -> Trace:
        has_lost_its_key = self.is_keyed and series.timeline.keys == [""]
        if has_lost_its_key:
            series = series.without_key()
        return Trace.of(self.stages, series, held_kinds).with_confidence(self.confidence)


@dataclass(frozen=True)
class RefitPipeline:
    """A pipeline for a changed schema, which runs the lane as it was first tuned and then steps that were refitted.

    The tuned lane still finds the faults in its own columns, since it has learned from the whole sample. A refit has
    seen far less, and would take the next season for a fault. A gap in one of the tuned lane's columns gets

        fill = tuned fill + refit weight × (refit's fill − tuned fill)
    """

    main: PlainPipeline  # the refitted steps
    tuned: "Lane"
    current_lines: Ints  # for each measurement of the tuned lane, its column index now, or `GONE`
    refit_weights: Floats  # for each column, the weight of the refit's fill, from 0 to 1

    @property
    def steps(self) -> tuple[Step[Any], ...]:
        return self.main.steps

    @property
    def lookback(self) -> int:
        return max(self.tuned.lookback, self.main.lookback)

    def trace(self, series: Series, held_kinds: Sequence[Kind], is_open: Mask | None = None) -> Trace:
        is_present = self.current_lines != GONE
        tuned_lines = np.flatnonzero(is_present)
        lines = self.current_lines[is_present]
        as_tuned = np.where(is_present[:, None], series.values[self.current_lines], np.nan)
        old = self.tuned.trace(series.with_values(as_tuned))

        # The refit sees the tuned lane's corrections, but makes its own fills.
        corrected = series.values.copy()
        corrected[lines] = np.where(old.refilled[tuned_lines], np.nan, old.values[tuned_lines])
        new = self.main.trace(series.with_values(corrected), held_kinds)

        merged = replace(new, given=series).with_lines_of(old, lines, tuned_lines)
        for line in np.flatnonzero(self.refit_weights).tolist():
            gap = merged.refilled[line]
            merged.values[line, gap] += self.refit_weights[line] * (new.values[line, gap] - merged.values[line, gap])
            merged.set_by[line, gap] = new.set_by[line, gap]
        return merged


@dataclass(frozen=True)
class CascadePipeline:
    """A pipeline that runs `fast` on every row, and then `thorough` on the rows that `doubts` picks."""

    fast: LanePipeline
    thorough: LanePipeline
    doubts: Doubts

    @property
    def main(self) -> PlainPipeline:
        return self.fast.main

    @property
    def steps(self) -> tuple[Step[Any], ...]:
        return self.fast.steps + self.thorough.steps

    @property
    def lookback(self) -> int:
        return self.fast.lookback

    def trace(self, series: Series, held_kinds: Sequence[Kind], is_open: Mask | None = None) -> Trace:
        from cleanlane.pipeline.cascade_flow import Redo  # the other lanes start without the dataflow engine

        # A gap that is too long to fill is no reason to redo a row.
        matters = np.ones(series.values.shape, dtype=bool) if is_open is None else is_open.copy()
        gaps = gaps_of(series)
        matters.put(gaps.cells[gaps.length > DEFAULT_MAX_FILL], False)

        def first_pass(given: Series) -> tuple[Trace, Mask]:
            trace = self.fast.trace(given, held_kinds)
            return trace, self.doubts.of_rows(trace, matters)

        return Redo(better=lambda part: self.thorough.trace(part, held_kinds)).run(series, first_pass)
