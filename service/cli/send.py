"""The `cleanlane send` command, which sends a file to a service in batches, over HTTP or through Kafka."""

import math
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import orjson
from rich.progress import track
from typer import Option

from cleanlane.errors import InputError, located
from cleanlane.io.formats import Format, format_of_name, name_of, read_file, write_table
from cleanlane.io.json import strict_json
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.schema.batch_reader import read_joined_keys
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.workspace.folder import check_stream_name, open_workspace
from service.cli import terminal
from service.cli.options import Bootstrap, File, StreamName, Url, Using
from service.errors import QueuesFullError, UnavailableError
from service.loadtest.client import Client
from service.loadtest.traffic import poisson_ticks
from service.settings.loading import read_settings
from service.settings.tables import KafkaSettings

_RETRY_SECONDS = 30  # how long to keep trying a service that has answered before
# On Kafka, wait for the broker's acknowledgements once this much is unconfirmed, which bounds the memory.
_MAX_UNCONFIRMED_MESSAGES = 2000
_MAX_UNCONFIRMED_ROWS = 100_000


@dataclass(frozen=True)
class _EncodedBatch:
    """Some consecutive rows of a file, encoded as the body of one HTTP request or Kafka message."""

    body: bytes
    format: Format
    first_row: int
    rows: int
    key: str | None = None  # the key of the Kafka message


def send(
    file: File,
    url: Url = None,
    kafka: Bootstrap = None,
    using: Using = None,
    stream: StreamName = "readings",
    topic: Annotated[str | None, Option(metavar="NAME", help="With --kafka.  [default: cleanlane.in.STREAM]")] = None,
    rate: Annotated[float | None, Option(metavar="BATCHES_PER_S", help="Poisson.  [default: flat out]")] = None,
    batch_rows: Annotated[int, Option(metavar="N", min=1, help="Rows in a batch; 1 sends JSON readings.")] = 500,
) -> None:
    """Send a file to a service in batches.

    Give --url to send over HTTP, or --kafka to write to a topic. Over HTTP, each batch's id is printed as a line of
    JSON.
    """
    settings = read_settings(open_workspace(using) if using else None)
    if (url is None) == (kafka is None):
        raise InputError("say where to send it: give either --url or --kafka.")
    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"the rate cannot be {rate:g}. Give a number of batches per second above 0.")
    check_stream_name(stream)
    table = read_file(file, settings.limits)
    started = time.monotonic()
    count = math.ceil(len(table) / batch_rows)
    with located(name_of(file)):
        batches = _single_readings(table) if batch_rows == 1 else _batches(table, batch_rows)
        if rate is not None:
            batches = (batch for batch, _ in zip(batches, poisson_ticks(rate, math.inf), strict=False))
        prints_ids_to_terminal = url is not None and terminal.results.is_terminal
        hides_bar = prints_ids_to_terminal or not terminal.notes.is_terminal
        batches = iter(track(batches, "Sending", count, console=terminal.notes, transient=True, disable=hides_bar))
        if url is not None:
            _post(batches, Client(url), stream)
        elif kafka is not None:
            _produce(batches, kafka, settings.kafka, stream, topic)
    terminal.notes.print(f"Sent {len(table):,} rows in {count:,} batches, in {time.monotonic() - started:.1f} s.")


def _batches(table: Table, rows: int) -> Iterator[_EncodedBatch]:
    format = format_of_name(Path(), table)
    if isinstance(table, RecordTable) and format is not Format.LINE_PROTOCOL:
        format = Format.JSON
    for start in range(0, len(table), rows):
        part = table.take(np.arange(start, min(start + rows, len(table))))
        # Batches share a key, and so a partition. They are then read in order, and each finds its history.
        yield _EncodedBatch(write_table(part, format), format, first_row=start, rows=len(part), key="batches")


def _single_readings(table: Table) -> Iterator[_EncodedBatch]:
    """Yield each row of a table as a message of its own, as a sensor would send it.

    Each message is a JSON object with numbers as JSON numbers, and carries its sensor's key.
    """
    try:
        schema = find_schema(table, Hints())
    except InputError:
        # Dates are sent as they are spelled, for the workspace to read, so either order serves to find the key.
        schema = find_schema(table, Hints(date_order="dmy"))
    key_of_row, keys = read_joined_keys(table, schema, schema.key_columns)
    for row, record in enumerate(cleaned_table(table, Changes.none(), schema, Format.JSON).to_records()):
        key = keys[key_of_row[row]] or None
        yield _EncodedBatch(body=strict_json.dumps(record), format=Format.JSON, first_row=row, rows=1, key=key)


def _post(batches: Iterator[_EncodedBatch], client: Client, stream: str) -> None:
    """Post the batches to a service in order, retrying each until it is accepted, and print each response.

    Every batch has an idempotency key, which makes a retry safe. Sending stops with an error if a batch is refused as
    invalid, or if the service stays unavailable.
    """
    run_id = secrets.token_hex(8)
    last_answered = -math.inf
    for batch in batches:
        answer = None
        while answer is None:
            try:
                answer = client.post(stream, batch.body, batch.format, key=f"{run_id}-{batch.first_row}")
            except QueuesFullError:
                last_answered = time.monotonic()
                time.sleep(1)
            except UnavailableError as error:
                if time.monotonic() - last_answered > _RETRY_SECONDS:
                    raise UnavailableError(f"{error} The first {batch.first_row:,} rows were sent.") from None
                time.sleep(1)
            except InputError as error:
                place = f"the batch that starts at row {batch.first_row + 1:,} was refused, and none after it was sent"
                raise InputError(f"{place}: {error}") from None
        last_answered = time.monotonic()
        print(orjson.dumps(answer | {"first_row": batch.first_row, "rows": batch.rows}).decode(), flush=True)


def _produce(
    batches: Iterator[_EncodedBatch], bootstrap: str, settings: KafkaSettings, stream: str, topic: str | None
) -> None:
    """Send the batches to `topic`, or else to the stream's input topic, and wait until the broker has them all."""
    # Imported here, so that only --kafka waits for the Kafka client to load.
    from service.broker import clients
    from service.broker.names import TopicNames

    broker = clients.Broker(bootstrap, settings)
    topic = topic or TopicNames(settings).input(stream)
    broker.create_topics({topic: (settings.partitions, {})})
    producer = broker.producer()
    sends = []
    try:
        for batch in batches:
            headers = [("content-type", batch.format.encode())]
            with broker.reaching():
                sends.append(producer.send(topic, batch.body, batch.key.encode() if batch.key else None, headers))
                if len(sends) * batch.rows >= _MAX_UNCONFIRMED_ROWS or len(sends) >= _MAX_UNCONFIRMED_MESSAGES:
                    clients.confirm(sends)
                    sends.clear()
        with broker.reaching():
            clients.confirm(sends)
    finally:
        producer.close(timeout=5)
