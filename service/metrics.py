"""Prometheus metrics. Each `serve` counts the jobs that it queued, whoever did them, so sums over servers are right."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from cleanlane.lane.checking import CHECK
from service.config import LiveConfig
from service.control import Control
from service.jobs import Completion, Status

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """Counters of what happened, and gauges read from the plan at each scrape."""

    def __init__(self, config: LiveConfig, control: Control) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._config, self._control, self._registry = config, control, CollectorRegistry()
        self._batches = self._counter("batches", "Finished batches.", "stream", "status", "lane")
        self._rows = self._counter("rows", "Rows in finished batches.", "stream", "status")
        self._changed = self._counter("changed_cells", "Cells that were changed.", "stream")
        self._unrepaired = self._counter("unrepaired_cells", "Cells that were left missing.", "stream")
        self._probes = self._counter("probes", "Probes of a lane's quality.", "stream", "lane")
        self._downgrades = self._counter("downgrades", "Batches that took a faster lane after waiting.", "stream")
        self.refused = self._counter("refused_batches", "HTTP batches that were not taken.", "stream", "code")
        self.dead_letters = self._counter("dead_letters", "Messages and batches that were set aside.", "stream")
        self.cold_starts = self._counter("cold_starts", "Keys that came with no earlier reading in memory.", "stream")
        self.schema_changes = self._counter(
            "schema_changes", "Changes of schema that were found.", "stream", "operation"
        )
        self._remarks = self._counter(
            "rejected_rows", "Rows that broke a check, or repeat.", "stream", "step", "action"
        )
        self.second_passes = self._counter("second_passes", "Batches due a second pass.", "stream", "outcome")
        self.second_pass_backlog = self._settable("second_pass_backlog", "Batches that wait for a second pass.")
        self.refits = self._counter("refits", "Refits for a changed schema.", "stream", "outcome")
        self.schema_version = self._settable("schema_version", "The version of the latest batch's schema.", "stream")
        self.questions = self._settable("schema_questions", "Doubtful renames that wait for the user.", "stream")
        self._response = self._histogram("response_time", "From enqueue to the durable result.", "stream")
        self._end_to_end = self._histogram("end_to_end_time", "From the request or message to the result.", "stream")
        self._service = self._histogram("service_time", "A worker's whole time on a batch.", "stream", "lane")
        self._registry.register(self)

    def note_completion(self, done: Completion) -> None:
        """Count a finished job."""
        ticket, stream = done.ticket, done.ticket.stream
        if ticket.origin != self._control.origin:
            return
        if ticket.probe_seed is not None:
            self._probes.labels(stream, done.lane).inc()
            return
        if ticket.revises is not None:
            self.second_passes.labels(stream, "done" if done.status is Status.CLEANED else "failed").inc()
            return
        for remark in done.changes.remarks:
            self._remarks.labels(stream, remark.step, "dropped" if remark.is_dropped else "flagged").inc()
        if any(remark.is_dropped and remark.step == CHECK for remark in done.changes.remarks):
            self.dead_letters.labels(stream).inc()
        self._batches.labels(stream, done.status, done.lane or "none").inc()
        self._rows.labels(stream, done.status).inc(ticket.rows)
        self._end_to_end.labels(stream).observe(max(done.finished - ticket.received, 0))
        if done.status is Status.FAILED:
            self.dead_letters.labels(stream).inc()
        elif done.status is Status.CLEANED:
            self._changed.labels(stream).inc(len(done.changes.made()))
            self._unrepaired.labels(stream).inc(done.changes.unrepaired)
            self._downgrades.labels(stream).inc(done.lane != ticket.lane)
            self._response.labels(stream).observe(done.response_time)
            self._service.labels(stream, done.lane).observe(done.finished - done.started)

    def exposition(self) -> bytes:
        """The body of `/metrics`."""
        for stream in self._config.workspace.streams:
            self.dead_letters.labels(stream)  # from 0, or Prometheus would not see the first as an increase
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """The gauges."""
        queues = self._control.queues()
        yield _gauge("queued_jobs", "Unfinished jobs.", ["worker"], {(w,): jobs for w, (jobs, _) in queues.items()})
        yield _gauge(
            "backlog_seconds", "Work in the queue.", ["worker"], {(w,): work for w, (_, work) in queues.items()}
        )
        lags = {(stream,): lag for stream, lag in self._control.lags().items()}
        tuned = {
            (s.name, name): lane.failure
            for s in self._config.workspace.streams.values()
            for name, lane in s.lanes.items()
        }
        ruling = self._control.ruling
        feasible = bool(queues and ruling and ruling.plan["feasible"])
        yield _gauge("input_lag_batches", "Batches that wait unread in Kafka.", ["stream"], lags)
        yield _gauge("tuned_failure_ratio", "F on planted faults, from the tuner.", ["stream", "lane"], tuned)
        yield _gauge(
            "settings_valid", "0 while a changed cleanlane.toml is refused.", [], {(): not self._config.refusal}
        )
        yield _gauge("plan_feasible", "1 if there is a plan that is stable and keeps its limits.", [], {(): feasible})
        if ruling is None:
            return
        plan, lanes = ruling.plan, ruling.assignment.lanes
        rates = {(stream["name"],): stream["rate"] for stream in ruling.scenario["streams"]}
        shares = {(s, worker): p for s, row in ruling.assignment.shares.items() for worker, p in row.items()}
        figures = plan["streams"].items()
        times = {(s,): float("inf") if f["response_time"] is None else f["response_time"] for s, f in figures}
        yield _gauge("demand_batches_per_second", "The rate that is planned for.", ["stream"], rates)
        yield _gauge(
            "routing_probability", "p*: the chance that a batch goes to a worker.", ["stream", "worker"], shares
        )
        yield _gauge(
            "worker_lane", "1 for the lane that a worker runs.", ["worker", "lane"], dict.fromkeys(lanes.items(), 1)
        )
        yield _gauge("predicted_response_time_seconds", "The plan's mean response time.", ["stream"], times)
        yield _gauge(
            "failure_ratio",
            "F on planted faults under the plan, by probes.",
            ["stream"],
            {(s,): f["failure"] for s, f in figures},
        )

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(f"cleanlane_{name}", help, labels, registry=self._registry)

    def _settable(self, name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"cleanlane_{name}", help, labels, registry=self._registry)

    def _histogram(self, name: str, help: str, *labels: str) -> Histogram:
        return Histogram(f"cleanlane_{name}_seconds", help, labels, registry=self._registry, buckets=_SECONDS)


def _gauge(name: str, help: str, labels: list[str], samples: dict[Any, Any]) -> Metric:
    gauge = GaugeMetricFamily(f"cleanlane_{name}", help, labels=labels)
    for values, sample in samples.items():
        gauge.add_metric(values, float(sample))
    return gauge
