"""Defines the states that a sensor's column can be in, and the event that records a change of state."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import Self

import orjson

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST = (datetime(1, 1, 2, tzinfo=UTC) - _EPOCH).total_seconds()
_LATEST = (datetime(9999, 12, 31, tzinfo=UTC) - _EPOCH).total_seconds()
_TIMES = ("since", "last_seen", "time")


class State(IntEnum):
    """The state of one column of one sensor, ordered from the best to the worst.

    The numbers are stored on disk, so they must never change.
    """

    ABSENT = 0  # the sensor has never sent this column, so it is not listed
    GOOD = 1
    UNCHECKED = 2  # still being learned, or without health
    SUSPECT = 3
    MISSING = 4  # the sensor reports, but has long had no value for this column
    SILENT = 5  # the sensor does not report
    BAD = 6

    @property
    def word(self) -> str:
        """The state's name in lower case, as users see it in the API and on the dashboard."""
        return self.name.lower()


STATES = {state.word: state for state in reversed(State) if state is not State.ABSENT}  # worst first
BROKEN = [state.word for state in STATES.values() if state >= State.SUSPECT]
REPORTING = "reporting"  # the state of a whole sensor after a silence


@dataclass(frozen=True)
class StateChange:
    """An event that says that a sensor, or one of its columns, has entered a new state.

    These events are published on Kafka, on the stream's health topic. `since` is when the new state began, and
    `last_seen` is when the sensor last reported. Both are timestamps of readings. `time` is when cleanlane found the
    change, by its own clock. All three are in seconds since 1970.
    """

    stream: str
    key: str  # "" if the stream has no key column
    column: str | None  # None if the whole sensor has fallen silent, or reports again
    state: str
    fault: str | None
    since: float
    last_seen: float
    time: float  # when cleanlane found the change
    source: str | None = None  # the identity of the sensor's latest Kafka message at that time

    @property
    def is_recovery(self) -> bool:
        """True if the new state is not a broken one, so that a lasting fault or a silence has ended.

        The broken states are suspect, missing, silent and bad.
        """
        return self.state not in BROKEN

    def to_json(self) -> bytes:
        """Return the change as the JSON that is published on the health topic, with its times in ISO 8601."""
        fields = vars(self)
        return orjson.dumps(fields | {name: iso_time(fields[name]) for name in _TIMES} | {"key": self.key or None})

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        """Return the change of state parsed from JSON that `to_json` produced.

        Any other input raises `ValueError`, `LookupError` or `TypeError`.
        """
        fields = orjson.loads(text)
        if fields["state"] not in (*STATES, REPORTING):
            raise ValueError("the state is not known")
        fields |= {name: datetime.fromisoformat(fields[name]).timestamp() for name in _TIMES}
        fields["key"] = fields["key"] or ""
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__})


def iso_time(seconds: float) -> str:
    """Return a time in seconds since 1970 as ISO 8601 text in UTC, such as 2025-01-01T00:00:00Z.

    A time outside the years 1 to 9999 is clamped to that range.
    """
    moment = _EPOCH + timedelta(seconds=min(max(seconds, _EARLIEST), _LATEST))
    return moment.isoformat().replace("+00:00", "Z")
