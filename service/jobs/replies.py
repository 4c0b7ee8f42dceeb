"""The two answers that can come back for a job: a reply with its result, or a notice that its worker crashed."""

from collections.abc import Sequence
from typing import NamedTuple

from service.jobs import frames, wire
from service.jobs.outcomes import Completion


class Record(NamedTuple):
    """An encoded Kafka message that is ready to be sent, with its topic and the number that picks its partition."""

    topic: str
    spread: int  # the record's partition is this number modulo the topic's number of partitions
    timestamp: int | None  # in milliseconds since 1970; None means the time of sending
    body: bytes  # the encoded key, value and headers


class Reply(NamedTuple):
    """A worker's answer to a job, with the result already encoded for each place that it goes to.

    The reply holds the Kafka messages to publish, the cleaned rows for an HTTP client, and the change log to store, as
    far as the job needs them. The worker does all the encoding, so that `serve` only has to pass bytes on.
    """

    done: Completion
    records: Sequence[Record] = ()  # the Kafka messages to publish
    answers: Sequence[int] = ()  # for each record: the position of its input message in the job
    rows: bytes = b""  # the cleaned rows, if the ticket asks for them with `rows_as`
    dropped: bytes = b""  # the completion and the job of the rows that a check has dropped, if they are to be stored
    log: bytes = b""  # the frame of the change log. Only a decoded reply has it

    def with_log(self) -> "Reply":
        """Return a copy of the reply whose `log` holds the encoded change log.

        Normally `decode_reply` fills in `log`. This method is for a reply that `serve` made itself, and so never
        decoded.
        """
        return self._replace(log=wire.encode_changes(self.done.changes))


class Crash(NamedTuple):
    """A notice that a worker process died or was killed while it worked on the job that `attempt` identifies."""

    attempt: str
    cause: str


def encode_reply(reply: Reply) -> bytes:
    """Serialize a worker's reply to a frame, and return the frame's bytes."""
    topics = list({record.topic for record in reply.records})
    header = {
        "attempt": reply.done.ticket.attempt,
        "topics": topics,
        "topic_numbers": [topics.index(record.topic) for record in reply.records],
        "spreads": [record.spread for record in reply.records],
        "timestamps": [record.timestamp for record in reply.records],
        "answers": reply.answers,
    }
    bodies = (record.body for record in reply.records)
    return frames.pack(header, wire.encode_completion(reply.done), reply.rows, reply.dropped, *bodies)


def encode_crash(crash: Crash) -> bytes:
    """Serialize the notice of a worker's crash to a frame, and return the frame's bytes."""
    return frames.pack({"attempt": crash.attempt, "crash": crash.cause})


def attempt_of(frame: bytes) -> str:
    """Return the string that identifies the job that an encoded reply or crash notice is about.

    The string is the job's `Ticket.attempt`, made of its time of enqueueing and its id. Only the frame's header is
    decoded.
    """
    return frames.header_of(frame)["attempt"]


def decode_reply(frame: bytes) -> Reply | Crash:
    """Return the reply or the crash notice that a frame from a worker holds.

    A damaged frame raises one of the exceptions in `frames.DAMAGE`.
    """
    header, _, parts = frames.unpack(frame)
    if "crash" in header:
        return Crash(header["attempt"], header["crash"])
    completion, rows, dropped, *bodies = parts
    topics = [header["topics"][number] for number in header["topic_numbers"]]
    fields = zip(topics, header["spreads"], header["timestamps"], bodies, strict=True)
    done, log, _ = wire.decode_completion(completion)
    return Reply(done, list(map(Record._make, fields)), header["answers"], rows, dropped, log)
