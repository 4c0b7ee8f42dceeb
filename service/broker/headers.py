"""Names the Kafka headers that cleanlane sets on messages, and reads those of replayed dead letters."""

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
    """Return a Kafka message's position as the text `topic:partition:offset`.

    cleanlane identifies a message by this position. The exception is a dead letter (input that could not be cleaned)
    that is sent again, which keeps the identity that it had the first time.
    """
    return f"{record.topic}:{record.partition}:{record.offset}"


def destination_of(headers: Mapping[str, str]) -> Destination:
    """Return where the result of an input message goes, given the message's headers.

    A result normally goes to the output topic. If the message is a failed HTTP batch that is being sent again, the
    result is stored for a client to fetch, as it would have been the first time.
    """
    if DESTINATION in headers:
        return Destination.STORE if headers[DESTINATION] == Destination.STORE else Destination.TOPIC
    # Dead letters from before wire format 4 lack the header.
    return Destination.STORE if _BATCH_ID.fullmatch(headers.get(REPLAY, "")) else Destination.TOPIC
