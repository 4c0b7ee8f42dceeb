"""The states of a sensor's column, and a change from one to another."""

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
    """From the best to the worst. The numbers are stored, so they never change."""

    ABSENT = 0  # the sensor has never sent this column, so it is not listed
    GOOD = 1
    UNCHECKED = 2  # still being learned, or without health
    SUSPECT = 3
    MISSING = 4  # the sensor reports, but has long had no value for this column
    SILENT = 5  # the sensor does not report
    BAD = 6

    @property
    def word(self) -> str:
        """As users read it."""
        return self.name.lower()


STATES = {state.word: state for state in reversed(State) if state is not State.ABSENT}  # worst first
BROKEN = [state.word for state in STATES.values() if state >= State.SUSPECT]
REPORTING = "reporting"  # the state of a whole sensor after a silence


@dataclass(frozen=True)
class StateChange:
    """An event of the health topic. `since` and `last_seen` are times of readings."""

    stream: str
    key: str  # "" if the stream has none
    column: str | None  # None if the whole sensor has fallen silent, or reports again
    state: str
    fault: str | None
    since: float
    last_seen: float
    time: float  # when cleanlane found it
    source: str | None = None  # the identity of the sensor's latest Kafka message then

    @property
    def is_recovery(self) -> bool:
        """Whether it ends an episode."""
        return self.state not in BROKEN

    def to_json(self) -> bytes:
        """As users read it."""
        fields = vars(self)
        return orjson.dumps(fields | {name: iso_time(fields[name]) for name in _TIMES} | {"key": self.key or None})

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        """The reverse of `to_json`. Raises `ValueError`, `LookupError` or `TypeError` for anything else."""
        fields = orjson.loads(text)
        if fields["state"] not in (*STATES, REPORTING):
            raise ValueError("the state is not known")
        fields |= {name: datetime.fromisoformat(fields[name]).timestamp() for name in _TIMES}
        fields["key"] = fields["key"] or ""
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__})


def iso_time(seconds: float) -> str:
    """In UTC, such as 2025-01-01T00:00:00Z."""
    moment = _EPOCH + timedelta(seconds=min(max(seconds, _EARLIEST), _LATEST))
    return moment.isoformat().replace("+00:00", "Z")
