"""What a column's name says about it."""

import re
from collections.abc import Sequence

_TIME_WORDS = {"time", "timestamp", "ts", "datetime", "date", "epoch", "at", "unix", "datum", "zeit", "zeitstempel"}
_KEY_WORDS = {"sensor", "station", "device", "meter", "probe", "node", "site", "machine", "key", "id", "serial"}
_QUANTITY_WORDS = {
    *("parameter", "param", "variable", "var", "metric", "field", "quantity", "measure", "measurement", "measurand"),
    *("tag", "tagname", "entity", "signal", "channel", "point", "topic", "series", "property", "element", "indicator"),
    *("characteristic", "pollutant", "analyte", "type"),
}
_VALUE_WORDS = {
    "value",
    "val",
    "v",
    "state",
    "reading",
    "result",
    "measurement",
    "payload",
    "wert",
    "messwert",
    "valor",
    "valeur",
}
_BEFORE_VALUE = {"payload", "fields", "data", "result", "measure", "measured", "numeric", "sensor", "tag", "obs"}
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


def is_named_like_a_quantity(name: str) -> bool:
    """Whether it is a name such as `parameter` or `entity_id`, for a column that says what was measured."""
    return name.lower() in ("name", "n") or not _QUANTITY_WORDS.isdisjoint(words_of(name))


def is_named_like_values(name: str) -> bool:
    """Whether it is a name such as `_value` or `state`, which does not say what was measured."""
    *before, last = words_of(name)
    return (last in _VALUE_WORDS and not before) or (last == "value" and set(before) <= _BEFORE_VALUE)


def of_the_envelope(names: Sequence[str]) -> list[str]:
    """The columns that Kafka Connect or InfluxDB put around the data."""
    if "schema.fields" in names and any(name.startswith("payload.") for name in names):
        return [name for name in names if name.startswith("schema.")]
    return [name for name in ("result", "table", "_start", "_stop") if name in names] if "_time" in names else []
