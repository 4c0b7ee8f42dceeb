"""A lane: a fitted pipeline, with the better one that it falls back on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.lane.doubts import REACH, Doubts
from cleanlane.lane.redo import Redo
from cleanlane.lane.text import TextRepairs
from cleanlane.lane.trace import Stages, Trace
from cleanlane.steps import Primitive
from cleanlane.steps.series import Series, gaps
from cleanlane.tables.schema import DEFAULT_MAX_FILL, Kind, Schema

CASCADE = "cascade"
_LEAST_HISTORY = 12  # readings, which show whether a finding is evident
_LEAST_LOSS = 0.1  # of the gain: a cascade is never taken to be quite as good as thorough


@dataclass(frozen=True)
class Kept:
    """After a refit: the lane as it was tuned, which still finds the faults in its own columns.

    It has learned from the whole sample. A refit has seen far less, and would take the next season for a fault.
    """

    lane: "Lane"
    reads: Ints  # for each of its measurements, the line that holds it now; -1 if it is gone
    trust: Floats  # for each line, the weight of the refit's fill against its own

    def trace(self, series: Series, refit: Callable[[Series], Trace]) -> Trace:
        """The tuned lane, with the columns that are gone as missing; then the refit, on what that leaves."""
        own, lines = np.flatnonzero(self.reads >= 0), self.reads[self.reads >= 0]
        old = self.lane.trace(series.with_values(np.where(self.reads[:, None] < 0, np.nan, series.values[self.reads])))
        vetted = series.values.copy()
        vetted[lines] = np.where(old.refilled[own], np.nan, old.values[own])
        merged = replace(new := refit(series.with_values(vetted)), given=series).overlaid(old, lines, own)
        for line in np.flatnonzero(self.trust).tolist():
            gap = merged.refilled[line]
            merged.values[line, gap] += self.trust[line] * (new.values[line, gap] - merged.values[line, gap])
            merged.set_by[line, gap] = new.set_by[line, gap]
        return merged


@dataclass(frozen=True)
class Lane:
    """A tuned pipeline, with what the tuner measured of it."""

    name: str
    stages: Stages
    text: TextRepairs | None
    failure: float  # F: the share of the error that it leaves
    confidence: Floats | None = None  # [actor that found it, column, class of depth]: the share of such that were right
    seconds_per_batch: float = 0.0
    batch_rows: int = 0
    kept: Kept | None = None
    doubts: Doubts | None = None  # these make it the cascade: `better` redoes the rows that they pick
    better: "Lane | None" = field(default=None, repr=False)  # see `linked`
    second_opinion: "Lane | None" = field(default=None, repr=False)  # what only this one doubts is suspect
    is_keyed: bool = False  # whether it was tuned on a stream with a key

    @property
    def steps(self) -> tuple[Primitive[Any], ...]:
        """Those for text, then those for measurements."""
        second = self.better.stages if self.better and self.doubts else ()
        return tuple(step for step, _ in (*(self.text.stages if self.text else ()), *self.stages, *second))

    @cached_property
    def lookback(self) -> int:
        """How many earlier readings of each key its steps want."""
        of_steps = (step.lookback(state) for step, state in self.stages)
        return max([self.kept.lane.lookback if self.kept else 0, _LEAST_HISTORY, *of_steps])

    def trace(self, series: Series, held_kinds: Sequence[Kind] = (), is_open: Mask | None = None) -> Trace:
        """The pipeline alone: no log, no rounding, and no limit on fills. A cascade redoes only what `is_open`."""
        if (doubts := self.doubts) is None or (better := self.better) is None:
            return self._own_trace(series, held_kinds)
        matters = np.ones(series.values.shape, dtype=bool) if is_open is None else is_open.copy()
        track, _, lengths = gaps(np.isnan(series.values), series.timeline)
        matters.put(track.cells[(lengths > DEFAULT_MAX_FILL).repeat(lengths)], False)

        def first(given: Series) -> tuple[Trace, Mask]:
            return (trace := self._own_trace(given, held_kinds)), doubts.of_rows(trace, matters)

        return (
            Redo(lambda rows: rows["doubted"], lambda part: better.trace(part, held_kinds), REACH)
            .run(series, first)
            .trace
        )

    def _own_trace(self, series: Series, held_kinds: Sequence[Kind]) -> Trace:
        def own(given: Series) -> Trace:
            given = given.without_key() if self.is_keyed and given.timeline.keys == [""] else given
            return Trace.of(self.stages, given, held_kinds).rated(self.confidence)

        return self.kept.trace(series, own) if self.kept else own(series)

    def history_for(self, schema: Schema) -> int:
        """How many earlier readings of each key it may use: with checks, the better lane may want more."""
        return max(self.lookback, self.better.lookback if self.better and (schema.checks or self.doubts) else 0)


def linked(lanes: Iterable[Lane]) -> dict[str, Lane]:
    """The lanes by name, fastest first, each with the next better one. Without doubts, the cascade is thorough.

    A slower lane hears the fast one too, so that it never passes as good what the fast one would doubt.
    """
    ladder, cascade, better = {}, None, None
    lanes = list(lanes)
    rules = next(lane for lane in lanes if lane.name == "fast")
    for lane in reversed(lanes):
        if lane.name == CASCADE:
            cascade = lane
        else:
            has_the_rules = set(rules.steps[:-1]) <= set(lane.steps)
            ladder[lane.name] = better = replace(lane, better=better, second_opinion=None if has_the_rules else rules)
    fast, thorough = ladder["fast"], ladder["thorough"]
    if cascade is None or cascade.doubts is None:
        cascade = replace(thorough, name=CASCADE)
    else:
        failure = thorough.failure + loss_of_gain(cascade) * (fast.failure - thorough.failure)
        measured: dict[str, Any] = {"seconds_per_batch": cascade.seconds_per_batch, "failure": failure}
        cascade = replace(fast, name=CASCADE, doubts=cascade.doubts, better=thorough, second_opinion=rules, **measured)
    order = list(reversed(ladder.values()))
    order.insert(1 + sum(lane.seconds_per_batch < cascade.seconds_per_batch for lane in order[1:]), cascade)
    return {lane.name: lane for lane in order}


def loss_of_gain(cascade: Lane) -> float:
    """How far from thorough toward fast its F lies."""
    return max(1 - cascade.doubts.gain if cascade.doubts else 0, _LEAST_LOSS)
