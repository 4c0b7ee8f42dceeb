"""How several `serve` processes on the same workers hear of each other: reports on the control topic."""

import threading
import time
from typing import Any

from routing.assignment import Assignment
from service.control.plans import ActivePlan, PeerReport
from service.jobs import frames

_SILENT_SECONDS = 3  # after this, a peer is taken to be gone


class KafkaPeers:
    """Publishes our report, and keeps the latest of each other's."""

    def __init__(self, producer: Any, topic: str) -> None:
        self._producer = producer
        self._topic = topic
        self._heard: dict[str, tuple[float, PeerReport]] = {}  # by name: when, and what
        self._lock = threading.Lock()

    def exchange(self, own: PeerReport) -> list[PeerReport]:
        self._producer.send(self._topic, _encode(own))
        since = time.monotonic() - _SILENT_SECONDS
        with self._lock:
            self._heard = {name: (at, report) for name, (at, report) in self._heard.items() if at > since}
            return [report for _, report in self._heard.values() if report.name != own.name]

    def hear(self, frame: bytes) -> None:
        """Take in a message of the control topic."""
        report = _decode(frame)
        with self._lock:
            self._heard[report.name] = time.monotonic(), report


def _encode(report: PeerReport) -> bytes:
    plan = report.plan
    ruling = plan and {"assignment": plan.assignment, "scenario": plan.scenario, "plan": plan.figures}
    fields = {"name": report.name, "started": report.started, "demand": report.demand, "ruling": ruling}
    return frames.pack({"report": fields})


def _decode(frame: bytes) -> PeerReport:
    fields = frames.unpack(frame).header["report"]
    ruling = fields["ruling"]
    plan = ruling and ActivePlan(Assignment(**ruling["assignment"]), ruling["scenario"], ruling["plan"])
    return PeerReport(fields["name"], fields["started"], fields["demand"], plan)
