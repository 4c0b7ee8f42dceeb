"""The input for a stream's HTTP batches, which writes each batch to a journal before its sender is answered."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import NamedTuple

from cleanlane.errors import CleanlaneError
from service.errors import KeyReusedError, QueuesFullError, UnavailableError
from service.intake.offers import Admitted, Offer
from service.intake.owner import FULL, IntakeParts, Owner
from service.intake.snapshots import Snapshots
from service.intake.state import DAMAGE, InputState
from service.jobs import wire
from service.jobs.outcomes import Outcome
from service.settings.logs import LogThrottle
from service.sinks.delivery import OpenJob
from service.sources.entries import decode_entry, encode_entry, unread_job
from service.storage.journal import Entry, Journal
from service.storage.results import ResultStore

log = logging.getLogger(__name__)
log.addFilter(LogThrottle())

_PARTITION = 0
_MOST_WAITING = 1024  # the most HTTP batches that may wait for the intake thread
_GROUP_SECONDS = 0.02  # after this long, a group of batches is recorded even if more are waiting
_PAUSE_SECONDS = 0.05  # the pause before a journal entry is offered again to full queues
_TRIM_SECONDS = 1
_KEY_REUSED = "this Idempotency-Key was used for another body. Give each batch a key of its own."


class _PendingOffer(NamedTuple):
    """An HTTP batch that waits for the intake thread, with the future that answers its sender."""

    offer: Offer
    answer: Future[bool]


class JournaledInput:
    """The `Input` for one stream's HTTP batches, which makes each batch durable in the stream's journal.

    At startup the input reads its journal again, to restore the sensors' state and to resend unfinished batches. It
    does the same after an unexpected error that may have left the sensors' state wrong.
    """

    def __init__(self, stream: str, parts: IntakeParts, store: ResultStore) -> None:
        self.state = InputState(parts.config)
        self._stream = stream
        self._parts = parts
        self._store = store
        self._journal = Journal(store.database, stream)
        self._snapshots = Snapshots(self.state)
        self._waiting: SimpleQueue[_PendingOffer | None] = SimpleQueue()  # None only wakes the thread
        self._answers: dict[str, Future[bool]] = {}  # the futures of the current group, by batch id
        self._entry: Entry | None = None  # the journal entry that is being read again, if any
        self._is_entry_refused = False  # True if that entry was refused because the queues were full
        self._last_number = 0  # the number of the last entry that the sensors' state includes
        self._last_sent = 0  # the last entry that this process has made a job of
        self._next_trim: float | None = 0.0  # None while the journal has nothing to trim
        self._is_in_doubt = False  # whether the state has taken in a batch that was then refused
        self._is_stopping = False

    def submit(self, offer: Offer) -> Future[bool]:
        """Queue an HTTP batch for the intake thread, and return a future. Any thread may call this method.

        Once the batch is durable, the future gives True for a new batch, and False for a repeat of an idempotency key.
        If the batch is refused, the future raises an `InputError`, a `QueuesFullError` or an `UnavailableError`.
        """
        answer: Future[bool] = Future()
        answer.set_running_or_notify_cancel()
        if self._waiting.qsize() >= _MOST_WAITING:
            answer.set_exception(QueuesFullError(FULL))
        else:
            self._waiting.put(_PendingOffer(offer, answer))
        return answer

    def run(self) -> None:
        """Run the intake loop on this stream's HTTP batches until `stop` is called, and restart it after any error."""
        while not self._is_stopping:
            try:
                Owner(self, self._parts).run()
            except Exception as error:
                log.warning("%s: cannot take in batches, and trying again: %s", self._stream, error)
                self._refuse_all(error)
                time.sleep(_TRIM_SECONDS)
        self._refuse_all(UnavailableError("the service is stopping. Send the batch again."))

    def stop(self) -> None:
        """Tell `run` to answer the batches that are waiting and then exit. This method does not wait for that."""
        self._is_stopping = True
        self._waiting.put(None)

    def groups(self) -> Iterator[Iterable[Offer]]:
        yield from self._read_again()
        while not self._is_in_doubt and not (self._is_stopping and self._waiting.empty()):
            self._tidy()
            with suppress(Empty):
                if first := self._waiting.get(timeout=None if self._next_trim is None else _TRIM_SECONDS):
                    yield self._group(first)
                    del first  # its body may be large

    def refuse(self, offer: Offer, error: Exception) -> None:
        if self._entry:
            self._refuse_entry(self._entry, offer, error)
            return
        if not isinstance(error, CleanlaneError):
            log.error("batch %s could not be taken in", offer.id, exc_info=error)
            self._is_in_doubt = True
        self._answers.pop(offer.id).set_exception(error)

    def record(self, batches: Sequence[Admitted]) -> Iterator[Admitted]:
        """Write accepted batches to the journal, and yield each with the number of its record in the log of results.

        The HTTP senders are answered only after the caller has consumed every batch, and so has sent the jobs. A batch
        that is being read again from the journal is not written twice.
        """
        if not batches:
            return
        numbers = [self._entry.number] if self._entry else self._append(batches)
        self._last_number = self._last_sent = numbers[-1]
        answers, self._answers = self._answers, {}
        try:
            for batch, number in zip(batches, numbers, strict=True):
                yield batch._replace(open_job=replace(batch.open_job, store=self._store, number=number))
        finally:
            for answer in answers.values():
                answer.set_result(True)

    def _append(self, batches: Sequence[Admitted]) -> list[int]:
        """Write accepted batches to the journal and to the log of results, and return their record numbers.

        All the writes share one transaction, which is flushed to disk.
        """
        entries = [encode_entry(batch.offer, batch.tuning) for batch in batches]
        with self._store.database.write(flushed=True):
            numbers = [self._store.add(batch.job.ticket) for batch in batches]
            for number, entry in zip(numbers, entries, strict=True):
                self._journal.append(number, entry)
        self._snapshots.note_input(_PARTITION, sum(map(len, entries)))
        for batch in batches:
            self._parts.events.admitted.publish(batch.job)
        return numbers

    def _group(self, first: _PendingOffer) -> Iterator[Offer]:
        """Yield the batch `first`, and then the batches queued behind it, which will share one journal transaction.

        The group ends when the queue is empty, after 20 milliseconds, or after an unexpected error. Repeats of an
        idempotency key are left out.
        """
        deadline = time.monotonic() + _GROUP_SECONDS
        request: _PendingOffer | None = first
        while request:
            if not self._is_answered_as_repeat(request):
                self._answers[request.offer.id] = request.answer
                yield request.offer
            is_over = self._is_in_doubt or self._waiting.empty() or time.monotonic() > deadline
            request = None if is_over else self._waiting.get()

    def _is_answered_as_repeat(self, request: _PendingOffer) -> bool:
        """Deal with a request whose idempotency key has been seen before, and return True if the intake must skip it.

        A repeat with the same body is answered as not new, and one with another body gets a `KeyReusedError`. A repeat
        of a batch in the current group is queued again once that batch has been answered.
        """
        offer, answer = request
        if offer.id in self._answers:
            self._answers[offer.id].add_done_callback(lambda _: self._waiting.put(request))
            return True
        try:
            earlier = offer.digest and self._store.digest(offer.id)
            if earlier and earlier != offer.digest:
                raise KeyReusedError(_KEY_REUSED)
        except CleanlaneError as error:
            answer.set_exception(error)
            return True
        if earlier:
            answer.set_result(False)
        return bool(earlier)

    def _read_again(self) -> Iterator[list[Offer]]:
        """Restore the sensors' state from the last usable snapshot, and yield each journal entry since then.

        An entry without a result gets its job again. A finished entry only advances the sensors' state.
        """
        self.state = InputState(self._parts.config, self._parts.schemas.lanes_in_use)
        self._snapshots = Snapshots(self.state)
        self._is_in_doubt = False
        first, file = self._journal.last_usable_snapshot() or (0, None)
        if file:
            self._snapshots.restore(_PARTITION, file.stat().st_size, lambda: file.open("rb"), self._stream)
        self._last_number = first - 1
        try:
            for entry in self._journal.entries(first):
                self._entry = entry
                yield from self._offer_until_taken(entry)
                if self._is_stopping:
                    self._is_in_doubt = True
                    return
                self._last_number = entry.number
                self._snapshots.note_input(_PARTITION, len(entry.frame))
        finally:
            self._entry = None

    def _offer_until_taken(self, entry: Entry) -> Iterator[list[Offer]]:
        is_finished = entry.is_finished or entry.number <= self._last_sent
        try:
            offer = decode_entry(entry.frame, self._stream, is_finished=is_finished)
        except DAMAGE as error:
            if not is_finished:
                reason = f"its entry in the journal is damaged ({type(error).__name__}). Send the batch again."
                self._store.fail(entry.number, reason)
                log.error("%s: a batch is lost: %s", self._stream, reason)
            return
        while not self._is_stopping:
            self._is_entry_refused = False
            yield [offer]
            if not self._is_entry_refused:
                return
            self._refuse_all(QueuesFullError(FULL))
            time.sleep(_PAUSE_SECONDS)

    def _refuse_entry(self, entry: Entry, offer: Offer, error: Exception) -> None:
        """Handle a journaled HTTP batch that was accepted once, but is refused when the journal is read again.

        If the queues were full, the entry is marked for another try. After any other error, such as one from changed
        settings, an unfinished entry becomes a dead letter.
        """
        if isinstance(error, QueuesFullError):
            self._is_entry_refused = True
        elif not offer.is_finished:
            job = unread_job(offer, self._parts.origin)
            reason = f"after a restart it was refused: {error} It is kept as it came, for: cleanlane dead replay"
            unread = OpenJob(job.ticket, wire.encode_job(job), self._store, entry.number)
            self._parts.crew.end(unread, Outcome.failure(None, reason))
            self._last_sent = entry.number

    def _refuse_all(self, error: Exception) -> None:
        for answer in self._answers.values():
            answer.set_exception(error)
        self._answers = {}
        while not self._waiting.empty():
            if request := self._waiting.get():
                request.answer.set_exception(error)

    def _tidy(self) -> None:
        """Take a snapshot of the sensors' state if one is due, and delete the journal entries that no restart needs."""
        try:
            if self._snapshots.is_due(_PARTITION):
                self._journal.write_snapshot(self._last_number + 1, self._snapshots.take(_PARTITION))
                self._next_trim = time.monotonic() + _TRIM_SECONDS
            if self._next_trim is not None and time.monotonic() >= self._next_trim:
                self._next_trim = time.monotonic() + _TRIM_SECONDS
                if self._journal.trim():
                    self._next_trim = None
        except (OSError, UnavailableError) as error:
            log.warning("%s: cannot write a snapshot of its sensors' state: %s", self._stream, error)
