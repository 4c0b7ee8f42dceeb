"""The rule of delivery, for every queue and every sink.

A batch is acknowledged to its source only once its job is durable in a queue (`intake/stream.py`). From there:

1. Rows that a check has dropped are split off, as a dead letter of their own.
2. The results are written to the sink, and are durable.
3. Only then are their jobs removed from the queue.
4. The completions are reported, for the router and the watchers.

A crash before step 3 leaves the job in the queue, and it is done again: a result can come twice, but is never lost.
Where queue and sink are one database, steps 2 and 3 are one transaction, and the result comes once.
Where results must leave in order, the sink is the reply to their `serve`, and `ordered.py` goes on from there.
"""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from service.jobs import wire
from service.jobs.outcomes import DamagedJob, FinishedJob, Outcome, Stopwatch, dropped_by_checks
from service.jobs.records import Job, JobKind
from service.sinks import Sink


class Delivery:
    """Delivers the results of one thread."""

    def __init__(self, sink: Sink[Any], acknowledging: Callable[[], AbstractContextManager[object]]) -> None:
        """`acknowledging` gives a block. If it ends well, the jobs that have been done leave the queue."""
        self._sink = sink
        self._acknowledging = acknowledging
        self._parcels: list[object] = []

    def add(self, finished: FinishedJob) -> None:
        """Step 1. The result waits for `flush`, so that several can share a request."""
        parts = filter(None, [_dropped_rows(finished), finished])
        self._parcels += [self._sink.prepare(part) for part in parts]

    def flush(self, *, is_idle: bool = True) -> None:
        """Steps 2 to 4. If this fails, the results still wait."""
        if not self._parcels:
            return
        with self._acknowledging():
            written = self._sink.write(self._parcels)
        self._parcels = []
        self._sink.report([one for one in written if one.job.ticket.kind is not JobKind.DROPPED_ROWS], is_idle=is_idle)

    def set_aside(self, damaged: DamagedJob, mark_done: Callable[[], None]) -> None:
        """Steps 2 and 3, for an entry of the queue that is no job. No results may be waiting."""
        assert not self._parcels
        with self._acknowledging():
            self._sink.write_damaged(damaged)
            mark_done()


def _dropped_rows(finished: FinishedJob) -> FinishedJob | None:
    """The rows that a check has dropped, as they came: a failed batch of their own."""
    job = finished.job
    remarks = dropped_by_checks(finished.outcome.changes)
    rows = sorted({remark.row for remark in remarks})
    if not rows or job.earlier:  # a revision drops only what was dropped before
        return None
    if job.ticket.is_gathered and job.messages:
        messages = tuple(job.messages[row] for row in rows)
    else:
        messages = tuple(replace(one, source=f"{one.source}:dropped", original=None) for one in job.messages)
    batch = job.ticket.revises or job.ticket.id
    ticket = replace(
        job.ticket,
        id=hashlib.sha256(f"dropped from {batch}".encode()).hexdigest()[:32],
        kind=JobKind.DROPPED_ROWS,
        rows=len(rows),
        digest=None,
        revises="",
        revision=1,
    )
    part = Job(ticket, job.table.take(np.array(rows)), messages=messages, schema=job.schema)
    checks = "; ".join(dict.fromkeys(remark.reason for remark in remarks))
    reason = f"dropped from {batch}: {checks}. Mend the cause or the check; then: cleanlane dead replay"
    return FinishedJob(part, wire.encode_job(part), Outcome.failure(ticket.lane, reason), finished.worker, Stopwatch())
