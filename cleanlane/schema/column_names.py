"""Guesses a column's role, such as time, key or value, from the column's name."""

import re
from collections.abc import Sequence
from functools import lru_cache

_TIME_WORDS = {"time", "timestamp", "ts", "datetime", "date", "epoch", "at", "unix", "datum", "zeit", "zeitstempel"}
_KEY_WORDS = {"sensor", "station", "device", "meter", "probe", "node", "site", "machine", "key", "id", "serial"}
_SENSOR_WORDS = {"sensor", "station", "device", "dev", "meter", "probe", "node", "machine"}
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
_DECODED = re.compile(r"(^|\.)(decoded(_?payload)?|payload_?(fields|decoded))\.", re.IGNORECASE)
_DECODED_AFTER_A_RADIO = re.compile(rf"{_DECODED.pattern}|^(object(json)?|payload|data)\.", re.IGNORECASE)
_OF_A_RADIO = re.compile(r"(^|\.)(f_?cnt(_?up)?|f_?port|[rt]x_?info)($|\.)", re.IGNORECASE)
_METADATA = re.compile(r"(^|\.)(meta|metadata|rx_?metadata|[rt]x_?info)\.", re.IGNORECASE)
IDENTIFIER_WORDS = {"id", "uuid", "serial", "code", "zip", "phone", "fips"}
NUMBERING_WORDS = {"number", "nr"}  # not "no", which is also a gas


def words_of(name: str) -> list[str]:
    """Split a column's name into lower-case words, at punctuation, changes of case and digits.

    >>> words_of("sensorID_2")
    ['sensor', 'id', '2']
    """
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)] or [name]


def is_named_like_a_time(name: str) -> bool:
    """Return whether a column's name suggests a time, as `timestamp` and `created_at` do."""
    return not _TIME_WORDS.isdisjoint(words_of(name))


def is_named_like_a_key(name: str) -> bool:
    """Return whether a column's name suggests that it identifies a sensor, as `device_id` and `station name` do."""
    words = words_of(name)
    return words[-1] in _KEY_WORDS or (words[0] in _KEY_WORDS and words[-1] in ("name", "no", "number"))


def is_named_like_a_quantity(name: str) -> bool:
    """Return whether a column's name suggests that its cells say what was measured.

    Examples of such names are `parameter` and `entity_id`.
    """
    return name.lower() in ("name", "n") or not _QUANTITY_WORDS.isdisjoint(words_of(name))


def is_named_like_values(name: str) -> bool:
    """Return whether a column's name is a generic one for values, such as `_value` or `state`.

    Such a name does not say what was measured, so the column may hold the values of a long table.
    """
    *before, last = words_of(name)
    return (last in _VALUE_WORDS and not before) or (last == "value" and set(before) <= _BEFORE_VALUE)


def of_the_envelope(names: Sequence[str]) -> list[str]:
    """Return the names of the envelope columns, which a transport system has added around the sensor's data.

    Such columns are used neither as key nor as measurement. They come from Kafka Connect, InfluxDB, a radio network's
    server, or any sender that has an object such as `metadata`. The columns that seem to be the message's own key and
    time are not returned.

    >>> of_the_envelope(["ids.device_id", "ids.dev_eui", "received_at", "up.f_cnt", "up.decoded_payload.level"])
    ['ids.dev_eui', 'up.f_cnt']
    """
    return list(_of_the_envelope(tuple(names)))


@lru_cache(maxsize=64)
def _of_the_envelope(names: tuple[str, ...]) -> list[str]:
    if "schema.fields" in names and any(name.startswith("payload.") for name in names):
        return [name for name in names if name.startswith("schema.")]
    if "_time" in names:
        return [name for name in ("result", "table", "_start", "_stop") if name in names]
    has_radio = any(_OF_A_RADIO.search(name) for name in names)
    is_inside = (_DECODED_AFTER_A_RADIO if has_radio else _DECODED).search
    if any(map(is_inside, names)):
        around = [name for name in names if not is_inside(name)]
    else:
        around = [name for name in names if _METADATA.search(name)]
    # The envelope may have the only key and the only time. Those that lie least deep are the message's own.
    by_depth = sorted(names, key=lambda name: name.count("."))
    return [name for name in around if name not in (sensor_column(by_depth), _time_column(by_depth))]


def sensor_column(names: Sequence[str]) -> str | None:
    """Return the column name that most clearly suggests a sensor's identifier, or None if no name does.

    >>> sensor_column(["id", "tenant_id", "deviceInfo.deviceName", "level"])
    'deviceInfo.deviceName'
    """
    fields = {name: name.rpartition(".")[2] for name in names}
    named = [name for name, field in fields.items() if is_named_like_a_key(field) or words_of(field)[-1] == "eui"]
    return min(named, key=lambda name: words_of(fields[name])[0] not in _SENSOR_WORDS, default=None)


def is_named_like_a_type(name: str) -> bool:
    """Return whether a column's name suggests that it gives the kind of device, as `type` and `deviceModel` do."""
    *before, last = words_of(name.rpartition(".")[2])
    return last in ("type", "kind", "model") and set(before) <= _SENSOR_WORDS


def _time_column(names: Sequence[str]) -> str | None:
    return next((name for name in names if is_named_like_a_time(name.rpartition(".")[2])), None)
