"""A worker's reply to the `serve` that read a job's messages: its completion, and what is to be published."""

from collections.abc import Sequence
from typing import NamedTuple

from service.jobs import frames, wire
from service.jobs.outcomes import Completion
from service.jobs.records import Message
from service.sinks.messages import Outgoing


class Reply(NamedTuple):
    """It has no messages where the worker has published them itself."""

    done: Completion
    messages: Sequence[Outgoing]


def encode_reply(reply: Reply) -> bytes:
    """A reply as a frame."""
    described = [
        (topic, value is None, own, answers.source, answers.key, answers.headers, answers.partition, answers.timestamp)
        for topic, value, answers, own in reply.messages
    ]
    values = [message.value or b"" for message in reply.messages]
    return frames.pack({"messages": described}, wire.encode_completion(reply.done), *values)


def decode_reply(frame: bytes) -> Reply:
    """The reverse of `encode_reply`. A damaged frame raises one of `frames.DAMAGE`."""
    header, _, (completion, *values) = frames.unpack(frame)
    messages = []
    for described, value in zip(header["messages"], values, strict=True):
        topic, is_null, own, source, key, headers, partition, timestamp = described
        answers = Message(source, key, headers, None, partition, timestamp)
        messages.append(Outgoing(topic, None if is_null else value, answers, own))
    done, _ = wire.decode_completion(completion)
    return Reply(done, messages)
