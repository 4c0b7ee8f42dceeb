"""The sink on Kafka. A result that a client will fetch travels with its completion, into the store of every `serve`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kafka.errors import MessageSizeTooLargeError

from cleanlane.lane.changes import Changes
from service.broker import clients, headers
from service.broker.cluster import Cluster
from service.jobs import wire
from service.jobs.outcomes import DamagedJob, FinishedJob, Outcome, Status
from service.jobs.records import Destination, JobKind, Ticket
from service.sinks.messages import Outgoing, bare, dead_letter, messages_for

_LARGEST_COMPLETION = clients.MAX_MESSAGE_BYTES - 2**16
_TOO_LARGE_TO_STORE = "its rows and its change log are too large for one Kafka message. Send smaller batches."


class TopicParcel(NamedTuple):
    """A result, and the messages that it becomes."""

    finished: FinishedJob
    messages: list[Outgoing]


class TopicSink:
    """A `Sink`. What it writes is at the broker when the call returns."""

    def __init__(self, cluster: Cluster, producer: Any) -> None:
        self._cluster = cluster
        self._names = cluster.names
        self._producer = producer

    def prepare(self, finished: FinishedJob) -> TopicParcel:
        try:
            return TopicParcel(finished, messages_for(finished.job, finished.outcome, self._cluster))
        except Exception as error:
            ticket = finished.job.ticket
            reason = f"its result cannot be written: {type(error).__name__}: {error}"
            letter = dead_letter(self._names, ticket.stream, bare(ticket.id), finished.frame, reason, None)
            return TopicParcel(replace(finished, outcome=Outcome.failure(finished.outcome.lane, reason)), [letter])

    def write(self, parcels: Sequence[TopicParcel]) -> list[FinishedJob]:
        with self._cluster.broker.reaching():
            sends = [[self._start_sending(message) for message in parcel.messages] for parcel in parcels]
            if any(sends):
                clients.flush(self._producer)
            written = []
            for (finished, messages), own in zip(parcels, sends, strict=True):
                if refusal := self._confirm(messages, own, finished.job.ticket.stream):
                    outcome = replace(finished.outcome, status=Status.FAILED, error=finished.outcome.error or refusal)
                    finished = replace(finished, outcome=outcome)
                written.append(self._write_for_the_store(finished) if _is_stored(finished.job.ticket) else finished)
            return written

    def write_damaged(self, damaged: DamagedJob) -> None:
        self.send(dead_letter(self._names, "", bare(damaged.source), damaged.frame, damaged.reason, None), "")

    def report(self, written: Sequence[FinishedJob], *, is_idle: bool) -> None:
        unreported = [finished.completion() for finished in written if not _is_stored(finished.job.ticket)]
        with self._cluster.broker.reaching():
            for done in unreported:
                frame = wire.encode_completion(done)
                if len(frame) > _LARGEST_COMPLETION:  # the log has gone out already, and would only be counted
                    frame = wire.encode_completion(replace(done, changes=Changes.none()))
                self._producer.send(self._names.own("done"), frame)
            if unreported and is_idle:
                clients.flush(self._producer)

    def send(self, message: Outgoing, stream: str) -> str | None:
        """Send a message that is no job's result. Returns why, if it became a dead letter instead."""
        with self._cluster.broker.reaching():
            sent = self._start_sending(message)
            clients.flush(self._producer)
            return self._confirm([message], [sent], stream)

    def _write_for_the_store(self, finished: FinishedJob) -> FinishedJob:
        job_frame = finished.frame if finished.job.ticket.is_batch else None
        frame = wire.encode_completion(finished.completion(), job_frame)
        if len(frame) > _LARGEST_COMPLETION:
            failed = replace(finished, outcome=Outcome.failure(finished.outcome.lane, _TOO_LARGE_TO_STORE))
            return self.write([self.prepare(failed)])[0]
        sent = self._producer.send(self._names.own("done"), frame)
        clients.flush(self._producer)
        clients.confirm([sent])
        return finished

    def _start_sending(self, outgoing: Outgoing) -> Any:
        """The future of a send; None if the message is too large even to try."""
        original = outgoing.answers
        theirs = [
            (name, value.encode("latin-1")) for name, value in original.headers if not name.startswith(headers.PREFIX)
        ]
        own = {"source": original.source} | outgoing.headers
        ours = [(headers.PREFIX + name, str(value).encode()) for name, value in own.items()]
        key = None if original.key is None else original.key.encode("latin-1")
        value = clients.NULL if outgoing.value is None else outgoing.value
        try:
            return self._producer.send(outgoing.topic, value, key, theirs + ours)
        except clients.TOO_LARGE:
            return None

    def _confirm(self, messages: Sequence[Outgoing], sends: Sequence[Any], stream: str) -> str | None:
        """Wait for the sends. Returns why, if a message became a dead letter instead."""
        refusal = None
        for message, sent in zip(messages, sends, strict=True):
            try:
                if sent is None:
                    raise MessageSizeTooLargeError
                sent.get()
            except clients.TOO_LARGE:
                instead = self._instead_of(message, stream)
                refusal = self.send(instead, stream) or str(instead.headers["reason"])
        return refusal

    def _instead_of(self, message: Outgoing, stream: str) -> Outgoing:
        """What to send when a topic refuses a message for its size. Trying again would never end."""
        if message.topic != self._names.dead:
            reason = f"the result is too large for {message.topic}. Raise that topic's max.message.bytes."
            replay_to = Destination.TOPIC if message.topic == self._names.output(stream) else None
            return dead_letter(self._names, stream, message.answers, message.value, reason, replay_to)
        if message.value is None:
            raise MessageSizeTooLargeError(f"{message.topic} takes no dead letter. Raise its max.message.bytes.")
        reason = f"{message.headers['reason']} Its value is too large for this topic; read it at its source."
        return dead_letter(self._names, stream, bare(message.answers.source), None, reason, None)


def _is_stored(ticket: Ticket) -> bool:
    """Whether its completion is its result. Dropped rows are only in the topic of dead letters."""
    return ticket.destination is Destination.STORE and ticket.kind is not JobKind.DROPPED_ROWS
