"""Where batches come from: HTTP requests, Kafka topics, and replays of dead letters.

A source offers each batch to the intake, and acknowledges it only once the intake has answered.
"""

import threading
from dataclasses import dataclass
from typing import Any, Protocol

from service.broker.cluster import Cluster
from service.control.dispatch import Dispatcher
from service.events import Events
from service.intake.entry import Intake
from service.intake.schemas import Schemas
from service.settings.live import LiveConfig


@dataclass(frozen=True)
class KafkaAccess:
    """The cluster, and the producer for its internal topics."""

    cluster: Cluster
    producer: Any


@dataclass(frozen=True)
class SourceParts:
    """What a source may use."""

    config: LiveConfig
    intake: Intake
    dispatcher: Dispatcher  # to be told of demand and lag, and asked for room
    schemas: Schemas
    events: Events
    origin: str  # as `IntakeParts` has it
    kafka: KafkaAccess | None


class Source(Protocol):
    """One that fetches a stream's batches, on a thread of its own. Add its factory to `registry.FACTORIES`."""

    trouble: str | None  # why it cannot read now, which `/readyz` then shows

    def run(self, stopping: threading.Event) -> None:
        """Offer batches until told to stop."""
        ...
