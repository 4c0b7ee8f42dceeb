"""The headers that cleanlane sets on messages, and reads on dead letters and their replays."""

import re
from collections.abc import Mapping
from typing import Any

from service.jobs.records import Destination

PREFIX = "cleanlane-"
SOURCE = f"{PREFIX}source"
REPLAY = f"{PREFIX}replay"  # on an input message: the identity that it had the first time
DESTINATION = f"{PREFIX}destination"  # on a dead letter and its replay: where its result is to go

_BATCH_ID = re.compile("[0-9a-f]{32}")


def position_of(record: Any) -> str:
    """A message's topic, partition and offset, which is its identity unless it is a replay."""
    return f"{record.topic}:{record.partition}:{record.offset}"


def destination_of(headers: Mapping[str, str]) -> Destination:
    """Where the result of an input message goes. A replayed HTTP batch is fetched, as it was to be the first time."""
    if DESTINATION in headers:
        return Destination.STORE if headers[DESTINATION] == Destination.STORE else Destination.TOPIC
    # Dead letters from before wire format 4 lack the header.
    return Destination.STORE if _BATCH_ID.fullmatch(headers.get(REPLAY, "")) else Destination.TOPIC
