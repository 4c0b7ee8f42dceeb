"""Defines and validates a scenario, the planner's input: the streams, the servers and the objective.

`cleanlane plan` reads a scenario from JSON, and the live router builds one from its estimates.
"""

import math
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, model_validator

from queueing_models.classes import Discipline

DISCARD = "discard"
ByStream = float | dict[str, float]
Dispatch = Literal["random", "queues"]
TIME_LIMITS = "max_mean_response_time", "max_p95_response_time"
LIMITS = *TIME_LIMITS, "max_failure"


def _by_stream(low: float, high: float, wording: str) -> PlainValidator:
    """Return a Pydantic validator that accepts a number from `low` to `high`, or a dict of them by stream.

    `wording` describes the allowed range in the error message.
    """

    def check(value: Any) -> ByStream:
        numbers = value.values() if isinstance(value, dict) else [value]
        for number in numbers:
            is_number = isinstance(number, int | float) and not isinstance(number, bool)
            if not is_number or not low <= number <= high:
                raise ValueError(f"it cannot be {number!r}. Give {wording}, or an object of those by stream.")
        return value

    return PlainValidator(check)


class _StrictModel(BaseModel):
    """A base for immutable Pydantic models that reject unknown fields, wrong types and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class _Limited(_StrictModel):
    """A base model with the optional limits on F and on response time that a scenario or a stream may set.

    The limits on the mean and on the 95th percentile of the response time are in seconds.
    """

    max_failure: float | None = Field(default=None, ge=0, le=1)
    max_mean_response_time: float | None = Field(default=None, gt=0)
    max_p95_response_time: float | None = Field(default=None, gt=0)

    @property
    def limits(self) -> dict[str, float]:
        """The limits on F and on response time that are set, as a dictionary from field name to value."""
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}


class ArrivalStream(_Limited):
    """A stream as the queueing models see it: how its batches arrive, and how much their response time counts.

    `rate` is in batches per second, and `weight` multiplies the stream's response time in the cost. `arrival_scv` is
    the squared coefficient of variation of the gaps between batches, which is 1 for Poisson arrivals and 0 for a clock.
    A stream may also have its own limits on F and on response time.
    """

    name: str = Field(min_length=1)
    rate: float = Field(ge=0, le=1e15)  # batches per second
    weight: float = Field(default=1, gt=0, le=1e15)  # Multiplies the stream's response time in the cost.
    arrival_scv: float = Field(default=1, ge=0, le=1e6)


class Server(_StrictModel):
    """The speed and the quality of one worker in a scenario, or of one lane that workers may run.

    `mean` is the mean service time in seconds, and `scv` is the squared coefficient of variation of that time.
    `failure` is F, the share of the error that cleaning leaves. Each figure is one number, or a dictionary by stream
    name.
    """

    name: str = Field(min_length=1)
    mean: Annotated[ByStream, _by_stream(1e-12, 1e12, "seconds above 0")]
    scv: Annotated[ByStream, _by_stream(0, 1e6, "0 or more")] = 1.0
    failure: Annotated[ByStream, _by_stream(0, 1, "a share from 0 to 1")]

    def figure(self, field: str, stream: str) -> float:
        """Return the server's value of `field` ("mean", "scv" or "failure") for the named stream."""
        value = getattr(self, field)
        return value[stream] if isinstance(value, dict) else value


class Scenario(_Limited):
    """The input of the routing planner: the streams, the workers that serve them, and the cost to minimise.

    The cost is the mean response time plus `beta` times F. A scenario lists either `servers`, which are workers that
    each have a fixed speed and quality, or `lanes` together with a number of `workers`. With lanes, the plan also
    decides how many workers run each lane. All times are in seconds.
    """

    beta: float = Field(ge=0, le=1e15)  # seconds of response time that one unit of F is worth
    discard: bool = False
    discipline: Discipline = "fifo"
    dispatch: Dispatch = "random"
    downgrade: bool = False  # whether a job that has waited long takes a faster lane
    delay: float = Field(default=0, ge=0, le=1e12)  # seconds from a job's enqueue until an idle worker has it
    jitter: float = Field(default=0, ge=0, le=1e12)  # the standard deviation of that delay, in seconds
    intake: float = Field(default=0, ge=0, le=1e12)  # seconds for which a batch keeps its stream's intake busy
    gathering: float = Field(default=0, ge=0, le=1e12)  # seconds over which single readings make a batch
    # The number of partitions of each stream, if results are published in input order.
    ordered_partitions: int | None = Field(default=None, ge=1)
    streams: list[ArrivalStream] = Field(min_length=1)
    servers: list[Server] | None = Field(default=None, min_length=1)
    lanes: list[Server] | None = Field(default=None, min_length=1)
    workers: int | None = Field(default=None, ge=1, le=1_000_000)

    @property
    def options(self) -> list[Server]:
        """The choices that a batch can be routed to: the scenario's `servers` if it has any, or else its lanes.

        A server is one worker with a fixed speed and quality.
        """
        return self.servers or self.lanes or []

    @property
    def random_delay(self) -> float:
        """The mean, in seconds, of the random part of the delay on a job's way to its worker and back.

        The models treat this part as exponential, so its mean equals `jitter`, the delay's standard deviation, but is
        at most the whole `delay`. The rest of `delay` is fixed.
        """
        return min(self.jitter, self.delay)

    @property
    def rate(self) -> float:
        """The total arrival rate of all the scenario's streams, in batches per second."""
        return math.fsum(stream.rate for stream in self.streams)

    def share_of(self, stream: ArrivalStream) -> float:
        """Return a stream's share of all the scenario's batches. The shares are equal if no stream has traffic."""
        return stream.rate / self.rate if self.rate else 1 / len(self.streams)

    def at_rate(self, rate: float) -> Self:
        """Return a copy of the scenario with a total of `rate` batches per second, in the same mix of streams."""
        streams = [stream.model_copy(update={"rate": rate * self.share_of(stream)}) for stream in self.streams]
        return self.model_copy(update={"streams": streams})

    @property
    def has_limits(self) -> bool:
        """True if the scenario, or any of its streams, sets a limit on F or on response time."""
        return any(limited.limits for limited in (self, *self.streams))

    def without_limits(self, names: Collection[str] = LIMITS) -> Self:
        """Return a copy of the scenario with the named limits removed from it and from each of its streams.

        By default, all limits on F and on response time are removed.
        """
        unset = dict.fromkeys(names)
        return self.model_copy(update=unset | {"streams": [stream.model_copy(update=unset) for stream in self.streams]})

    def failures(self) -> dict[tuple[str, str], float]:
        """Return the F of every lane or server for every stream, keyed by (lane or server name, stream name)."""
        return {
            (option.name, stream.name): option.figure("failure", stream.name)
            for option in self.options
            for stream in self.streams
        }

    def to_json(self) -> dict[str, Any]:
        """Return the scenario as a dictionary in the format of a scenario file, without the fields that are None."""
        return self.model_dump(exclude_none=True)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.servers is None) == (self.lanes is None):
            raise ValueError('give either "servers", or "lanes" with "workers".')
        if (self.lanes is None) != (self.workers is None):
            raise ValueError('"lanes" and "workers" (a count) go together. Give both, or "servers" alone.')
        if self.downgrade and self.servers:
            raise ValueError('a server has only its own lane, and cannot downgrade. Give "lanes" with "workers".')
        field = "servers" if self.servers else "lanes"
        streams = [stream.name for stream in self.streams]
        _check_unique("streams", streams)
        _check_unique(field, [option.name for option in self.options])
        for index, server in enumerate(self.options):
            if server.name == DISCARD:
                raise ValueError(f'{field}.{index}.name: "{DISCARD}" is reserved. Rename it, and set "discard": true.')
            for figure in ("mean", "scv", "failure"):
                given = getattr(server, figure)
                if isinstance(given, dict):
                    _check_streams(f"{field}.{index}.{figure}", list(given), streams)
        return self


def _check_unique(place: str, names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f'{place}: the name "{name}" is used twice. Rename one.')
        seen.add(name)


def _check_streams(place: str, given: list[str], streams: list[str]) -> None:
    lacking = [f'has no value for the stream "{name}"' for name in streams if name not in given]
    unknown = [f'names "{name}", which is no stream' for name in given if name not in streams]
    if lacking or unknown:
        raise ValueError(
            f"{place} {' and '.join(unknown[:1] + lacking[:1])}. Give one for each of: {', '.join(streams)}."
        )
