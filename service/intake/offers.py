"""What a source hands to the intake."""

import hashlib
import secrets
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property

from service.intake.decode import Body, Content
from service.intake.partitions import PartitionState
from service.jobs.records import Destination, Message


@dataclass(frozen=True)
class FromTopic:
    """What is special to a batch of an input topic."""

    state: PartitionState  # its sensors' state, which is kept with its partitions and not in the data folder
    partitions: Sequence[int]  # of each of its messages
    follows: Future[bool] | None  # the answer to the batch before it. If that is refused, so is this one
    is_catching_up: bool  # then it only advances the state, and makes no job
    is_ordered: bool  # this and the next two: as on its ticket
    reply_partition: int | None
    reply_token: str


@dataclass(frozen=True)
class Offer:
    """A batch that is not durable yet."""

    id: str
    stream: str
    content: Content  # decoded only if there is room, so that a refusal is cheap
    received: float
    destination: Destination = Destination.STORE
    is_gathered: bool = False  # from single readings
    has_idempotency_key: bool = False  # then the same id and body again are the same batch
    is_replay: bool = False  # then its readings may have been seen before, and yet have never come out
    messages: tuple[Message, ...] = ()
    from_topic: FromTopic | None = None
    answer: Future[bool] = field(default_factory=Future)  # once the batch is durable: whether it is new

    @cached_property
    def digest(self) -> str | None:
        """Of its body, if it has an idempotency key."""
        if self.has_idempotency_key and isinstance(self.content, Body):
            return hashlib.sha256(self.content.data).hexdigest()
        return None


def batch_id(stream: str, idempotency_key: str | None) -> str:
    """A new id; or the one that follows from a key, so that a retry has the same one on any server."""
    if idempotency_key is None:
        return secrets.token_hex(16)
    return hashlib.sha256(f"{stream}\n{idempotency_key}".encode()).hexdigest()[:32]
