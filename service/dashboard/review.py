"""Finds what the dashboard shows about verdicts: the lasting faults that await one, and those given on a sensor.

A verdict is a user's statement about a sensor and a period, such as that its readings were sound.
"""

from collections.abc import Mapping
from typing import Any

from cleanlane.labels.label import FOREVER, Labels
from cleanlane.labels.review import Doubt, least_sure_first, settling_verdict
from cleanlane.labels.rows import unknown_sensors
from cleanlane.schema.model import Schema
from cleanlane.workspace.state import TunedStream
from service.fleet.fleet import Fleet
from service.settings.labels import LiveLabels

_MOST_CONSIDERED = 5000  # episodes of one stream
_MOST_OFFERED = 50


def verdict_on(episode: Doubt, labels: Labels, schema: Schema) -> str | None:
    """Return the verdict that a user has given on an episode (a lasting fault), as a word, or None if there is none.

    A verdict counts if its period covers the episode's start or at least half of the episode. A recalibration only has
    to overlap the episode. The word is "normal" if the `ignore` setting of the column, or of the sensor, turns off the
    test for the episode's fault.
    """
    columns = [column for column in schema.numbers if column.name == episode.column]
    own = [one for one in schema.sensors_by_key.get(episode.key, ()) if one.column == episode.column]
    if any(episode.fault in one.ignore for one in columns) or any(episode.fault in one.ignore for one in own):
        return "normal"
    return (verdict := settling_verdict(episode, labels)) and verdict.value


def review_queue(fleet: Fleet, labels: LiveLabels, streams: Mapping[str, TunedStream]) -> dict[str, Any]:
    """Return the episodes (lasting faults) that await a user's verdict: their `count`, and up to 50 as `episodes`.

    The least certain episodes come first, so suspect ones come before bad ones.
    """
    doubts = []
    for name, stream in streams.items():
        own_labels = labels.of(name)
        found = (fleet.as_doubt(name, *alarm) for alarm in fleet.store.alarms(name, _MOST_CONSIDERED))
        doubts += [doubt for doubt in found if not verdict_on(doubt, own_labels, stream.schema)]
    return {"count": len(doubts), "episodes": [doubt._asdict() for doubt in least_sure_first(doubts)[:_MOST_OFFERED]]}


def verdicts_on(labels: LiveLabels, stream: str, key: str, column: str) -> list[dict[str, Any]]:
    """Return the user's verdicts that apply to one column of one sensor, as records for the dashboard.

    `start` and `end` are in seconds since 1970, or None where the verdict's period is open.
    """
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
    """Return a warning about the first verdict that names an unknown sensor, as a list of at most one message.

    A sensor is unknown if it was not in the tuning's sample and has not reported to the service.
    """
    sampled = stream.sensors
    entries = [
        entry
        for entry in labels.entries().get(stream.name, ())
        if entry.label.key is not None
        and entry.label.key not in sampled
        and fleet.last_seen(stream.name, entry.label.key) is None
    ]
    return unknown_sensors(entries[:1], sampled) if entries else []
