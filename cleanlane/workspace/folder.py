"""Opening a workspace, and adding a stream to one without disturbing what the user wrote there."""

import os
import re
import shutil
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import tomlkit
from pydantic import Field, model_validator

from cleanlane.errors import InputError, WorkspaceError, quoted, suggest
from cleanlane.tables.numbers import DecimalMark
from cleanlane.tables.schema import DEFAULT_MAX_FILL, Column, Schema
from cleanlane.tables.times import DateOrder
from cleanlane.validation import Section, validate
from cleanlane.workspace.state import Stream, read_state, write_state

FORMAT = 1
SETTINGS_FILE = "cleanlane.toml"
DEFAULT_STREAM = "readings"
_STATE_FOLDER = "streams"
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"

_NEW_FILE = f"""\
# A cleanlane workspace. Edit it freely: tuning again keeps your ranges and settings.
format = {FORMAT}
"""
_NEW_STREAM = f"""\
state = ""  # the folder under {_STATE_FOLDER}/ that holds the fitted lanes
max_fill = {DEFAULT_MAX_FILL}  # a gap of more readings than this stays missing
# flag_only = true  # log what would be repaired, and change nothing

[columns]
# Each column may have: missing = [codes that mean no reading], min and max (its physical range),
# its own max_fill and flag_only, and clean = false to pass it through untouched.
"""


class ColumnSettings(Section):
    """What a user may say of one column."""

    missing: list[float] = Field(default_factory=list)
    min: float | None = None
    max: float | None = None
    max_fill: int | None = Field(default=None, ge=0)
    clean: bool = True
    flag_only: bool | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max. Swap them.")
        return self


class StreamSettings(Section):
    """What a user may say of one stream."""

    state: str = Field(pattern=f"^{_NAME}-[0-9a-f]+$")
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    max_fill: int = Field(DEFAULT_MAX_FILL, ge=0)
    flag_only: bool = False
    columns: dict[str, ColumnSettings] = Field(default_factory=dict)


class SettingsFile(Section):
    """The whole file. The last four tables belong to the service, which checks them."""

    format: int
    streams: dict[str, StreamSettings] = Field(min_length=1)
    routing: dict[str, Any] = Field(default_factory=dict)
    service: dict[str, Any] = Field(default_factory=dict)
    kafka: dict[str, Any] = Field(default_factory=dict)
    limits: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Workspace:
    """The tuned streams of a folder, with the user's settings applied."""

    path: Path
    text: str  # of its cleanlane.toml
    settings: SettingsFile
    streams: dict[str, Stream]

    def stream(self, name: str | None = None) -> Stream:
        """The stream of this name; without one, the only stream or the default."""
        name = name or (next(iter(self.streams)) if len(self.streams) == 1 else DEFAULT_STREAM)
        if name not in self.streams:
            raise InputError(f"the workspace has no stream {quoted(name)}. {suggest(name, self.streams)}")
        return self.streams[name]


def open_workspace(path: Path, text: str | None = None) -> Workspace:
    """Read a workspace. `text` stands in for its `cleanlane.toml`."""
    text = text or _read_text(path)
    settings = _parse_settings(text, path / SETTINGS_FILE)
    streams = {}
    for name, entry in settings.streams.items():
        check_stream_name(name)
        stream = read_state(name, path / _STATE_FOLDER / entry.state)
        place = f"{path / SETTINGS_FILE}: streams.{name}.columns"
        streams[name] = replace(stream, schema=_with_settings(stream.schema, entry, place))
    return Workspace(path, text, settings, streams)


def _read_text(path: Path) -> str:
    try:
        return (path / SETTINGS_FILE).read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        remedy = f"Make one with: cleanlane tune SAMPLE --out {path}"
        raise WorkspaceError(f"{path} is no workspace: it has no {SETTINGS_FILE}. {remedy}") from None
    except (OSError, UnicodeError) as error:
        raise WorkspaceError(f"{path / SETTINGS_FILE} cannot be read: {error}. It must be UTF-8 text.") from None


def _parse_settings(text: str, file: Path) -> SettingsFile:
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise WorkspaceError(f"{file} is not valid TOML: {error}. Correct the file.") from None
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise WorkspaceError(f"{file} has format {content['format']}; this version reads {FORMAT}. Upgrade cleanlane.")
    return validate(SettingsFile, content, file)


def check_stream_name(name: str) -> None:
    """A stream's name goes into URLs, topics and file names, so it is kept to what all of them take."""
    if not re.fullmatch(_NAME, name):
        raise InputError(f"{quoted(name)} cannot name a stream. Use up to 100 letters, digits, dots, dashes and _.")


def check_destination(path: Path) -> None:
    """Fail now, not after a long search, if a stream could not be saved here."""
    nearest = next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise WorkspaceError(f"{path} cannot hold a workspace: {nearest} is no writable folder. Choose another.")
    if (path / SETTINGS_FILE).exists():
        _parse_settings(_read_text(path), path / SETTINGS_FILE)


def report_path(path: Path, stream: str) -> Path:
    """Where the tuner's report on a stream goes."""
    return path / f"report-{stream}.html"


def save_stream(stream: Stream, path: Path, report: str | None = None) -> None:
    """Add the stream to the workspace, or replace it there. Until the last step, the old workspace is whole."""
    check_destination(path)
    file = path / SETTINGS_FILE
    try:
        document = tomlkit.parse(_read_text(path) if file.exists() else _NEW_FILE)
        streams = document.setdefault("streams", tomlkit.table(is_super_table=True))
        if stream.name not in streams:
            heading = f"[streams.{tomlkit.key(stream.name).as_string()}"
            fresh = tomlkit.parse(f"{heading}]\n" + _NEW_STREAM.replace("[columns", f"{heading}.columns"))
            streams[stream.name] = fresh.item("streams")[stream.name]  # type: ignore[index]
        entry = streams[stream.name]
        replaced, entry["state"] = str(entry["state"]), write_state(stream, path / _STATE_FOLDER)
        _describe(entry, stream.schema)
        write_settings(path, tomlkit.dumps(document))
        if report:
            report_path(path, stream.name).write_text(report, encoding="utf-8")
    except OSError as error:
        raise WorkspaceError(f"{path} cannot be written: {error.strerror}. Free space or choose another.") from None
    if replaced and all(other["state"] != replaced for other in streams.values()):
        shutil.rmtree(path / _STATE_FOLDER / replaced, ignore_errors=True)


def write_settings(path: Path, text: str) -> None:
    """Replace `cleanlane.toml` in one step."""
    partial = path / f".{SETTINGS_FILE}.{os.getpid()}"
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path / SETTINGS_FILE)


def _describe(entry: Any, schema: Schema) -> None:
    """Write what the schema knows into a stream's table. Settings that it leaves open stay as the user had them."""
    found = {"date_order": schema.time and schema.time.date_order, "decimal": schema.decimal}
    entry.update({key: value for key, value in found.items() if value})
    if schema.max_fill != DEFAULT_MAX_FILL:
        entry["max_fill"] = schema.max_fill
    if schema.flag_only:
        entry["flag_only"] = True
    columns = entry.setdefault("columns", tomlkit.table())
    for gone in set(columns) - {column.name for column in schema.cleanable}:
        del columns[gone]
    for column in schema.cleanable:
        if column.name not in columns:
            columns[column.name] = tomlkit.inline_table().comment(column.kind.value)
        settings = columns[column.name]
        if codes := sorted({*column.missing, *settings.get("missing", ())}):
            settings["missing"] = [int(code) if code == int(code) else float(code) for code in codes]
        for key in ("min", "max", "max_fill", "clean", "flag_only"):
            if getattr(column, key) != ColumnSettings.model_fields[key].default:
                settings[key] = getattr(column, key)


def _with_settings(schema: Schema, entry: StreamSettings, place: str) -> Schema:
    cleanable = [column.name for column in schema.cleanable]
    for name in entry.columns:
        if name not in cleanable:
            raise WorkspaceError(f"{place}: {quoted(name)} is no column that is cleaned. {suggest(name, cleanable)}")

    def settle(column: Column) -> Column:
        said = entry.columns.get(column.name, ColumnSettings())
        return replace(column, missing=tuple(said.missing), **said.model_dump(exclude={"missing"}))

    time = schema.time and replace(schema.time, date_order=entry.date_order)
    columns = tuple(map(settle, schema.columns))
    return replace(schema, columns=columns, time=time, **entry.model_dump(include={"decimal", "max_fill", "flag_only"}))
