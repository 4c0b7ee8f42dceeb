"""Sends redos, which clean a finished batch again.

A redo is needed for changed labels (the user's verdicts), for a fault that was found later, for a new tuning, or as a
second pass on `thorough`.

The log of results records which batches need a redo, so a restart loses none. Each result is stored with the hash of
the labels under which it is known to be right, and with a mark if it wants a second pass. The onsets of faults are
stored beside the results. A `serve` sends each worker only one redo at a time, so that new batches are not held up.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from cleanlane.errors import CleanlaneError
from cleanlane.labels.label import Labels
from cleanlane.pipeline.revision.revising import Earlier
from routing.router import Route
from service.intake.owner import IntakeParts
from service.jobs import wire
from service.jobs.outcomes import Completion
from service.jobs.records import Destination, Job, JobKind, Reason, Republishing
from service.sinks.delivery import OpenJob
from service.storage.onsets import OnsetStore
from service.storage.retained import Due, Retained, Revision
from service.watchers.metrics import Metrics
from service.watchers.reaching_back import corrections, job_for_onsets
from service.watchers.recleaning import Recleaning
from service.watchers.relabelling import OutdatedResults, beyond_reach, job_for_labels, with_labels

log = logging.getLogger(__name__)

_LANE = "thorough"
_PAUSE = 0.5
_PAUSE_FOR_A_WORKER = 0.02
_PAUSE_AFTER_A_LOOK = 0.001  # so that a long search leaves the interpreter to the batches
_PAUSE_AFTER_FAILURE = 5


class Redos:
    """Finds the finished batches that must be cleaned again, and sends those redos to the workers.

    It runs on a thread of its own.
    """

    def __init__(
        self, parts: IntakeParts, stores: Sequence[Retained], metrics: Metrics, waits: Callable[[str], bool]
    ) -> None:
        """Set up the search for batches to clean again, and subscribe to the events of finished and published jobs.

        `stores` are the logs of results, and the log of the HTTP batches must come first. `waits` takes a stream's
        name, and says whether the writing of that stream into the user's database is behind.
        """
        self._waits_for_database = waits
        self._labels: dict[str, Labels] = {}  # by stream, as they were last followed
        self._parts = parts
        self._stores = stores
        self._metrics = metrics
        self._outdated = OutdatedResults(stores)
        self._under_way: dict[str, str] = {}  # the worker, by the batch's id
        self._due: list[tuple[Due, Retained]] = []  # the second passes, oldest first
        self._is_due_list_stale = True
        self._next_listing = 0.0
        self._recleanings: dict[tuple[Retained, str], Recleaning] = {}  # by store and input
        self._last_recleaned = ""
        self._wake = threading.Event()
        onsets = [OnsetStore(store.results.database) for store in stores]
        metrics.correction_backlog.set_function(lambda: sum(store.count() for store in onsets))
        metrics.second_pass_backlog.set_function(lambda: sum(store.second_passes_due() for store in stores))
        parts.events.completed.subscribe(self._note_result)
        parts.events.published.subscribe(lambda event: self._note_result(event.done))

    def run(self, stopping: threading.Event) -> None:
        """Keep finding the batches that must be cleaned again and sending them to workers, until `stopping` is set.

        A `CleanlaneError` is logged, and the work is tried again after a pause.
        """
        while not stopping.is_set():
            self._wake.clear()
            try:
                for stream in self._parts.config.workspace.streams:
                    self._follow_labels(stream, stopping)
                for store in self._stores:
                    self._reach_back(store, stopping)
                    for input in self._parts.config.workspace.inputs:
                        self._reclean(store, input, stopping)
                while self._send_second_pass():
                    pass
            except CleanlaneError as error:
                log.warning("cannot clean results again, and trying later: %s", error)
                stopping.wait(_PAUSE_AFTER_FAILURE)
            self._wake.wait(_PAUSE_FOR_A_WORKER if self._due else _PAUSE)

    def is_recleaning(self) -> bool:
        """Return whether any retained result may still have to be cleaned again with a new tuning.

        Any thread may call this method.
        """
        return self._last_recleaned in self._under_way or any(one.is_busy for one in list(self._recleanings.values()))

    def _note_result(self, done: Completion) -> None:
        ticket = done.ticket
        if ticket.kind is JobKind.REDO:
            self._under_way.pop(ticket.revises, None)
            self._wake.set()
            if done.error:
                log.error("%s is not cleaned again, and its earlier result stands: %s", ticket.revises, done.error)
        self._is_due_list_stale |= ticket.is_batch or ticket.is_partial
        self._outdated.note_result(ticket)

    def _follow_labels(self, stream: str, stopping: threading.Event) -> None:
        labels = self._parts.labels.of(stream)
        if (before := self._labels.get(stream, labels)) is not labels and (
            notice := beyond_reach(set(before) ^ set(labels), stream, self._stores)
        ):
            log.warning("%s: its verdicts have changed. %s", stream, notice)
        self._labels[stream] = labels
        for store, id in self._outdated.find(stream, labels):
            if stopping.wait(_PAUSE_AFTER_A_LOOK) or self._parts.labels.of(stream).digest != labels.digest:
                return
            for latest in [] if id in self._under_way else store.revisions(id)[-1:]:  # none if it has just expired
                try:
                    job = job_for_labels(latest, labels, self._parts.config) if self._is_read(store, stream) else None
                except Exception as error:
                    log.error("%s is not revised for the changed labels: %s", id, error)
                    job = None
                if job is None:
                    store.agree([id], labels.digest)
                elif route := self._wait_for_a_worker(stream, latest.lane or _LANE, stopping):
                    self._send(job, Reason.LABELS, route, latest, labels, store)

    def _reach_back(self, store: Retained, stopping: threading.Event) -> None:
        """Send redos for the earlier results that the stored onsets affect, and wait for those redos to finish.

        An onset is the start of a fault that a later batch showed. The onsets are deleted only after all the redos are
        done and stored.
        """
        onsets = OnsetStore(store.results.database)
        due = onsets.due()
        for stream in {one.stream for one in due} & self._parts.config.workspace.streams.keys():
            own = [one for one in due if one.stream == stream]
            for id, its_onsets in corrections(store, stream, own) if self._is_read(store, stream) else ():
                self._wait_until_done([id], stopping)
                for latest in store.revisions(id)[-1:]:
                    labels = self._parts.labels.of(stream)
                    job = job_for_onsets(latest, its_onsets, labels)
                    if (route := self._wait_for_a_worker(stream, latest.lane or _LANE, stopping)) is None:
                        return
                    self._send(job, Reason.HINDSIGHT, route, latest, labels, store)
        if due:
            self._wait_until_done(list(self._under_way), stopping)
            if not stopping.is_set():
                onsets.remove(due)

    def _reclean(self, store: Retained, input: str, stopping: threading.Event) -> None:
        """Send redos that clean an input's retained results with a new tuning, for about half a second.

        The next call continues the work. Only one such redo is under way at a time, to keep the results in order.
        """
        if (store, input) not in self._recleanings:
            self._recleanings[store, input] = Recleaning(self._parts, store, input)
        deadline = time.monotonic() + _PAUSE
        for id, job in self._recleanings[store, input].next_jobs():
            self._wait_until_done([self._last_recleaned, id], stopping)
            route = self._wait_for_a_worker(input, _LANE, stopping)
            for latest in store.revisions(id)[-1:] if route else ():
                assert job.context and route
                labels = self._parts.labels.of(job.ticket.stream)
                job = with_labels(job, labels)
                assert job.context
                job = replace(job, earlier=Earlier(latest.result.changes, job.context.labels, sensors=None))
                self._send(job, Reason.TUNING, route, latest, labels, store)
                self._last_recleaned = id
            if stopping.is_set() or time.monotonic() > deadline:
                self._wake.set()
                return

    def _is_read(self, store: Retained, stream: str) -> bool:
        """Return whether anyone would see the new result if one of a stream's batches in this log were cleaned again.

        With `exactly_once` delivery, no Kafka message is published again. The new result of a topic's batch is then
        seen only if the stream is written into a database.
        """
        config = self._parts.config
        is_published = store is self._stores[0] or config.settings.kafka.delivery != "exactly_once"
        return is_published or config.database_of(stream) is not None

    def _wait_until_done(self, ids: Sequence[str], stopping: threading.Event) -> None:
        while not stopping.is_set():
            self._wake.clear()
            if not any(id in self._under_way for id in ids):
                return
            self._wake.wait(_PAUSE)

    def _wait_for_a_worker(self, stream: str, lane: str, stopping: threading.Event) -> Route | None:
        while not stopping.is_set():
            self._wake.clear()
            if route := self._parts.dispatcher.route_to_shortest(stream, lane, list(self._under_way.values())):
                return route
            self._wake.wait(_PAUSE_FOR_A_WORKER)
        return None

    def _send_second_pass(self) -> bool:
        """Send the oldest batch that waits for a second pass on `thorough` to an idle worker, if there is one.

        Nothing is sent while the user's database for that batch's stream is behind. Returns whether the caller should
        try the next batch at once.
        """
        dispatcher = self._parts.dispatcher
        has_time = self._due and not self._waits_for_database(self._due[0][0].stream)
        may_be_idle = has_time and any(not load.jobs for load in dispatcher.loads().values())
        if self._is_due_list_stale and (may_be_idle or time.monotonic() >= self._next_listing):
            self._list_second_passes()
        if not self._due or self._waits_for_database(self._due[0][0].stream):
            return False
        due, store = self._due[0]
        route = dispatcher.route_to_idle(due.stream, _LANE, list(self._under_way.values()))
        if route is None:
            return False
        del self._due[0]
        labels = self._parts.labels.of(due.stream)
        for latest in store.revisions(due.id)[-1:]:
            job = latest.result.job
            assert job.context
            is_asked_for = self._parts.config.settings.service.second_passes  # then all its messages go out again
            earlier = None if is_asked_for else Earlier(latest.result.changes, job.context.labels, sensors=None)
            job = replace(with_labels(job, labels), earlier=earlier)
            self._send(job, Reason.SECOND_PASS, route, latest, labels, store)
        return True

    def _list_second_passes(self) -> None:
        """Rebuild the list of the batches that wait for a second pass on `thorough`, oldest first.

        If those batches exceed `max_second_pass_bytes`, the second passes of the oldest are given up. So are those of a
        stream that is gone, or that no longer has second passes.
        """
        self._is_due_list_stale = False
        self._next_listing = time.monotonic() + _PAUSE
        config = self._parts.config
        under_way = set(self._under_way)  # before the stores are read, since one may end meanwhile
        found = [(due, store) for store in self._stores for due in store.wanting_second_pass()]
        room = config.settings.service.max_second_pass_bytes
        self._due = []
        for due, store in sorted(found, key=lambda pair: pair[0].finished, reverse=True):
            room -= due.size
            if due.id in under_way:
                continue
            if room >= 0 and due.stream in config.workspace.streams and config.has_second_passes(due.stream):
                self._due.append((due, store))
            else:
                store.give_up_second_passes([due.id])
                self._metrics.second_passes.labels(due.stream, "given_up").inc()
        self._due.reverse()

    def _send(self, job: Job, reason: Reason, route: Route, latest: Revision, labels: Labels, store: Retained) -> None:
        job = job.again(reason, route, latest.number + 1, labels.digest)
        ticket = replace(job.ticket, origin=self._parts.origin, republishing=self._republishing(job))
        job = replace(job, ticket=ticket)
        if reason is not Reason.SECOND_PASS:  # a second pass that is still due is listed again afterwards
            self._due = [pair for pair in self._due if pair[0].id != ticket.revises]
        self._under_way[job.ticket.revises] = route.worker
        self._parts.crew.send(OpenJob(job.ticket, wire.encode_job(job), store.results))

    def _republishing(self, job: Job) -> Republishing:
        """Return which Kafka topics get the new result of a batch that is cleaned again.

        The topic of change logs gets it. The output topic gets it too if the user's verdicts have changed, if
        `kafka.republish` is set, or if it is a second pass that `service.second_passes` has asked for. With
        `exactly_once` delivery, the new result of a topic's batch goes to neither.
        """
        kafka = self._parts.config.settings.kafka
        if kafka.delivery == "exactly_once" and job.ticket.destination is Destination.TOPIC:
            return Republishing.NEITHER
        if kafka.republish or job.earlier is None or job.context is None:
            return Republishing.BOTH
        return Republishing.CHANGES if set(job.earlier.labels) == set(job.context.labels) else Republishing.BOTH
