"""`cleanlane send`."""

import math
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson
from rich.progress import track

from cleanlane.errors import InputError, located
from cleanlane.lane.changes import Changes
from cleanlane.lane.cleaned import cleaned_table
from cleanlane.tables import strict_json
from cleanlane.tables.formats import Format, name_of, read_file, write_table
from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tables.records import RecordTable
from cleanlane.tables.schema import read_keys
from cleanlane.tables.table import Table
from cleanlane.workspace.folder import check_stream_name, open_workspace
from service.commands import terminal
from service.errors import QueuesFullError, UnavailableError
from service.loadtest.client import Client
from service.loadtest.traffic import poisson_ticks
from service.settings.loading import read_settings
from service.settings.tables import KafkaSettings

_PATIENCE = 30  # seconds to keep trying a service that has answered before
_UNCONFIRMED = 2000


@dataclass(frozen=True)
class _Batch:
    body: bytes
    format: Format
    first_row: int
    rows: int
    key: str | None = None


@dataclass(frozen=True)
class Destination:
    """Where to send: to a service, or to a cluster, with a workspace's settings for it if one is given."""

    url: str | None
    kafka: str | None
    stream: str
    topic: str | None
    workspace: Path | None


def run_send(file: Path, to: Destination, rate: float | None, rows: int) -> None:
    """Send a file's rows in order, each batch once it is due and the one before is safe."""
    url, kafka, stream = to.url, to.kafka, to.stream
    settings = read_settings(open_workspace(to.workspace) if to.workspace else None)
    if (url is None) == (kafka is None):
        raise InputError("say where to send it: give either --url or --kafka.")
    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"the rate cannot be {rate:g}. Give a number of batches per second above 0.")
    check_stream_name(stream)
    table, started = read_file(file, settings.limits), time.monotonic()
    count = math.ceil(len(table) / rows)
    with located(name_of(file)):
        batches = _readings(table) if rows == 1 else _batches(table, rows)
        if rate is not None:
            batches = (batch for batch, _ in zip(batches, poisson_ticks(rate, math.inf), strict=False))
        hidden = not terminal.notes.is_terminal or (url is not None and terminal.results.is_terminal)
        batches = iter(track(batches, "Sending", count, console=terminal.notes, transient=True, disable=hidden))
        if url is not None:
            _post(batches, Client(url), stream)
        elif kafka is not None:
            _produce(batches, kafka, to, settings.kafka)
    terminal.notes.print(f"Sent {len(table):,} rows in {count:,} batches, in {time.monotonic() - started:.1f} s.")


def _batches(table: Table, rows: int) -> Iterator[_Batch]:
    format = Format.JSON if isinstance(table, RecordTable) else Format.CSV
    for start in range(0, len(table), rows):
        part = table.take(np.arange(start, min(start + rows, len(table))))
        yield _Batch(write_table(part, format), format, start, len(part))


def _readings(table: Table) -> Iterator[_Batch]:
    """Each row as a sensor would send it: a JSON object with numbers as numbers, under its sensor's key."""
    try:
        schema = find_schema(table, Hints())
    except InputError:
        # Dates are sent as they are spelled, for the workspace to read, so either order serves to find the key.
        schema = find_schema(table, Hints(date_order="dmy"))
    key_of_row, keys = read_keys(table.column(schema.key) if schema.key else [None] * len(table))
    for row, record in enumerate(cleaned_table(table, Changes.none(), schema, Format.JSON).to_records()):
        yield _Batch(strict_json.dumps(record), Format.JSON, row, 1, keys[key_of_row[row]] or None)


def _post(batches: Iterator[_Batch], client: Client, stream: str) -> None:
    run, answered = secrets.token_hex(8), -math.inf
    for batch in batches:
        answer = None
        while answer is None:
            try:
                answer = client.post(stream, batch.body, batch.format, f"{run}-{batch.first_row}")
            except (QueuesFullError, UnavailableError) as error:
                if isinstance(error, UnavailableError) and time.monotonic() - answered > _PATIENCE:
                    raise UnavailableError(f"{error} The first {batch.first_row:,} rows were sent.") from None
                answered = answered if isinstance(error, UnavailableError) else time.monotonic()
                time.sleep(1)
            except InputError as error:
                place = f"the batch that starts at row {batch.first_row + 1:,} was refused, and none after it was sent"
                raise InputError(f"{place}: {error}") from None
        answered = time.monotonic()
        print(orjson.dumps(answer | {"first_row": batch.first_row, "rows": batch.rows}).decode(), flush=True)


def _produce(batches: Iterator[_Batch], bootstrap: str, to: Destination, settings: KafkaSettings) -> None:
    from service.broker import clients
    from service.broker.cluster import TopicNames

    broker, topic = clients.Broker(bootstrap, settings), to.topic or TopicNames(settings).input(to.stream)
    broker.create_topics({topic: (settings.partitions, {})})
    producer, sends = broker.producer(), []
    try:
        for batch in batches:
            # Batches share a key, and so a partition: they are then read in order, and each finds its history.
            key = batch.key if batch.rows == 1 else "batches"
            with broker.reaching():
                sends.append(
                    producer.send(topic, batch.body, key and key.encode(), [("content-type", batch.format.encode())])
                )
                if len(sends) * batch.rows >= 50 * _UNCONFIRMED or len(sends) >= _UNCONFIRMED:
                    clients.confirm(sends)
                    sends.clear()
        with broker.reaching():
            clients.confirm(sends)
    finally:
        producer.close(timeout=5)
