"""Counts the service's events as Prometheus metrics.

Each `serve` counts only the batches that it took in, so sums over several `serve` processes are right.
"""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest

from service.events import Events, InputLost, Published, RefitEnd, Refusal, SchemaChange
from service.jobs.outcomes import Completion, DeadLetter, Status, dropped_by_checks
from service.jobs.records import Destination, Job, JobKind, Reason
from service.settings.live import LiveConfig
from service.watchers.gauges import Gauges

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """Keeps the Prometheus counters and histograms of one `serve`, and updates them from the service's events."""

    def __init__(self, config: LiveConfig, gauges: Gauges, events: Events) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._config = config
        self._registry = CollectorRegistry()
        self._registry.register(gauges)
        self._batches = self._counter("batches", "Finished batches.", "stream", "status", "lane")
        self._rows = self._counter("rows", "Rows in finished batches.", "stream", "status")
        self._changed = self._counter("changed_cells", "Cells that were changed.", "stream")
        self._unrepaired = self._counter("unrepaired_cells", "Cells that were left missing.", "stream")
        self._values = self._counter("values", "Numbers that came out, by their flag.", "stream", "flag")
        self._probes = self._counter("probes", "Probes of a lane's quality.", "stream", "lane")
        self._downgrades = self._counter("downgrades", "Batches that took a faster lane after waiting.", "stream")
        self._refused = self._counter("refused_batches", "HTTP batches that were not taken.", "stream", "code")
        self._dead_letters = self._counter("dead_letters", "Messages and batches that were set aside.", "stream")
        self._lost = self._counter("lost_messages", "Input messages that were deleted unread.", "stream")
        self._cold_starts = self._counter("cold_starts", "Keys that came with no earlier reading in memory.", "stream")
        self._forgotten = self._counter("forgotten_keys", "Keys that there was no room to remember.", "stream")
        self._schema_changes = self._counter("schema_changes", "Changes of schema.", "stream", "operation")
        self._refits = self._counter("refits", "Refits for a changed schema.", "stream", "outcome")
        self._rejected = self._counter(
            "rejected_rows", "Rows that break a check, repeat or cannot be read.", "stream", "step", "action"
        )
        self._missing_rows = self._counter("missing_rows", "Rows that a sensor on a clock did not send.", "stream")
        self._response = self._histogram("response_time", "From enqueue until serve has the result.", "stream")
        self._end_to_end = self._histogram("end_to_end_time", "From the request or message to the result.", "stream")
        self._order_wait = self._histogram("order_wait", "From a result to its turn in the output topic.", "stream")
        self._service = self._histogram("service_time", "A worker's whole time on a batch.", "stream", "lane")
        self._revisions = self._counter("revisions", "Batches done again for changed labels.", "stream", "outcome")
        self._corrections = self._counter(
            "corrections", "Batches cleaned again for the start of a fault, or for a new tuning.", "stream", "outcome"
        )
        self.correction_backlog = self._gauge("correction_backlog", "Faults that are still to be carried back.")
        self.second_passes = self._counter("second_passes", "Batches due a second pass.", "stream", "outcome")
        self.second_pass_backlog = self._gauge("second_pass_backlog", "Batches that wait for a second pass.")

        events.admitted.subscribe(self._note_admitted)
        events.completed.subscribe(self._note_completion)
        events.published.subscribe(self._note_published)
        events.set_aside.subscribe(self._note_set_aside)
        events.input_lost.subscribe(self._note_input_lost)
        events.refused.subscribe(self._note_refusal)
        events.schema_changed.subscribe(self._note_schema_change)
        events.refit_ended.subscribe(self._note_refit)

    def exposition(self) -> bytes:
        """Return all metrics in Prometheus's text format, as the body for the route `/metrics`."""
        # Start these counters at 0, or Prometheus would not see their first event as an increase.
        for stream in self._config.workspace.streams:
            self._dead_letters.labels(stream)
            self._forgotten.labels(stream)
            self._lost.labels(stream)
        return generate_latest(self._registry)

    def count_values(self, stream: str, flag: str, count: int) -> None:
        """Add `count` to the Prometheus counter of the numbers that a stream has put out with this flag."""
        self._values.labels(stream, flag).inc(count)

    def _note_admitted(self, job: Job) -> None:
        if skipped := job.table.skipped:
            self._rejected.labels(job.ticket.stream, "skip", "dropped").inc(len(skipped))
        if context := job.context:
            self._cold_starts.labels(job.ticket.stream).inc(context.cold_starts)
            if context.forgotten:
                self._forgotten.labels(job.ticket.stream).inc(context.forgotten)

    def _note_completion(self, done: Completion) -> None:
        ticket = done.ticket
        if ticket.kind is JobKind.PROBE:
            self._probes.labels(ticket.stream, done.lane).inc()
        elif ticket.reason:
            counters = {Reason.SECOND_PASS: self.second_passes, Reason.LABELS: self._revisions}
            counter = counters.get(ticket.reason, self._corrections)
            counter.labels(ticket.stream, "done" if done.status is Status.CLEANED else "failed").inc()
        else:
            self._count_batch(done)

    def follow_learning(self, is_busy: Callable[[], bool], stale_columns: Callable[[], dict[str, list[str]]]) -> None:
        """Add the two Prometheus gauges for `serve --learn`, which call these functions at each scrape.

        `is_busy` says whether a tuning is being made or applied. `stale_columns` lists each stream's columns in which
        most sensors now read outside the range of the sample that it was tuned on. The gauges are added late because
        the learner is created after the metrics.
        """
        self._gauge(
            "learning", "1 while a tuning is being made, or is being applied to retained results."
        ).set_function(is_busy)
        stale = self._gauge("stale_columns", "Columns in which most sensors have left their sample's range.")
        stale.set_function(lambda: sum(map(len, stale_columns().values())))

    def _count_batch(self, done: Completion) -> None:
        ticket = done.ticket
        stream = ticket.stream
        for remark in done.changes.remarks:
            self._rejected.labels(stream, remark.step, "dropped" if remark.is_dropped else "flagged").inc()
        if dropped_by_checks(done.changes):
            self._dead_letters.labels(stream).inc()
        self._batches.labels(stream, done.status, done.lane or "none").inc()
        self._rows.labels(stream, done.status).inc(ticket.rows)
        if ticket.destination is not Destination.TOPIC:
            self._end_to_end.labels(stream).observe(max(done.returned - ticket.received, 0))
        if done.status is Status.FAILED:
            self._dead_letters.labels(stream).inc()
        elif done.status is Status.CLEANED:
            self._changed.labels(stream).inc(int(done.changes.applied.sum()))
            self._unrepaired.labels(stream).inc(done.changes.unrepaired)
            self._missing_rows.labels(stream).inc(done.changes.missing_rows)
            self._downgrades.labels(stream).inc(0 if done.lane == ticket.lane else 1)
            self._response.labels(stream).observe(done.response_time)
            self._service.labels(stream, done.lane).observe(done.finished - done.started)

    def _note_published(self, event: Published) -> None:
        ticket = event.done.ticket
        self._order_wait.labels(ticket.stream).observe(max(event.time - event.done.returned, 0))
        self._end_to_end.labels(ticket.stream).observe(max(event.time - ticket.received, 0))

    def _note_set_aside(self, letter: DeadLetter) -> None:
        self._dead_letters.labels(letter.stream).inc()

    def _note_input_lost(self, event: InputLost) -> None:
        self._lost.labels(event.stream).inc(event.messages)

    def _note_refusal(self, refusal: Refusal) -> None:
        self._refused.labels(refusal.stream, refusal.status).inc()

    def _note_schema_change(self, event: SchemaChange) -> None:
        self._schema_changes.labels(event.stream, event.change.operation.lower()).inc()

    def _note_refit(self, event: RefitEnd) -> None:
        self._refits.labels(event.stream, event.outcome).inc()

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(f"cleanlane_{name}", help, labels, registry=self._registry)

    def _gauge(self, name: str, help: str) -> Gauge:
        return Gauge(f"cleanlane_{name}", help, registry=self._registry)

    def _histogram(self, name: str, help: str, *labels: str) -> Histogram:
        return Histogram(f"cleanlane_{name}_seconds", help, labels, registry=self._registry, buckets=_SECONDS)
