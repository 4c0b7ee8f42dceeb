"""The sink of the embedded service: results go into the store, and are written out when a client fetches them."""

from collections.abc import Callable, Sequence

from cleanlane.io.formats import Format, write_table
from cleanlane.pipeline.changelog.records import log_table
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.schema.model import Schema
from service.jobs.outcomes import Completion, DamagedJob, FinishedJob, Status
from service.jobs.records import Destination
from service.settings.live import LiveConfig
from service.sinks.letter_log import log_dead_letter
from service.storage.results import ResultStore, StoredResult


class StoreSink:
    """A `Sink`. Its writes join the transaction that removes their jobs from the queue."""

    def __init__(self, store: ResultStore, on_completion: Callable[[Completion], None]) -> None:
        self._store = store
        self._on_completion = on_completion

    def prepare(self, finished: FinishedJob) -> FinishedJob:
        return finished

    def write(self, parcels: Sequence[FinishedJob]) -> list[FinishedJob]:
        for finished in parcels:
            if finished.job.ticket.destination is Destination.STORE:
                self._store.finish(finished.completion(), finished.frame)
                if finished.outcome.status is Status.FAILED and finished.job.ticket.has_record:
                    log_dead_letter(finished.job.ticket.id, finished.outcome.error or "")
        return list(parcels)

    def write_damaged(self, damaged: DamagedJob) -> None:
        self._store.fail(damaged.source, damaged.reason)
        log_dead_letter(damaged.source, damaged.reason)

    def report(self, written: Sequence[FinishedJob], *, is_idle: bool) -> None:
        for finished in written:
            self._on_completion(finished.completion())


def write_rows(result: StoredResult, format: Format, config: LiveConfig) -> bytes:
    """A stored batch with its change log applied."""
    return write_table(cleaned_table(result.job.table, result.changes, _schema_of(result, config), format), format)


def write_log(result: StoredResult, format: Format, config: LiveConfig) -> bytes:
    """A stored batch's change log."""
    return write_table(log_table(result.changes, result.job.table, _schema_of(result, config), format), format)


def _schema_of(result: StoredResult, config: LiveConfig) -> Schema:
    """A job from before wire format 4 has none of its own."""
    return result.job.schema or config.schema(result.job.ticket)
