"""What the dashboard shows of the labels: the episodes that await a verdict, and the verdicts on one sensor."""

from collections.abc import Iterable
from typing import Any

from cleanlane.labels.label import FOREVER
from cleanlane.labels.review import Doubt, is_settled, least_sure_first
from cleanlane.labels.rows import unknown_sensors
from cleanlane.workspace.state import TunedStream
from service.fleet.fleet import Fleet
from service.settings.labels import LiveLabels

_MOST_CONSIDERED = 5000  # episodes of one stream
_MOST_OFFERED = 50
_BEFORE_THE_RECOVERY = 1e-3  # seconds. An episode ends at its first good reading, which a verdict must leave out


def review_queue(fleet: Fleet, labels: LiveLabels, streams: Iterable[str]) -> dict[str, Any]:
    """The first of the episodes that no verdict has settled, and their number."""
    doubts = []
    for stream in streams:
        own_labels = labels.of(stream)
        for key, column, (start, end, state, fault) in fleet.store.alarms(stream, _MOST_CONSIDERED):
            last = fleet.last_seen(stream, key) if end is None else end - _BEFORE_THE_RECOVERY
            doubt = Doubt(stream, key, column, start, max(last or start, start), state, fault or "other")
            if not is_settled(doubt, own_labels):
                doubts.append(doubt)
    return {"count": len(doubts), "episodes": [doubt._asdict() for doubt in least_sure_first(doubts)[:_MOST_OFFERED]]}


def verdicts_on(labels: LiveLabels, stream: str, key: str, column: str) -> list[dict[str, Any]]:
    """With their times in seconds; null where a period is open."""
    return [
        row.described(stream)
        | {
            "start": None if label.start == -FOREVER else label.start,
            "end": None if label.end == FOREVER else label.end,
        }
        for row, label in labels.entries().get(stream, ())
        if label.is_about(key, column)
    ]


def unknown_in(fleet: Fleet, labels: LiveLabels, stream: TunedStream) -> list[str]:
    """A message for the first verdict on a sensor that has neither been in the sample nor reported."""
    sampled = stream.sensors
    entries = [
        entry
        for entry in labels.entries().get(stream.name, ())
        if entry.label.key is not None
        and entry.label.key not in sampled
        and fleet.last_seen(stream.name, entry.label.key) is None
    ]
    return unknown_sensors(entries[:1], sampled) if entries else []
