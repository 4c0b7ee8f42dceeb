"""In-process events that tell the router, the metrics and the dashboard what happens to batches.

The code that handles a batch publishes these events, and does not know who listens. Events are not stored, so they are
lost when the process dies. Code that must see every batch instead reads the log of results, in which the service stores
each finished batch.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cleanlane.workspace.versions import Change
from service.jobs.outcomes import Completion, DeadLetter
from service.jobs.records import Job

log = logging.getLogger(__name__)

Event = TypeVar("Event")


class Channel(Generic[Event]):
    """A publish-subscribe channel for one type of event.

    Listeners are called in the order in which they subscribed. They run on the publisher's thread, so they must be
    quick.
    """

    def __init__(self) -> None:
        self._listeners: list[Callable[[Event], object]] = []

    def subscribe(self, listener: Callable[[Event], object]) -> None:
        """Register a listener, which is then called with every event that is published on this channel."""
        self._listeners.append(listener)

    def publish(self, event: Event) -> None:
        """Call every listener with the event.

        A listener's exception is logged and not raised, so that a faulty listener cannot hold up a batch.
        """
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                log.exception("a watcher failed on a %s", type(event).__name__)


@dataclass(frozen=True)
class Published:
    """The event that the result of a batch from a Kafka input topic has been written to the output topic."""

    done: Completion
    time: float


@dataclass(frozen=True)
class InputLost:
    """The event that Kafka deleted messages from an input topic before their results were published."""

    stream: str
    messages: int  # counted in offsets, so transaction markers and compacted messages are among them


@dataclass(frozen=True)
class Refusal:
    """The event that the service refused an HTTP batch, with the status code and the reason that the sender got."""

    stream: str  # "" if the request named no existing stream
    status: int
    reason: str


@dataclass(frozen=True)
class SchemaChange:
    """The event that a column of a stream was found to be added, deleted or renamed."""

    stream: str
    change: Change


@dataclass(frozen=True)
class RefitEnd:
    """The event that a refit has ended. A refit fits a stream's lanes again after its schema has changed."""

    stream: str
    outcome: str  # adopted, no_gain or failed


@dataclass(frozen=True)
class Events:
    """All the event channels of one `serve` process, one for each type of event."""

    # a batch was accepted, and has its record in the log of results
    admitted: Channel[Job] = field(default_factory=Channel)
    completed: Channel[Completion] = field(default_factory=Channel)  # a job has finished, and its result is stored
    published: Channel[Published] = field(default_factory=Channel)
    # a Kafka message became a dead letter, because it was unreadable or a topic refused its result
    set_aside: Channel[DeadLetter] = field(default_factory=Channel)
    input_lost: Channel[InputLost] = field(default_factory=Channel)
    refused: Channel[Refusal] = field(default_factory=Channel)
    schema_changed: Channel[SchemaChange] = field(default_factory=Channel)
    refit_ended: Channel[RefitEnd] = field(default_factory=Channel)
