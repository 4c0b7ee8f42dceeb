"""Defines the Prometheus gauges that are read from the running service at each scrape."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from cleanlane.evolution.decisions import questions
from service.control.planning import ActivePlan
from service.fleet.fleet import Fleet
from service.intake.schemas import Schemas
from service.watchers.status import ServiceStatus


class Gauges:
    """A Prometheus collector that reads the service's current state as gauges at each scrape.

    The gauges cover readiness, queues, schemas, users' databases, sensors' health and the routing plan.
    """

    def __init__(self, status: ServiceStatus, schemas: Schemas, fleet: Fleet) -> None:
        self._fleet = fleet
        self._status = status
        self._config = status.config
        self._dispatcher = status.dispatcher
        self._planning = status.planning
        self._schemas = schemas

    def collect(self) -> Iterator[Metric]:
        """Yield each Prometheus gauge with its current values. The Prometheus client calls this at each scrape."""
        loads = self._dispatcher.loads()
        jobs = {(worker,): load.jobs for worker, load in loads.items()}
        seconds = {(worker,): load.seconds for worker, load in loads.items()}
        lags = {(stream,): lag for stream, lag in self._dispatcher.lags().items()}
        yield _gauge("ready", "1 if /readyz finds no problem.", [], {(): self._status.problem() is None})
        yield _gauge("queued_jobs", "Unfinished jobs.", ["worker"], jobs)
        yield _gauge("backlog_seconds", "Work in the queue.", ["worker"], seconds)
        yield _gauge("input_lag_batches", "Batches that wait unread in Kafka.", ["stream"], lags)
        yield from self._of_workspace()
        yield from self._of_databases()
        cells = {(name, *kind): n for name, counts in self._fleet.counts().items() for kind, n in counts.items()}
        yield _gauge("sensors", "Sensors' columns, by their health.", ["stream", "state", "fault"], cells)

        plan = self._planning.plan
        is_feasible = bool(loads and plan and plan.figures["feasible"])
        yield _gauge("plan_feasible", "1 if there is a stable plan that keeps its limits.", [], {(): is_feasible})
        if plan:
            yield from _of_plan(plan)
        if (needed := self._planning.workers_needed()) is not None:
            yield _gauge("workers_needed", "The workers that the present demand needs.", [], {(): needed})

    def _of_databases(self) -> Iterator[Metric]:
        databases = self._status.databases
        is_up = {(stream,): databases.trouble(stream) is None for stream in databases.streams}
        backlogs = {(stream,): databases.backlog(stream) for stream in databases.streams}
        yield _gauge("database_up", "0 while the stream's database cannot be written.", ["stream"], is_up)
        yield _gauge("database_backlog_batches", "Batches that the database does not have yet.", ["stream"], backlogs)

    def _of_workspace(self) -> Iterator[Metric]:
        streams = self._config.workspace.streams
        tuned = {(name, lane.name): lane.failure for name, stream in streams.items() for lane in stream.lanes.values()}
        trackers = {name: self._schemas.tracker(name) for name in streams}
        versions = {(name,): tracker.latest for name, tracker in trackers.items()}
        doubtful = {(name,): len(questions(tracker.store.history)) for name, tracker in trackers.items()}
        is_valid = self._config.refusal is None
        yield _gauge("tuned_failure_ratio", "F on planted faults, from the tuner.", ["stream", "lane"], tuned)
        yield _gauge("schema_version", "The version of the latest batch's schema.", ["stream"], versions)
        yield _gauge("schema_questions", "Doubtful renames that wait for the user.", ["stream"], doubtful)
        yield _gauge("settings_valid", "0 while a changed cleanlane.toml is refused.", [], {(): is_valid})


def _of_plan(plan: ActivePlan) -> Iterator[Metric]:
    rates = {(stream["name"],): stream["rate"] for stream in plan.scenario["streams"]}
    shares = {(stream, worker): p for stream, row in plan.assignment.shares.items() for worker, p in row.items()}
    staffing = dict.fromkeys(plan.assignment.lanes.items(), 1)
    by_stream = plan.figures["streams"].items()
    times = {(name,): math.inf if own["response_time"] is None else own["response_time"] for name, own in by_stream}
    p95s = {
        (name,): math.inf if own.get("p95_response_time") is None else own["p95_response_time"]
        for name, own in by_stream
    }
    failures = {(name,): own["failure"] for name, own in by_stream}
    yield _gauge("demand_batches_per_second", "The rate that is planned for.", ["stream"], rates)
    yield _gauge("routing_probability", "p*: the chance that a batch goes to a worker.", ["stream", "worker"], shares)
    yield _gauge("worker_lane", "1 for the lane that a worker runs.", ["worker", "lane"], staffing)
    yield _gauge("predicted_response_time_seconds", "The plan's mean response time.", ["stream"], times)
    yield _gauge("predicted_p95_seconds", "The plan's 95th percentile of it.", ["stream"], p95s)
    yield _gauge("failure_ratio", "F on planted faults under the plan, by probes.", ["stream"], failures)


def _gauge(name: str, help: str, labels: list[str], samples: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"cleanlane_{name}", help, labels=labels)
    for values, sample in samples.items():
        gauge.add_metric(values, float(sample))
    return gauge
