"""Finds the retained results that changed labels affect, and builds the jobs that revise those results.

A label is a stored verdict: a user's statement about a sensor and a period, such as that its readings are sound.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cleanlane.labels.label import FOREVER, NO_LABELS, Label, Labels
from cleanlane.labels.marks import Marks
from cleanlane.labels.periods import spelled
from cleanlane.pipeline.revision.affected_rows import affected_rows
from cleanlane.pipeline.revision.revising import Earlier
from cleanlane.stream_names import is_no_tuning
from service.jobs.outcomes import Status
from service.jobs.records import Job, Ticket
from service.settings.live import LiveConfig
from service.storage.retained import Retained, Revision
from service.workers.work import read_afresh

_SETS_OF_LABELS_KEPT = 16


class OutdatedResults:
    """Finds the retained results that may be outdated under their stream's current labels (the user's verdicts).

    Such a result was made or last checked under other labels, so its batch may have to be cleaned again.
    """

    def __init__(self, stores: Sequence[Retained]) -> None:
        self._stores = stores
        self._known: dict[str, Labels] = {}  # by digest, the latest last
        self._settled: dict[str, str] = {}  # by stream: the digest that all its results agree with

    def note_result(self, ticket: Ticket) -> None:
        """Make the next `find` search a stream again if one of its jobs has finished under other labels.

        The job may have been queued before the labels (the user's verdicts) changed. Any thread may call this method.
        """
        if ticket.labels != self._settled.get(ticket.stream, ticket.labels):
            self._settled.pop(ticket.stream, None)

    def find(self, stream: str, labels: Labels) -> Iterator[tuple[Retained, str]]:
        """Yield the store and the id of each of a stream's results that was made or last checked under other labels.

        `labels` are the user's current verdicts on the stream. Once a search has found none, later calls return at
        once, until the labels change or a job finishes under other labels.
        """
        if self._settled.get(stream) == labels.digest:
            return
        self._known = dict([*self._known.items(), (labels.digest, labels)][-_SETS_OF_LABELS_KEPT:])
        self._settled[stream] = labels.digest  # first, since a batch may finish during the search
        try:
            found = [(store, id) for store in self._stores for id in self._in_store(store, stream, labels)]
        except Exception:
            self._settled.pop(stream, None)
            raise
        if found:
            self._settled.pop(stream, None)
        yield from found

    def _in_store(self, store: Retained, stream: str, labels: Labels) -> list[str]:
        """Return the ids of a stream's results in one store that these labels (the user's verdicts) may change.

        If a result's earlier labels are known, the period in which they differ from the new labels rules most results
        out. The results outside that period are recorded as still right under the new labels.
        """
        outdated = store.under_other_labels(stream, labels.digest)
        for digest in {digest for _, digest in outdated}:
            earlier = self._known.get(digest) if digest else NO_LABELS
            if earlier is not None:
                changed = set(earlier) ^ set(labels)
                first = min(label.start for label in changed)
                last = max(FOREVER if label.verdict.ends_at_a_new_level else label.end for label in changed)
                store.agree_outside(stream, digest, labels.digest, first, last)
        return [id for id, _ in store.under_other_labels(stream, labels.digest)] if outdated else []


def job_for_labels(latest: Revision, labels: Labels, config: LiveConfig) -> Job | None:
    """Return the job that cleans a batch again under these labels, or None if they change nothing in it.

    `labels` are the user's verdicts on the stream, and `latest` is the batch's current result.
    """
    job = latest.result.job
    if is_no_tuning(job.ticket.stream_version):  # the labels are applied when it gets a tuning
        return None
    if latest.status is Status.DISCARDED:  # it is cleaned whole, if a label rejects or corrects one of its readings
        job = with_labels(job, labels) if job.context else read_afresh(job, config.stream(job.ticket), labels)
        assert job.readings is not None and job.schema
        marks = Marks.among(labels, job.readings, job.schema)
        return job if marks and (marks.is_rejected | marks.is_corrected).any() else None
    if job.readings is None or job.context is None:
        return None
    schema = job.schema or config.schema(job.ticket)
    context = job.context.labelled(labels, job.readings)
    # A cell of the history counts for the rows that follow it.
    if not affected_rows(job.readings, schema, context, job.context.labels, context.times.shape[1]).any():
        return None
    return replace(job, context=context, schema=schema, earlier=Earlier(latest.result.changes, job.context.labels))


def with_labels(job: Job, labels: Labels) -> Job:
    """Return a copy of a job with these labels (the user's verdicts) in place of its own.

    The job must already have its readings and their history.
    """
    assert job.readings is not None and job.context
    return replace(job, context=job.context.labelled(labels, job.readings))


def beyond_reach(labels: Iterable[Label], stream: str, stores: Sequence[Retained]) -> str | None:
    """Return a notice for the user if any of these verdicts covers a time before the stream's retained results begin.

    Readings that are no longer retained cannot be revised, and the notice says how to back-fill them. Returns None if
    no verdict begins that early.
    """
    first = min((one for store in stores if (one := store.first_time(stream)) is not None), default=None)
    if all(label.start >= (time.time() if first is None else first) for label in labels):
        return None
    retained = "No results are retained" if first is None else f"The retained results begin at {spelled(first)}"
    return (
        f"{retained}, so older readings are not revised. "
        "To revise them in a database, back-fill them with: cleanlane clean FILE --into URL"
    )
