"""What a source hands to the intake."""

import hashlib
import secrets
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property

from service.intake.decode import Body, Content
from service.jobs.records import Destination, Message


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
    messages: tuple[Message, ...] = ()
    offsets: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the first and the last, by partition
    answer: Future[bool] = field(default_factory=Future)  # once the batch is durable: whether it is new

    @cached_property
    def digest(self) -> str | None:
        """Of its body, if it has an idempotency key."""
        if self.has_idempotency_key and isinstance(self.content, Body):
            return hashlib.sha256(self.content.data).hexdigest()
        return None

    @property
    def place(self) -> Mapping[str, tuple[int, int]]:
        """What shows that it is offered again after a crash: its offsets, or the id that its key gives."""
        return {self.id: (0, 0)} if self.has_idempotency_key else self.offsets


def batch_id(stream: str, idempotency_key: str | None) -> str:
    """A new id; or the one that follows from a key, so that a retry has the same one on any server."""
    if idempotency_key is None:
        return secrets.token_hex(16)
    return hashlib.sha256(f"{stream}\n{idempotency_key}".encode()).hexdigest()[:32]
