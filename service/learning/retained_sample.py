"""Builds a sample for a background tuning from the results that a data folder has retained."""

import logging
from collections.abc import Callable, Iterator, Sequence
from heapq import merge
from typing import NamedTuple

from cleanlane.errors import WorkspaceError
from cleanlane.health.episodes import Episode, Episodes
from cleanlane.io.arrow_table import joined_end_to_end
from cleanlane.io.table import Table
from service.jobs.envelopes import messages_by_row
from service.jobs.records import Job, Message
from service.storage.retained import Retained

log = logging.getLogger(__name__)

MOST_CELLS = 1_000_000


class RetainedSample(NamedTuple):
    """A sample to tune on, made of the latest rows that the service still keeps of a stream, in order of arrival.

    `is_full` says that the sample has reached its size limit of a million cells. `open_faults` are the sensors' lasting
    faults that are still going on at the sample's end.
    """

    table: Table
    messages: list[Message]  # one for each row, or none if no row came from a topic
    received: float  # when the earliest row arrived, in seconds since 1970
    is_full: bool
    open_faults: list[Episode]


def retained_sample(
    stores: Sequence[Retained], stream: str, is_wanted: Callable[[Job], bool], *, are_untuned: bool
) -> RetainedSample | None:
    """Return a sample of a stream's latest retained batches that `is_wanted` accepts, or None if there are none.

    `are_untuned` chooses between the batches that passed without a tuning and those that had one. Batches are taken
    from the newest back, until the sample has `MOST_CELLS` cells.
    """
    jobs = []
    cells = 0
    for job in filter(is_wanted, _latest_first(stores, stream, are_untuned)):
        jobs.append(job)
        if (cells := cells + len(job.table) * len(job.table.names)) >= MOST_CELLS:
            break
    if not jobs:
        return None
    jobs.reverse()
    episodes = Episodes()
    for job in jobs:
        if job.context and job.context.judgements and job.schema and job.readings and job.readings.times is not None:
            episodes.add(job.context.judgements, job.readings.times, job.readings, job.schema)
    has_messages = any(job.messages for job in jobs)
    return RetainedSample(
        table=joined_end_to_end([job.table for job in jobs]),
        messages=[one for job in jobs for one in messages_by_row(job.messages, len(job.table))] if has_messages else [],
        received=min(job.ticket.received for job in jobs),
        is_full=cells >= MOST_CELLS,
        open_faults=[episode for episode in episodes.all() if episode.is_ongoing],
    )


def _latest_first(stores: Sequence[Retained], stream: str, are_untuned: bool) -> Iterator[Job]:
    listed = ([(*one, store) for one in store.latest(stream, are_untuned=are_untuned)] for store in stores)
    for _, id, store in merge(*listed, key=lambda one: one[0], reverse=True):
        try:
            if result := store.results.result(id):
                yield result.job
        except WorkspaceError as error:
            log.warning("%s is not learned from: %s", id, error)
