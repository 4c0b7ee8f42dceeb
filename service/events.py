"""What happens to batches, for those who count them: the router, the metrics and the dashboard.

The path of a batch publishes these events, and knows nothing of who listens.
An event is lost with its process. So a watcher that must see every batch reads the log of results instead.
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
class Published:
    """The result of an input topic's batch has had its turn, and is in the output topic."""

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

    admitted: Channel[Job] = field(default_factory=Channel)  # a batch has got its record
    completed: Channel[Completion] = field(default_factory=Channel)  # its result is stored by now
    published: Channel[Published] = field(default_factory=Channel)
    set_aside: Channel[DeadLetter] = field(default_factory=Channel)  # a message that is unreadable, or was refused
    input_lost: Channel[InputLost] = field(default_factory=Channel)
    refused: Channel[Refusal] = field(default_factory=Channel)
    schema_changed: Channel[SchemaChange] = field(default_factory=Channel)
    refit_ended: Channel[RefitEnd] = field(default_factory=Channel)
