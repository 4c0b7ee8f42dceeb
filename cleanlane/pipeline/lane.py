"""A lane: a fitted pipeline, what the tuner measured of it, and its links to the stream's other lanes."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cleanlane.arrays import Mask
from cleanlane.pipeline.pipelines import CascadePipeline, LanePipeline, RefitPipeline
from cleanlane.pipeline.text_repairs import TextRepairs
from cleanlane.pipeline.trace import Stages, Trace
from cleanlane.schema.column import Kind
from cleanlane.schema.model import Schema
from cleanlane.steps import Primitive
from cleanlane.steps.series import Series

CASCADE = "cascade"
_LEAST_LOSS_OF_GAIN = 0.1  # a cascade is never taken to be quite as good as thorough


@dataclass(frozen=True, kw_only=True)
class Lane:
    """A tuned pipeline, with what the tuner measured of it."""

    name: str
    pipeline: LanePipeline  # for numbers
    text: TextRepairs | None = None
    failure: float  # F: the share of the planted error that it leaves
    seconds_per_batch: float = 0.0
    batch_rows: int = 0
    # `linked` sets these three, and they are not stored.
    better: "Lane | None" = field(default=None, repr=False)  # redoes the rows that break a check
    second_opinion: "Lane | None" = field(default=None, repr=False)  # runs too, and its findings are joined with these
    is_copy: bool = False  # of thorough. It can be asked for by name, but it is neither listed nor routed to

    @property
    def stages(self) -> Stages:
        """Its own steps that see every row of numbers, each with its fitted state."""
        return self.pipeline.main.stages

    @property
    def steps(self) -> tuple[Primitive[Any], ...]:
        """The steps for text, then those for measurements."""
        text_stages = self.text.stages if self.text else ()
        return (*(step for step, _ in text_stages), *self.pipeline.steps)

    @property
    def is_cascading(self) -> bool:
        """Whether it redoes doubtful rows. The lane that is named `cascade` may be just a copy of thorough."""
        return isinstance(self.pipeline, CascadePipeline)

    @property
    def work(self) -> Hashable:
        """What it runs. Two lanes with equal work give equal results."""
        return self.steps, self.pipeline.tuned.steps if isinstance(self.pipeline, RefitPipeline) else None

    @cached_property
    def lookback(self) -> int:
        """How many earlier readings of each key its steps want."""
        return self.pipeline.lookback

    def history_for(self, schema: Schema) -> int:
        """How many earlier readings of each key it may use. The better lane, if it redoes rows, may want more."""
        if self.better and (schema.has_checks or self.is_cascading):
            return max(self.lookback, self.better.lookback)
        return self.lookback

    def trace(self, series: Series, held_kinds: Sequence[Kind] = (), is_open: Mask | None = None) -> Trace:
        """Run the pipeline alone: no log, no rounding, and no limit on fills. See `LanePipeline.trace`."""
        return self.pipeline.trace(series, held_kinds, is_open)


def linked(lanes: Iterable[Lane]) -> dict[str, Lane]:
    """The lanes by name, fastest first, each with its links, and always with a cascade.

    The lanes other than the cascade must come fastest first. One that has other detectors than the fast lane gets
    that lane as its second opinion.
    """
    given = {lane.name: lane for lane in lanes}
    tuned_cascade = given.pop(CASCADE, None)
    fast = given["fast"]
    fast_detectors = set(fast.steps[:-1])  # the last step is the fill

    ordered: list[Lane] = []
    better = None
    for lane in reversed(given.values()):
        second_opinion = None if set(lane.steps[:-1]) == fast_detectors else fast
        is_copy = lane.name != "thorough" and lane.work == given["thorough"].work
        better = replace(lane, better=better, second_opinion=second_opinion, is_copy=is_copy)
        ordered.insert(0, better)

    thorough = next(lane for lane in ordered if lane.name == "thorough")
    cascade = _linked_cascade(tuned_cascade, fast, thorough)
    faster_lanes = sum(lane.seconds_per_batch < cascade.seconds_per_batch for lane in ordered[1:])
    ordered.insert(1 + faster_lanes, cascade)  # never before fast
    return {lane.name: lane for lane in ordered}


def _linked_cascade(tuned: Lane | None, fast: Lane, thorough: Lane) -> Lane:
    """The cascade over these two lanes, with the doubts and the time of `tuned`. Without doubts, it is thorough."""
    if tuned is None or not isinstance(tuned.pipeline, CascadePipeline) or fast.work == thorough.work:
        return replace(thorough, name=CASCADE, is_copy=True)
    return replace(
        fast,
        name=CASCADE,
        pipeline=replace(tuned.pipeline, fast=fast.pipeline, thorough=thorough.pipeline),
        failure=thorough.failure + loss_of_gain(tuned) * (fast.failure - thorough.failure),
        seconds_per_batch=tuned.seconds_per_batch,
        better=thorough,
        second_opinion=fast,
        is_copy=False,
    )


def loss_of_gain(cascade: Lane) -> float:
    """Where the cascade's F lies between thorough's, at 0, and fast's, at 1."""
    if isinstance(cascade.pipeline, CascadePipeline):
        return max(1 - cascade.pipeline.doubts.gain, _LEAST_LOSS_OF_GAIN)
    return _LEAST_LOSS_OF_GAIN
