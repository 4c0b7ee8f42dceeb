"""Finds the earlier results that need correcting because a fault in them was found only in a later batch.

`OnsetWatcher` reads the log of results, and stores each onset, which is a fault that began before the batch that shows
it. `corrections` then walks back through the earlier results. The walk skips any result that is corrected already, so
it can begin anew after a kill.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cleanlane.errors import WorkspaceError
from cleanlane.labels.label import Labels
from cleanlane.pipeline.evidence.lasting_faults import longest_short_fault
from cleanlane.pipeline.revision.hindsight import Onset, has_the_start, onsets_in, with_hindsight
from cleanlane.pipeline.revision.revising import Earlier
from service.jobs import wire
from service.jobs.outcomes import Status
from service.jobs.records import Job, Reason
from service.settings.live import LiveConfig
from service.storage.database import Database
from service.storage.onsets import OnsetStore, StoredOnset
from service.storage.retained import Retained, Revision
from service.storage.unwatched import Watched

log = logging.getLogger(__name__)

_MOST_FAULTS_REMEMBERED = 100_000


class _Known(NamedTuple):
    """A record of the last onset that was seen for one sensor's column, so that repeats of it are not stored.

    An onset is the start of a fault that began before the batch which shows it. `until` is the time of the sensor's
    first reading in that batch, in seconds since 1970.
    """

    judgement: tuple[float, int, bool]  # when the fault began, its flag, and whether it is too long to be repaired
    until: float


class OnsetWatcher:
    """Finds the faults that began before the batch which shows them, and stores those onsets for correction.

    It follows one log of results. Every batch of a lasting fault shows the fault's onset again, so an onset is stored
    only if it says something new.
    """

    def __init__(self, config: LiveConfig, database: Database) -> None:
        self._config = config
        self._store = OnsetStore(database)
        self._known: dict[tuple[str, str, str], _Known] = {}  # by stream, key and column

    def __call__(self, results: Sequence[Watched]) -> None:
        """Store any new onsets that these results show, unless the setting `reach_back` is off.

        An onset is the start of a fault that began before the batch which shows it.
        """
        if not self._config.settings.service.reach_back:
            return
        known, self._known = self._known, {}  # so that nothing counts as known if the onsets cannot be stored
        found = []
        for logged, job, _, is_new in results:
            is_first_look = is_new or job.ticket.reason is Reason.TUNING
            if not (is_first_look and job.readings and job.schema and job.context and job.context.judgements):
                continue
            for onset in onsets_in(job.context.judgements, job.readings, job.schema):
                is_lasting = bool(onset.age > longest_short_fault(job.schema)[job.schema.lines[onset.column], 0])
                now = _Known((onset.since, onset.flag, is_lasting), onset.until)
                before = known.get(place := (logged.stream, onset.key, onset.column))
                # If the time has not advanced, messages are being cleaned again, and their new results are uncorrected.
                if before is None or before.judgement != now.judgement or onset.until <= before.until:
                    found.append((logged.stream, logged.number, onset))
                known[place] = now
        if found:
            self._store.add(found)
        self._known = known if len(known) <= _MOST_FAULTS_REMEMBERED else {}


def corrections(store: Retained, stream: str, due: Sequence[StoredOnset]) -> Iterator[tuple[str, list[Onset]]]:
    """Yield the id of each earlier result that a stream's onsets change, with the onsets that apply to it.

    An onset is the start of a fault that a later batch showed. The latest result comes first, and the walk goes back
    until it has reached the start of each onset in `due`.
    """
    open_onsets = defaultdict(list)  # by key: the onsets whose start has not been reached yet
    for stored in due:
        open_onsets[stored.onset.key].append(stored)
    first = min(stored.onset.since for stored in due)
    for number, id in store.back_to(stream, max(stored.number for stored in due), first):
        if not open_onsets:
            return
        job = _numbers_of(store, id)
        if not (job and job.readings and job.schema and job.context and (judgements := job.context.judgements)):
            continue
        if job.readings.times is None or judgements.since is None:  # a release before this one did not store `since`
            continue
        last = job.ticket.last_time or math.inf
        own = [
            stored
            for key in open_onsets.keys() & job.readings.keys
            for stored in open_onsets[key]
            if stored.number > number and stored.onset.column in job.schema.lines and stored.onset.since <= last
        ]
        onsets = [stored.onset for stored in own]
        if onsets and with_hindsight(judgements, job.readings, job.schema, onsets)[1]:
            yield id, onsets
        for stored in own:
            if has_the_start(judgements, job.readings, job.schema, stored.onset):
                open_onsets[stored.onset.key].remove(stored)
                if not open_onsets[stored.onset.key]:
                    del open_onsets[stored.onset.key]


def job_for_onsets(latest: Revision, onsets: Sequence[Onset], labels: Labels) -> Job:
    """Return the job that cleans a batch again, because faults that were found only later are present in it.

    `latest` is the batch's current result, and `labels` are the user's current verdicts on the stream. The job is
    limited to the affected sensors, except that a batch which the router passed on uncleaned is cleaned whole.
    """
    job = latest.result.job
    assert job.readings is not None and job.schema and job.context and job.context.judgements
    judgements, keys = with_hindsight(job.context.judgements, job.readings, job.schema, onsets)
    context = replace(job.context, judgements=judgements).labelled(labels, job.readings)
    sensors = None if latest.status is Status.DISCARDED else tuple(keys)
    return replace(job, context=context, earlier=Earlier(latest.result.changes, job.context.labels, sensors))


def _numbers_of(store: Retained, id: str) -> Job | None:
    """Return the job of a stored result, with its numeric readings but without its raw table.

    Returns None if the result has just expired, or is damaged.
    """
    try:
        result = store.results.result(id)
        return wire.decode_job(result.job_frame, with_rows=False) if result else None
    except WorkspaceError as error:
        log.error("%s is not corrected: %s", id, error)
        return None
