"""Reads the sample that a command is given, from a file or from `kafka://BOOTSTRAP/TOPIC`."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tomlkit

from cleanlane.errors import InputError, quoted
from cleanlane.evolution.device_kinds import DeviceKind, is_part_of_a_time, kinds_among, rows_of_kind, senders_in
from cleanlane.io.formats import name_of, read_file
from cleanlane.io.limits import Limits
from cleanlane.io.sampling import SAMPLE_PARTS, sample_file
from cleanlane.io.skipped_lines import read_skipping
from cleanlane.io.table import Skipped, Table
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.schema.model import Schema
from cleanlane.workspace.folder import SETTINGS_FILE, write_settings
from service.cli import terminal
from service.jobs.envelopes import sample_with_envelopes, sensor_of
from service.jobs.records import Message
from service.settings.tables import Settings

_SKIPPED_SHOWN = 3
_FIELDS_SHOWN = 8
_SCHEME = "kafka://"
_ADDRESS = re.compile(rf"{_SCHEME}([^/\s]+)/([A-Za-z0-9._-]{{1,200}})/?")


class TopicAddress(NamedTuple):
    """The address of a Kafka topic: the cluster's bootstrap servers and the topic's name."""

    bootstrap: str
    topic: str


class NamedSample(NamedTuple):
    """A sample of readings, with the name by which errors and notes refer to its file or topic."""

    name: str
    table: Table
    messages: Sequence[Message] = ()  # the Kafka message that each row came in; empty for a file

    def device_kinds(self) -> list[tuple[DeviceKind, "NamedSample"]]:
        """Return each kind of device in the sample with its rows, or an empty list unless there are several kinds.

        A sample whose rows have no time is not taken to come from devices, and also gives an empty list.
        """
        if not (len(self.table) and (self.messages or any(map(is_part_of_a_time, self.table.names)))):
            return []
        kinds = kinds_among(senders_in(self.table, list(map(sensor_of, self.messages))))
        return [(kind, self._of(kind)) for kind in kinds] if len(kinds) > 1 else []

    def _of(self, kind: DeviceKind) -> "NamedSample":
        messages = [self.messages[row] for row in kind.rows.tolist()] if self.messages else ()
        return NamedSample(self.name, rows_of_kind(self.table, kind.rows), messages)


def topic_address(source: str) -> TopicAddress | None:
    """Return the address in a `kafka://BOOTSTRAP/TOPIC` argument, or None if the argument names a file.

    Raises `InputError` if the argument starts with `kafka://` but is malformed.
    """
    if not source.startswith(_SCHEME):
        return None
    if match := _ADDRESS.fullmatch(source):
        return TopicAddress(*match.groups())
    raise InputError(f"{quoted(source)} names no topic. Write it as kafka://HOST:PORT/TOPIC.")


def read_sample(source: str, settings: Settings, *, skips_bad_rows: bool, needs_all: bool = False) -> NamedSample:
    """Return the sample that `source` names: a file's rows, or the latest rows of a Kafka topic.

    Unless `needs_all` is set, a large file is reduced to a few runs of consecutive rows from all over the file.
    """
    address = topic_address(source)
    if address is None:
        read = read_file if needs_all else _read_some
        return NamedSample(name_of(Path(source)), read(Path(source), settings.limits, skips_bad_rows=skips_bad_rows))
    # Imported here, so that only a topic waits for the Kafka client to load.
    from service.sources.topic_sample import read_topic

    table, messages, unreadable = read_topic(*address, settings)
    if unreadable:
        terminal.notes.print(f"{unreadable:,} of the messages cannot be read, and are left out.")
    return NamedSample(source, table, messages)


def _read_some(path: Path, limits: Limits, *, skips_bad_rows: bool) -> Table:
    table, rows = sample_file(path, limits, skips_bad_rows=skips_bad_rows)
    if len(table) < rows:
        terminal.notes.print(f"The file has {rows:,} rows. The sample is {SAMPLE_PARTS} stretches from all over it.")
    return table


def with_its_schema(sample: NamedSample, hints: Hints, *, skips_bad_rows: bool) -> tuple[Table, Schema]:
    """Infer a sample's schema, and return the sample's table together with that schema.

    With `skips_bad_rows`, rows whose time cannot be read are left out of the table, and reported to the user.
    """
    table, hints = sample_with_envelopes(sample.table, sample.messages, hints)
    table, schema = read_skipping(table, partial(find_schema, hints=hints), skips_bad_rows=skips_bad_rows)
    tell_of_skipped(table.skipped)
    return table, schema


def kind_in_words(kind: DeviceKind) -> str:
    """Return a phrase that identifies a kind of device for the user, by its type field or by the fields it sends."""
    if kind.when:
        return ", ".join(f"{quoted(field)} is {quoted(value)}" for field, value in kind.when.items())
    return "it sends " + ", ".join(map(quoted, sorted(kind.fields)[:_FIELDS_SHOWN]))


def tell_of_skipped(skipped: Sequence[Skipped]) -> None:
    """Print the first few input lines that were skipped as unreadable, and the total if there are more."""
    for one in skipped[:_SKIPPED_SHOWN]:
        terminal.notes.print(terminal.printable(f"Skipped the line {quoted(one.text)}: {one.reason.rstrip('.')}."))
    if len(skipped) > _SKIPPED_SHOWN:
        terminal.notes.print(f"Skipped {len(skipped):,} lines in all. clean --changes FILE lists them.")


def remember_topic(workspace: Path, stream: str, address: TopicAddress, registry: str | None) -> None:
    """Record in the workspace's settings file that `serve` is to read a stream from this Kafka topic.

    The cluster's address and the schema registry are recorded too. Values that the user has already set are kept.
    """
    document = tomlkit.parse((workspace / SETTINGS_FILE).read_text(encoding="utf-8-sig"))
    kafka = document.setdefault("kafka", tomlkit.table())
    kafka.setdefault("bootstrap", address.bootstrap)
    if registry:
        kafka.setdefault("schema_registry", registry)
    streams = kafka.setdefault("streams", tomlkit.table(is_super_table=True))
    streams.setdefault(stream, tomlkit.table()).setdefault("input", address.topic)
    write_settings(workspace, tomlkit.dumps(document))
