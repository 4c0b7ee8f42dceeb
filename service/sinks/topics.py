"""A worker's sink on Kafka. A result takes one of three ways:

- In order: it goes in a reply to the `serve` that read its messages, which publishes it (`ordered.py`).
- Out of order: it is published here. These are second passes, revisions, and all results under `ordered = false`.
- To be fetched: it goes with its completion into the store of every `serve`.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kafka.errors import TopicAuthorizationFailedError

from service.broker import clients
from service.broker.cluster import Cluster
from service.broker.names import TopicNames
from service.broker.pieces import fitted
from service.errors import UnavailableError
from service.jobs import wire
from service.jobs.outcomes import DamagedJob, FinishedJob, Outcome, Status
from service.jobs.records import Destination, JobKind, Ticket
from service.sinks.encoding import to_record
from service.sinks.messages import MISSING_MARK, Outgoing, bare, dead_letter, dead_letters_of
from service.sinks.publisher import Publisher
from service.sinks.replies import Reply, encode_reply
from service.sinks.results import messages_for


class TopicParcel(NamedTuple):
    """A result, and the messages that it becomes."""

    finished: FinishedJob
    messages: list[Outgoing]


class TopicSink:
    """A `Sink`. What it writes is at the broker when the call returns."""

    def __init__(self, cluster: Cluster, producer: Any) -> None:
        """`producer` is for the internal topics."""
        self._cluster = cluster
        self._names = cluster.names
        self._producer = producer
        # A worker that stopped at a denial would hold up all streams, and no `/readyz` would show it.
        self._publisher = Publisher(cluster, refusals=(*clients.REFUSALS, TopicAuthorizationFailedError))
        self._publishing = threading.Lock()

    def prepare(self, finished: FinishedJob) -> TopicParcel:
        try:
            return TopicParcel(finished, messages_for(finished.job, finished.outcome, self._cluster))
        except UnavailableError:
            raise
        except Exception as error:
            reason = f"its result cannot be written: {type(error).__name__}: {error}"
            failed = replace(finished, outcome=Outcome.failure(finished.outcome.lane, reason))
            return TopicParcel(failed, dead_letters_of(finished.job, reason, self._names))

    def write(self, parcels: Sequence[TopicParcel]) -> list[FinishedJob]:
        in_order = [parcel for parcel in parcels if parcel.finished.job.ticket.is_ordered]
        others = self._publish([parcel for parcel in parcels if not parcel.finished.job.ticket.is_ordered])
        with self._cluster.broker.reaching():
            sends = [self._send_reply(reply) for reply in _replies(in_order, self._names)]
            sends += [self._send_to_the_stores(finished) for finished in others if _is_stored(finished.job.ticket)]
            if sends:
                clients.flush(self._producer)
                clients.confirm(sends)
        return [*(parcel.finished for parcel in in_order), *others]

    def write_damaged(self, damaged: DamagedJob) -> None:
        letter = dead_letter(self._names, "", bare(damaged.source), damaged.frame, damaged.reason, None)
        with self._publishing:
            self._publisher.publish([to_record(letter, self._names)], [], "")

    def report(self, written: Sequence[FinishedJob], *, is_idle: bool) -> None:
        unreported = [one for one in written if not one.job.ticket.is_ordered and not _is_stored(one.job.ticket)]
        with self._cluster.broker.reaching():
            for finished in unreported:
                if finished.job.ticket.reply_partition is None:
                    self._send(self._names.own("done"), wire.encode_completion(finished.completion()), 0)
                else:
                    self._send_reply(Reply(finished.completion()))
            if unreported and is_idle:
                clients.flush(self._producer)

    def close(self) -> None:
        """Let go of connections."""
        self._publisher.close()

    def _publish(self, parcels: Sequence[TopicParcel]) -> list[FinishedJob]:
        """Returns the jobs, as failed where a message became a dead letter."""
        reasons: dict[str, str] = {}  # by source
        for stream in {parcel.finished.job.ticket.stream for parcel in parcels if parcel.messages}:
            own = [parcel for parcel in parcels if parcel.finished.job.ticket.stream == stream]
            records = [to_record(message, self._names) for parcel in own for message in parcel.messages]
            jobs = [parcel.finished.job for parcel in own]
            inputs = [message for job in jobs if job.ticket.is_batch for message in job.messages]
            with self._publishing:
                reasons.update(self._publisher.publish(records, inputs, stream))
        written = []
        for finished, messages in parcels:
            refusals = (reasons.get(message.answers.source) for message in messages)
            if reasons and (refusal := next(filter(None, refusals), None)):
                outcome = replace(finished.outcome, status=Status.FAILED, error=finished.outcome.error or refusal)
                finished = replace(finished, outcome=outcome)
            written.append(finished)
        return written

    def _send_reply(self, reply: Reply) -> Any:
        ticket = reply.done.ticket
        return self._send(self._names.results(ticket.stream), encode_reply(reply), ticket.reply_partition)

    def _send_to_the_stores(self, finished: FinishedJob) -> Any:
        return self._send(self._names.own("done"), wire.encode_completion(finished.completion(), finished.frame), 0)

    def _send(self, topic: str, frame: bytes, partition: int | None) -> Any:
        return self._producer.send(topic, fitted(self._cluster, self._producer, frame), partition=partition)


def _replies(parcels: Sequence[TopicParcel], names: TopicNames) -> list[Reply]:
    """One for each job. The rows that its checks have dropped come just before it, and go along."""
    replies = []
    dropped: list[Outgoing] = []
    for finished, messages in parcels:
        if finished.job.ticket.kind is JobKind.DROPPED_ROWS:
            dropped = messages
        else:
            position_of = {message.source: position for position, message in enumerate(finished.job.messages)}
            outgoing = [*dropped, *messages]
            records = [to_record(message, names) for message in outgoing]
            sources = [message.answers.source for message in outgoing]
            answers = [
                position_of.get(source, position_of.get(source.rpartition(MISSING_MARK)[0], 0)) for source in sources
            ]
            replies.append(Reply(finished.completion(), records, answers))
            dropped = []
    return replies


def _is_stored(ticket: Ticket) -> bool:
    """Whether its completion is its result. Dropped rows are only in the topic of dead letters."""
    return ticket.destination is Destination.STORE and ticket.kind is not JobKind.DROPPED_ROWS
