"""How several `serve` processes on the same workers hear of each other: reports on the control topic."""

import threading
import time
from typing import Any

from routing.assignment import Assignment
from service import wire
from service.control import Report, Ruling

_SILENT_SECONDS = 3  # after this, a peer is taken to be gone


class KafkaPeers:
    """Publishes our report, and keeps the latest of each other's."""

    def __init__(self, producer: Any, topic: str) -> None:
        self._producer, self._topic = producer, topic
        self._heard: dict[str, tuple[float, Report]] = {}
        self._lock = threading.Lock()

    def exchange(self, own: Report) -> list[Report]:
        self._producer.send(self._topic, wire.pack({"report": own}))
        with self._lock:
            since = time.monotonic() - _SILENT_SECONDS
            self._heard = {name: heard for name, heard in self._heard.items() if heard[0] > since and name != own.name}
            return [report for _, report in self._heard.values()]

    def hear(self, frame: bytes) -> None:
        """Take in a message of the control topic."""
        fields = wire.unpack(frame)[0]["report"]
        if ruling := fields["ruling"]:
            fields["ruling"] = Ruling(Assignment(**ruling["assignment"]), ruling["scenario"], ruling["plan"])
        with self._lock:
            self._heard[fields["name"]] = time.monotonic(), Report(**fields)
