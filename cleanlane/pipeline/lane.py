"""Defines a lane: a fitted pipeline, what the tuner measured of it, and its links to the stream's other lanes."""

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
    """A tuned cleaning pipeline, such as `fast` or `thorough`, with the error and the speed that the tuner measured."""

    name: str
    pipeline: LanePipeline  # cleans the numeric columns
    text: TextRepairs | None = None
    failure: float  # F: the share of the planted error that the lane leaves
    seconds_per_batch: float = 0.0
    batch_rows: int = 0
    # `linked` sets these three, and they are not stored.
    better: "Lane | None" = field(default=None, repr=False)  # redoes the rows that break a check
    second_opinion: "Lane | None" = field(default=None, repr=False)  # runs too, and its findings are joined with these
    # Whether it only repeats `thorough`. A copy can be asked for by name, but is neither listed nor routed to.
    is_copy: bool = False

    @property
    def stages(self) -> Stages:
        """The lane's own steps that run on every row of the numeric columns, each paired with its fitted state."""
        return self.pipeline.main.stages

    @property
    def steps(self) -> tuple[Primitive[Any], ...]:
        """All of the lane's steps: first those for text, and then those for measurements."""
        text_stages = self.text.stages if self.text else ()
        return (*(step for step, _ in text_stages), *self.pipeline.steps)

    @property
    def is_cascading(self) -> bool:
        """True if the lane redoes its doubtful rows with the thorough pipeline.

        This can be false for the lane named `cascade`, which may be just a copy of `thorough`.
        """
        return isinstance(self.pipeline, CascadePipeline)

    @property
    def work(self) -> Hashable:
        """A hashable value that identifies the steps that the lane runs.

        Two lanes with equal values give equal results.
        """
        return self.steps, self.pipeline.tuned.steps if isinstance(self.pipeline, RefitPipeline) else None

    @cached_property
    def lookback(self) -> int:
        """The number of earlier readings of each sensor that the lane's steps want to see."""
        return self.pipeline.lookback

    def history_for(self, schema: Schema) -> int:
        """Return how many earlier readings of each sensor the lane may use under this schema.

        That is `lookback`, the number that the lane's own steps want, unless a slower lane may clean some rows again
        and wants more. A slower lane does so for the cascade's doubtful rows, and for rows that break a user's check.
        """
        if self.better and (schema.has_checks or self.is_cascading):
            return max(self.lookback, self.better.lookback)
        return self.lookback

    def trace(self, series: Series, held_kinds: Sequence[Kind] = (), is_open: Mask | None = None) -> Trace:
        """Run only the lane's pipeline on a series, and return the trace: the new values, and which step changed each.

        Nothing is logged or rounded, and gaps of any length may be filled. `held_kinds` has the kinds of the columns
        that come after the measurements in the series, such as counters and angles. `is_open` marks the cells that may
        be repaired, and a cascade cleans a row again only for their sake.
        """
        return self.pipeline.trace(series, held_kinds, is_open)


def linked(lanes: Iterable[Lane]) -> dict[str, Lane]:
    """Return the lanes by name, fastest first, with each one's `better` and `second_opinion` set.

    `better` is the next slower lane, which cleans again the rows that break a user's check. `second_opinion` is a lane
    that runs too, and whose doubts are joined with the lane's own. It is `fast` for each lane whose detectors differ
    from those of `fast`.

    The given lanes, other than the cascade, must come fastest first. The result always has a lane named `cascade`.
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
    """Return the cascade lane that runs `fast` and redoes doubtful rows with `thorough`.

    `tuned` supplies the model that picks those rows, and the measured time. If it has no such model, or the two lanes
    run the same steps, the result is a copy of `thorough` under the cascade's name.
    """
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
    """Return where the cascade's remaining error (F) lies between that of `thorough`, at 0, and that of `fast`, at 1.

    The result is at least 0.1, since a cascade is never taken to be quite as good as `thorough`.
    """
    if isinstance(cascade.pipeline, CascadePipeline):
        return max(1 - cascade.pipeline.doubts.gain, _LEAST_LOSS_OF_GAIN)
    return _LEAST_LOSS_OF_GAIN
