"""Defines `Plan`: how many workers run each lane, where batches go, and the predicted time and quality."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from queueing_models.single import Floats, mg1_response_time
from queueing_models.times import UNBOUNDED, Summary, Times, end_to_end
from routing.prediction import AllDowngrades, ModelledQueue, StationFigures, figures_of
from routing.problem import NEGLIGIBLE_SHARE, Figures, Ints, Problem
from routing.scenario import DISCARD, Scenario

_MOST_STATIONS = 300  # A plan with more distinct queues than this is shown without percentiles.
_INTAKE_SCV = 0.2


@dataclass(frozen=True)
class Plan:
    """How many workers run each lane and where the batches go, with the predicted response times, F and cost.

    An option is one of the scenario's lanes, or one of its servers, which are workers of fixed speed and quality.
    Workers that run the same option and get the same shares of the batches form a group, and `shares` is indexed
    [stream, group].

    The means come from closed-form formulas, unless the plan has downgrades or its workers form a pool, in which the
    worker with the least work gets the next batch. In those cases the means come from the numerical model, as the
    percentiles always do.
    """

    scenario: Scenario
    problem: Problem  # The scenario as arrays, with one column for each group.
    options: Ints  # The index of each group's server or lane in the scenario.
    shares: Floats  # [stream, group]
    reason: str | None = None  # Why the scenario is infeasible, if it is. The routing is then the nearest to feasible.
    downgrades: AllDowngrades = field(default_factory=dict)
    is_pooled: bool = False  # True if there is one group, and each batch goes to its worker with the least work.

    @classmethod
    def with_shares(cls, scenario: Scenario, counts: Ints, shares: Floats) -> "Plan":
        """Return the plan for the worker counts and the shares of batches that the caller has chosen, without solving.

        `counts` is the number of workers on each of the scenario's options (lanes or servers). `shares[stream, option]`
        is the share of each stream's batches that each option gets.
        """
        staffed = np.flatnonzero(counts)
        problem = Problem.of(scenario).grouped(staffed, counts[staffed])
        return cls(scenario=scenario, problem=problem, options=staffed, shares=shares[:, staffed])

    @property
    def feasible(self) -> bool:
        """True if the plan overloads no worker, and keeps its limits on response time and F.

        Otherwise the plan's `reason` holds a message that says what is wrong.
        """
        return self.reason is None

    @cached_property
    def figures(self) -> Figures:
        """The plan's predicted cost, mean response time and mean F, over the batches of all streams."""
        return self.problem.figures_from(self.stream_times, self.stream_failures)

    @cached_property
    def stream_times(self) -> Floats:
        """Each stream's predicted mean response time in seconds, which is infinite if its queue is unstable."""
        if self._has_closed_form:
            return self.problem.stream_times(self.shares)
        return np.array([math.inf if times is None else times.average() for times in self._times])

    @cached_property
    def stream_failures(self) -> Floats:
        """Each stream's predicted mean F, which is the share of the error that cleaning leaves.

        A batch that is downgraded counts with the faster lane's F, and one that is passed on uncleaned counts with 1.
        """
        if self._has_closed_form:
            return self.problem.stream_failures(self.shares)
        known = self.scenario.failures()
        by_stream = self.routing.items()
        return np.array([sum(p * known.get((lane, stream), 1) for lane, p in own.items()) for stream, own in by_stream])

    @cached_property
    def stream_p95s(self) -> list[float]:
        """The predicted 95th percentile of each stream's response time in seconds, or infinity if it is unbounded."""
        return [math.inf if times is None else times.quantile(0.95) for times in self._times]

    @cached_property
    def p95(self) -> float:
        """The predicted 95th percentile of the response time over the batches of all streams, in seconds."""
        if len(self._times) == 1:
            return self.stream_p95s[0]
        return math.inf if self._all_times is None else self._all_times.quantile(0.95)

    @cached_property
    def end_to_end(self) -> Summary:
        """The predicted mean and p95 of the seconds from a reading's arrival until its result may be published.

        This time adds three waits to the response time. Before it, readings are gathered into a batch, and the
        service's intake turns the batch into a job. After it, the result waits to be published in order.
        """
        scenario = self.scenario
        busiest = max(stream.rate for stream in scenario.streams)
        intake = mg1_response_time(busiest, scenario.intake, _INTAKE_SCV)
        if self._all_times is None or math.isinf(intake):
            return UNBOUNDED
        if not (scenario.gathering or scenario.ordered_partitions):
            return Summary(intake + self._all_times.average(), intake + self.p95)
        overtaking_rate = 0.0
        if scenario.ordered_partitions:
            same_worker = float(self.problem.mix @ (self.shares**2 / self.problem.counts).sum(axis=1))
            overtaking_rate = busiest / scenario.ordered_partitions * (1 - same_worker)
        return end_to_end(self._all_times, intake, scenario.gathering, overtaking_rate)

    @property
    def staffing(self) -> dict[str, int]:
        """The number of workers on each of the scenario's lanes or servers, by name."""
        return {name: int(count) for name, count in self._by_option(self.problem.counts).items()}

    @property
    def drawn(self) -> dict[str, dict[str, float]]:
        """The probability that a batch is first sent to each lane or fixed worker, by stream.

        The key `DISCARD` has the probability of passing the batch on uncleaned. A batch that waits too long may still
        move to a faster lane. These probabilities ignore such downgrades, and those of `routing` include them.
        """
        streams = zip(self.scenario.streams, self.shares, self.problem.discarded(self.shares), strict=True)
        return {stream.name: self._by_option(shares) | {DISCARD: float(rest)} for stream, shares, rest in streams}

    @cached_property
    def routing(self) -> dict[str, dict[str, float]]:
        """The probability that a batch finally runs on each lane or fixed worker, by stream.

        The key `DISCARD` has the probability of passing the batch on uncleaned. A batch that waits too long and is
        downgraded counts under the faster lane that it takes, whereas `drawn` counts it under its first lane.
        """
        routing = self.drawn
        if not self.downgrades:
            return routing
        for at, (stream, drawn) in enumerate(routing.items()):
            routing[stream] = dict.fromkeys(drawn, 0.0) | {DISCARD: drawn[DISCARD]}
            for station, copies in self._stations.items():
                for lane, share in self._figures[station].lanes[at].items():
                    routing[stream][lane] += copies * station.shares[at] * share
        return routing

    @property
    def utilisation(self) -> dict[str, float]:
        """The mean share of time for which the workers of each lane or server are busy, by name."""
        if self._has_closed_form:
            by_group = self.problem.utilisation(self.shares)
        else:
            by_group = np.array([self._figures[station].utilisation for station in self._station_of_group])
        work = self._by_option(by_group * self.problem.counts)
        return {name: work[name] / max(count, 1) for name, count in self.staffing.items()}

    def to_json(self) -> dict[str, Any]:
        """Return the plan as the dictionary that `cleanlane plan --json` prints, with None for unbounded figures."""
        scenario = self.scenario
        is_small = len(self._stations) <= _MOST_STATIONS
        streams = {
            stream.name: {
                "response_time": bounded(time := float(self.stream_times[at])),
                "p95_response_time": bounded(self.stream_p95s[at]) if is_small else None,
                "failure": float(self.stream_failures[at]),
                "in_system": bounded(stream.rate * time if stream.rate else 0.0),
            }
            for at, stream in enumerate(scenario.streams)
        }
        figures: dict[str, Any] = {
            "feasible": self.feasible,
            **({"reason": self.reason} if self.reason else {}),
            "routing": self.routing,
            **({"staffing": self.staffing} if scenario.lanes else {}),
            **({"drawn": self.drawn, "downgrades": self.downgrades} if self.downgrades else {}),
            "cost": bounded(self.figures.cost),
            "response_time": bounded(self.figures.response_time),
            "p95_response_time": bounded(self.p95) if is_small else None,
            "failure": self.figures.failure,
            "utilisation": self.utilisation,
            "streams": streams,
        }
        if is_small and (scenario.intake or scenario.gathering or scenario.ordered_partitions):
            figures["end_to_end_time"] = {name: bounded(time) for name, time in self.end_to_end._asdict().items()}
        return figures

    @property
    def _has_closed_form(self) -> bool:
        return not (self.downgrades or self.is_pooled)

    @cached_property
    def _station_of_group(self) -> list[ModelledQueue]:
        stations = []
        for option, count, shares in zip(
            self.options.tolist(), self.problem.counts.tolist(), self.shares.T, strict=True
        ):
            servers = count if self.is_pooled else 1
            own = tuple((shares * servers / count).tolist())
            stations.append(ModelledQueue(self.scenario.options[option].name, servers, own))
        return stations

    @cached_property
    def _stations(self) -> Counter[ModelledQueue]:
        """The plan's distinct queues, each with the number of identical copies of that queue in the plan."""
        copies: Counter[ModelledQueue] = Counter()
        for station, count in zip(self._station_of_group, self.problem.counts.tolist(), strict=True):
            copies[station] += count // station.servers
        return copies

    @cached_property
    def _figures(self) -> dict[ModelledQueue, StationFigures]:
        return {station: figures_of(self.scenario, station, self.downgrades) for station in self._stations}

    @cached_property
    def _times(self) -> list[Times | None]:
        """The distribution of each stream's response time, or None for a stream whose queue is unstable."""
        return [
            _mixed([(copies * one.shares[at], self._figures[one].times[at]) for one, copies in self._stations.items()])
            for at in range(len(self.scenario.streams))
        ]

    @cached_property
    def _all_times(self) -> Times | None:
        return _mixed(list(zip(self.problem.mix.tolist(), self._times, strict=True)))

    def _by_option(self, by_group: Floats | Ints) -> dict[str, float]:
        """Return a figure that is given for each group of workers, summed by the name of the lane or server."""
        totals = np.bincount(self.options, weights=by_group, minlength=len(self.scenario.options))
        return {option.name: total for option, total in zip(self.scenario.options, totals.tolist(), strict=True)}


def _mixed(weighted: list[tuple[float, Times | None]]) -> Times | None:
    if any(times is None and weight > NEGLIGIBLE_SHARE for weight, times in weighted):
        return None
    return Times.mixed([(weight, times) for weight, times in weighted if times is not None])


def bounded(value: float) -> float | None:
    """Return the value if it is finite, and otherwise None."""
    return value if math.isfinite(value) else None
