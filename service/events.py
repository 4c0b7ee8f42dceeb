"""What happens to batches, for those who watch: the dashboard, metrics and second passes.

The path of a batch publishes these events, and knows nothing of who listens.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cleanlane.workspace.state import TunedStream
from cleanlane.workspace.versions import Change
from service.jobs.outcomes import Completion, DeadLetter
from service.jobs.records import Job, Ticket

log = logging.getLogger(__name__)

Event = TypeVar("Event")


class Channel(Generic[Event]):
    """Listeners are called in the order that they subscribed, on the publisher's thread, and so must be quick."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[Event], object]] = []

    def subscribe(self, listener: Callable[[Event], object]) -> None:
        """Call the listener with each event from now on."""
        self._listeners.append(listener)

    def publish(self, event: Event) -> None:
        """Tell every listener. One that fails is logged, and holds up no batch."""
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                log.exception("a watcher failed on a %s", type(event).__name__)


@dataclass(frozen=True)
class Sequenced:
    """A batch has its history and its worker, and is about to be queued."""

    job: Job  # with all the history that any lane may want
    stream: TunedStream  # its lanes, under the batch's own column names
    frame: bytes  # the job as its worker gets it


@dataclass(frozen=True)
class Requeued:
    """A finished batch is about to be queued again, for a second pass or a revision."""

    job: Job
    frame: bytes


@dataclass(frozen=True)
class Published:
    """The result of an ordered job has had its turn, and is in the output topic."""

    done: Completion
    time: float


@dataclass(frozen=True)
class InputLost:
    """Messages were deleted from an input topic before their results were published."""

    stream: str
    messages: int  # counted in offsets, so transaction markers and compacted messages are among them


@dataclass(frozen=True)
class Refusal:
    """An HTTP batch was not taken."""

    stream: str  # "" if it named none that exists
    status: int
    reason: str


@dataclass(frozen=True)
class SchemaChange:
    """A column was found to be added, deleted or renamed."""

    stream: str
    change: Change


@dataclass(frozen=True)
class RefitEnd:
    """A refit is over."""

    stream: str
    outcome: str  # adopted, no_gain or failed


@dataclass(frozen=True)
class Events:
    """The channels of one `serve`."""

    sequenced: Channel[Sequenced] = field(default_factory=Channel)
    accepted: Channel[list[Sequenced]] = field(default_factory=Channel)  # these are durable, and not answered yet
    requeued: Channel[Requeued] = field(default_factory=Channel)
    queued: Channel[list[Ticket]] = field(default_factory=Channel)  # these are durable, and visible to their workers
    completed: Channel[Completion] = field(default_factory=Channel)
    sampled: Channel[Completion] = field(default_factory=Channel)  # a few of those that only a peer hears of
    published: Channel[Published] = field(default_factory=Channel)
    set_aside: Channel[DeadLetter] = field(default_factory=Channel)  # a message that is unreadable, or was refused
    input_lost: Channel[InputLost] = field(default_factory=Channel)
    refused: Channel[Refusal] = field(default_factory=Channel)
    schema_changed: Channel[SchemaChange] = field(default_factory=Channel)
    refit_ended: Channel[RefitEnd] = field(default_factory=Channel)
