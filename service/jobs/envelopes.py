"""Takes a row's sensor and time from its Kafka message's key and timestamp, when the body lacks them.

The key and the timestamp together are called the message's envelope.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import numpy as np

from cleanlane.io.cells.keys import read_keys
from cleanlane.io.formats import Format
from cleanlane.io.record_table import RecordTable
from cleanlane.io.skipped_lines import read_skipping
from cleanlane.io.table import Table
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Places, Readings
from service.jobs.records import Message

# These two columns are added only to a sample, and only if the messages' bodies have no key or no time.
KEY_COLUMN = "kafka_key"
TIME_COLUMN = "kafka_timestamp"


def sensor_of(message: Message) -> str:
    """Return the name of the sensor that a Kafka message's key identifies, or "" if the message has no key.

    A key that is not printable text is returned in hexadecimal.
    """
    if message.sensor is not None:
        return message.sensor
    key = (message.key or "").encode("latin-1")
    text = key.decode(errors="surrogateescape").strip(" \r\n")
    return text if text.isprintable() else f"0x{key.hex()}"


def sensors_by_row(messages: Sequence[Message], rows: int) -> list[str]:
    """Return, for each row of a batch, the sensor that the key of the row's Kafka message names.

    `messages` holds one message for each row, or one for the whole batch. Without messages, the result is empty.
    """
    return list(map(sensor_of, messages)) * (rows if len(messages) == 1 else 1)


def messages_by_row(messages: Sequence[Message], rows: int) -> list[Message]:
    """Return, for each row of a batch, the Kafka message that the row came in.

    Rows that came over HTTP get a placeholder message, which has no key and no timestamp.
    """
    return list(messages) if len(messages) > 1 else [*(messages or [Message("", None, [], Format.JSON)])] * rows


def sample_with_envelopes(table: Table, messages: Sequence[Message], hints: Hints) -> tuple[Table, Hints]:
    """Return a sample with its Kafka keys and timestamps added as columns, and schema hints to match.

    The hints are what schema inference is told in advance, such as which column names the sensor. The keys are added if
    the hints name `kafka_key` as that column. They are also added if there are at most half as many distinct keys as
    messages, and the sample either has no key column or is a long table (one row for each value). The timestamps are
    added if the sample has no time column, and every message is a single reading with a timestamp.

    `messages` holds one message for each row, or is empty.
    """
    if not messages:
        return table, hints
    records = table.to_records()
    as_given = replace(hints, key=None) if hints.key == KEY_COLUMN else hints
    _, found = read_skipping(table, partial(find_schema, hints=as_given), skips_bad_rows=True)
    sensors = list(map(sensor_of, messages))
    keys_repeat = any(sensors) and len(set(sensors)) <= len(sensors) / 2
    if hints.key == KEY_COLUMN or (found.key is None and keys_repeat) or (found.long and keys_repeat):
        records = [{KEY_COLUMN: sensor} | record for sensor, record in zip(sensors, records, strict=True)]
        hints = as_given if found.long else replace(hints, key=KEY_COLUMN)  # a long table takes it if it needs it
    if found.time is None and all(message.format is None and message.timestamp for message in messages):
        times = (datetime.fromtimestamp((message.timestamp or 0) / 1000, UTC) for message in messages)
        texts = (time.isoformat(timespec="milliseconds") for time in times)
        records = [{TIME_COLUMN: text} | record for text, record in zip(texts, records, strict=True)]
        hints = replace(hints, time=[TIME_COLUMN])
    return RecordTable(records), hints


def read_with_envelopes(table: Table, schema: Schema, messages: Sequence[Message]) -> Readings:
    """Parse a batch into readings, taking missing sensors and times from its Kafka messages' keys and timestamps.

    A row that names no sensor takes its message's key. A row without a time takes its message's timestamp, but only if
    each message holds a single reading and has a timestamp. `messages` holds one message for each row, or one for the
    whole batch, or is empty.
    """
    return schema.read(table, places_with_envelopes(table, schema, messages) if len(table) else None)


def places_with_envelopes(table: Table, schema: Schema, messages: Sequence[Message]) -> Places:
    """Return each row's sensor and time, using its Kafka message's key and timestamp where the row has none.

    A timestamp is used only if its message holds a single reading. `messages` holds one message for each row, or one
    for the whole batch, or is empty.
    """
    if not messages:
        return schema.places(table)
    sensors = partial(sensors_by_row, messages, len(table))
    key_of_row, keys, times = schema.places(
        table, {KEY_COLUMN: sensors()} if KEY_COLUMN in schema.key_columns else None
    )
    is_one_sensor = schema.long and not schema.key  # its messages' keys may name the quantities
    if "" in keys and not is_one_sensor and any(message.key for message in messages):
        given = [keys[key] for key in key_of_row.tolist()]
        key_of_row, keys = read_keys([own or sensor for own, sensor in zip(given, sensors(), strict=True)])
    is_gathered = messages[0].format is None
    if schema.time and is_gathered and all(message.timestamp for message in messages):
        sent = np.array([message.timestamp for message in messages]) / 1000
        times = sent if times is None else np.where(_lacks_a_time(table, schema), sent, times)
    return Places(key_of_row, keys, times)


def _lacks_a_time(table: Table, schema: Schema) -> list[bool]:
    assert schema.time
    return [cell is None or cell == "" for cell in table.column(schema.locate(table)[schema.time.columns[0]])]
