"""A worker's reply to the `serve` that read a job's messages: its completion, and what is to be published."""

from collections.abc import Sequence
from typing import NamedTuple

from service.broker.records import Record
from service.jobs import frames, wire
from service.jobs.outcomes import Completion


class Reply(NamedTuple):
    """It has no records where the worker has published them itself."""

    done: Completion
    records: Sequence[Record] = ()
    answers: Sequence[int] = ()  # for each record: the position of its input message in the job


def encode_reply(reply: Reply) -> bytes:
    """A reply as a frame."""
    topics = list({record.topic for record in reply.records})
    header = {
        "topics": topics,
        "topic_numbers": [topics.index(record.topic) for record in reply.records],
        "spreads": [record.spread for record in reply.records],
        "timestamps": [record.timestamp for record in reply.records],
        "answers": reply.answers,
    }
    return frames.pack(header, wire.encode_completion(reply.done), *(record.body for record in reply.records))


def decode_reply(frame: bytes) -> Reply:
    """The reverse of `encode_reply`. A damaged frame raises one of `frames.DAMAGE`."""
    header, _, (completion, *bodies) = frames.unpack(frame)
    topics = [header["topics"][number] for number in header["topic_numbers"]]
    fields = zip(topics, header["spreads"], header["timestamps"], bodies, strict=True)
    done, _ = wire.decode_completion(completion)
    return Reply(done, list(map(Record._make, fields)), header["answers"])
