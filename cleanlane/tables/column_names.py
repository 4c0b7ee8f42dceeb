"""What a column's name says about it."""

import re

_TIME_WORDS = {"time", "timestamp", "ts", "datetime", "date", "epoch", "at", "unix", "datum", "zeit", "zeitstempel"}
_KEY_WORDS = {"sensor", "station", "device", "meter", "probe", "node", "site", "machine", "key", "id", "serial"}
IDENTIFIER_WORDS = {"id", "uuid", "serial", "code", "zip", "phone", "fips"}
NUMBERING_WORDS = {"number", "nr"}  # not "no", which is also a gas


def words_of(name: str) -> list[str]:
    """A name's words in lower case.

    >>> words_of("sensorID_2")
    ['sensor', 'id', '2']
    """
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)] or [name]


def is_named_like_a_time(name: str) -> bool:
    """Whether it is a name such as `created_at`."""
    return not _TIME_WORDS.isdisjoint(words_of(name))


def is_named_like_a_key(name: str) -> bool:
    """Whether it is a name such as `device_id` or `station name`."""
    words = words_of(name)
    return words[-1] in _KEY_WORDS or (words[0] in _KEY_WORDS and words[-1] in ("name", "no", "number"))
