"""A message's key as its sensor, and its timestamp as its time, where its body has none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cleanlane.tables.schema import Readings, Schema, read_keys
from service.jobs.records import Message


def sensor_of(message: Message) -> str:
    """What its key names; "" if it has none."""
    if message.sensor is not None:
        return message.sensor
    return (message.key or "").encode("latin-1").decode(errors="backslashreplace").strip()


def with_envelopes(readings: Readings, schema: Schema, messages: Sequence[Message]) -> Readings:
    """`messages` has one for each row, or one for them all. Only a single reading takes its time from its message."""
    if not messages:
        return readings
    if "" in readings.keys and any(message.key for message in messages):
        sensors = list(map(sensor_of, messages))
        if len(sensors) == 1:
            sensors *= len(readings)
        given = [readings.keys[key] for key in readings.key_of_row.tolist()]
        key_of_row, keys = read_keys([own or sensor for own, sensor in zip(given, sensors, strict=True)])
        readings = replace(readings, key_of_row=key_of_row, keys=keys)
    is_gathered = messages[0].format is None
    if readings.times is None and schema.time and is_gathered and all(message.timestamp for message in messages):
        readings = replace(readings, times=np.array([message.timestamp for message in messages]) / 1000)
    return readings
