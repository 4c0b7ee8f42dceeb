"""How several `serve` processes on the same workers hear of each other: reports on the control topic."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cleanlane.pipeline.changelog.changes import Changes
from routing.assignment import Assignment
from service.control.plans import ActivePlan, PeerReport
from service.jobs import frames, wire
from service.jobs.outcomes import Completion

_SILENT_SECONDS = 3  # after this, a peer is taken to be gone
_MOST_SAMPLES = 16  # in a report


class KafkaPeers:
    """Publishes our report, and keeps the latest of each other's.

    Only one `serve` hears of an input topic's job. So a report carries a few completions too, for the peers' estimates.
    """

    def __init__(self, producer: Any, topic: str, name: str, on_sample: Callable[[Completion], None]) -> None:
        """`name` is that of our own reports."""
        self._producer = producer
        self._topic = topic
        self._name = name
        self._on_sample = on_sample
        self._heard: dict[str, tuple[float, PeerReport]] = {}  # by name: when, and what
        self._samples: OrderedDict[tuple[object, ...], Completion] = OrderedDict()  # the latest of each sort
        self._lock = threading.Lock()

    def note_completion(self, done: Completion) -> None:
        """Keep it for the next report, unless the peers hear of it anyway."""
        ticket = done.ticket
        if ticket.reply_partition is not None:
            with self._lock:
                self._samples[ticket.stream, ticket.kind, done.lane] = done

    def exchange(self, own: PeerReport) -> list[PeerReport]:
        since = time.monotonic() - _SILENT_SECONDS
        with self._lock:
            self._heard = {name: (at, report) for name, (at, report) in self._heard.items() if at > since}
            others = [report for _, report in self._heard.values()]
            count = min(len(self._samples), _MOST_SAMPLES) if others else 0
            samples = [self._samples.popitem(last=False)[1] for _ in range(count)]
        self._producer.send(self._topic, _encode(own, samples), partition=0)
        return others

    def hear(self, frame: bytes) -> None:
        """Take in a message of the control topic."""
        report, samples = _decode(frame)
        if report.name == self._name:
            return
        with self._lock:
            self._heard[report.name] = time.monotonic(), report
        for sample in samples:
            self._on_sample(sample)


def _encode(report: PeerReport, samples: list[Completion]) -> bytes:
    plan = report.plan
    ruling = plan and {"assignment": plan.assignment, "scenario": plan.scenario, "plan": plan.figures}
    fields = {"name": report.name, "started": report.started, "demand": report.demand, "ruling": ruling}
    brief = [wire.encode_completion(replace(done, changes=Changes.none())) for done in samples]
    return frames.pack({"report": fields}, *brief)


def _decode(frame: bytes) -> tuple[PeerReport, list[Completion]]:
    header, _, samples = frames.unpack(frame)
    fields = header["report"]
    ruling = fields["ruling"]
    plan = ruling and ActivePlan(Assignment(**ruling["assignment"]), ruling["scenario"], ruling["plan"])
    report = PeerReport(fields["name"], fields["started"], fields["demand"], plan)
    return report, [wire.decode_completion(sample)[0] for sample in samples]
