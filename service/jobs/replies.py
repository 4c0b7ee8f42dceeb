"""What comes back for a job: a reply with its result, or the notice that it has ended its worker."""

from collections.abc import Sequence
from typing import NamedTuple

from service.jobs import frames, wire
from service.jobs.outcomes import Completion


class Record(NamedTuple):
    """A Kafka message that is ready to be sent."""

    topic: str
    spread: int  # its partition is this, modulo the topic's number of them
    timestamp: int | None  # None for the time at which it is sent
    body: bytes  # its key, its value and its headers


class Reply(NamedTuple):
    """A job's result, in every form that a sink will need. So `serve` has nothing left to encode."""

    done: Completion
    records: Sequence[Record] = ()  # what is to be published
    answers: Sequence[int] = ()  # for each record: the position of its input message in the job
    rows: bytes = b""  # the cleaned rows, if the ticket asks for them with `rows_as`
    dropped: bytes = b""  # the completion and the job of the rows that a check has dropped, if they are to be stored
    log: bytes = b""  # the frame of the change log. Only a decoded reply has it

    def with_log(self) -> "Reply":
        """Return a reply that no worker has sent as it would be after decoding."""
        return self._replace(log=wire.encode_changes(self.done.changes))


class Crash(NamedTuple):
    """A worker has ended with a job in hand."""

    attempt: str
    cause: str


def encode_reply(reply: Reply) -> bytes:
    """Return a reply as a frame."""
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
    """Return the notice of a crash as a frame."""
    return frames.pack({"attempt": crash.attempt, "crash": crash.cause})


def attempt_of(frame: bytes) -> str:
    """Return the attempt that a reply or a crash is about, and leave the rest unread."""
    return frames.header_of(frame)["attempt"]


def decode_reply(frame: bytes) -> Reply | Crash:
    """Return what a frame from a worker holds. A damaged frame raises one of `frames.DAMAGE`."""
    header, _, parts = frames.unpack(frame)
    if "crash" in header:
        return Crash(header["attempt"], header["crash"])
    completion, rows, dropped, *bodies = parts
    topics = [header["topics"][number] for number in header["topic_numbers"]]
    fields = zip(topics, header["spreads"], header["timestamps"], bodies, strict=True)
    done, log, _ = wire.decode_completion(completion)
    return Reply(done, list(map(Record._make, fields)), header["answers"], rows, dropped, log)
