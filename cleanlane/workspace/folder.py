"""Opens a workspace, and saves streams and tunings into it without disturbing what the user wrote there."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import Field

from cleanlane.errors import InputError, WorkspaceError, quoted, suggest
from cleanlane.schema.model import DEFAULT_MAX_FILL
from cleanlane.stream_names import KIND_MARK, NAME, STATE_NAME, input_of, is_no_tuning, no_tuning
from cleanlane.validation import Section, validate
from cleanlane.workspace.files import replace_file
from cleanlane.workspace.kept import KeptTunings
from cleanlane.workspace.settings import StreamSettings, check_names, describe, with_settings
from cleanlane.workspace.state import TunedStream, read_state, untuned_stream, write_state
from cleanlane.workspace.versions import REFITS, read_versions

FORMAT = 1
SETTINGS_FILE = "cleanlane.toml"
DEFAULT_STREAM = "readings"
STATE_FOLDER = "streams"
REPORT_FILE = "report.html"  # in a tuning's own folder

# A further kind of device starts with these settings of its input.
_INHERITED = "flags", "flag_only", "max_fill", "bad_rows", "drop_duplicates", "insert_missing", "refit_seconds"

_NEW_FILE = f"""\
# A cleanlane workspace. Edit it freely: tuning again keeps your ranges and settings.
format = {FORMAT}
"""
_NEW_STREAM = f"""\
state = ""  # the folder under {STATE_FOLDER}/ that holds the fitted lanes
max_fill = {DEFAULT_MAX_FILL}  # a gap of more readings than this stays missing
flags = true  # add <column>_flag to each column: good, unchecked, suspect, repaired, bad or missing
python_flags = false  # in Python, Result.rows gets the flags only from clean(batch, flags=True)
# flag_only = true  # log what would be repaired, and change nothing
# drop_duplicates = true  # drop, and log, each row that repeats an earlier one of its batch
# checks = ["pm25 <= pm10", {{ rule = "abs(a - b) < 5", otherwise = "drop" }}]  # on each row as it comes out
# names = "workspace"  # a renamed column comes out under the name below, and not the one it was sent with

[columns]
# Each column may have: missing = [codes that mean no reading], min and max (its physical range),
# allowed = [its only values], its own max_fill and flag_only, and clean = false to pass it through untouched.
# quantity is what it was guessed to measure, or "none". ignore = ["drift"] turns that test off for it.
"""


class SettingsFile(Section):
    """The validated content of a whole `cleanlane.toml`.

    The tables `routing`, `service`, `kafka` and `limits` belong to the service, which checks them itself.
    """

    format: int
    streams: dict[str, StreamSettings] = Field(min_length=1)
    routing: dict[str, Any] = Field(default_factory=dict)
    service: dict[str, Any] = Field(default_factory=dict)
    kafka: dict[str, Any] = Field(default_factory=dict)
    limits: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Workspace:
    """An opened workspace folder: its settings, and its tuned streams with those settings applied."""

    path: Path
    text: str  # the content of the workspace's cleanlane.toml
    settings: SettingsFile
    streams: dict[str, TunedStream]

    @property
    def usual_stream(self) -> str:
        """The name of the stream that is meant when none is named.

        If just one stream has Kafka topics and an HTTP route of its own, that stream is meant. Otherwise the name is
        "readings".
        """
        return self.inputs[0] if len(self.inputs) == 1 else DEFAULT_STREAM

    @property
    def inputs(self) -> list[str]:
        """The names of the streams that have Kafka topics and an HTTP route of their own.

        Each other stream, such as `plant~meter`, is a further kind of device that arrives through one of these inputs.
        """
        return [name for name in self.streams if KIND_MARK not in name]

    def tuned_streams_of(self, input: str) -> dict[str, TunedStream]:
        """Return the tuned streams of an input by name, one for each kind of device that has a tuning.

        An input is a stream that has Kafka topics and an HTTP route of its own, through which several kinds of device
        may arrive.
        """
        return {name: one for name, one in self.streams.items() if input_of(name) == input and not one.is_untuned}

    def stream(self, name: str | None = None) -> TunedStream:
        """Return the stream of this name, or the workspace's default stream if no name is given.

        The default is the only stream with Kafka topics and an HTTP route of its own, or else "readings". Raises
        `InputError` if the workspace has no such stream.
        """
        name = name or self.usual_stream
        if name not in self.streams:
            raise InputError(f"the workspace has no stream {quoted(name)}. {suggest(name, self.streams)}")
        return self.streams[name]


def open_workspace(path: Path, text: str | None = None) -> Workspace:
    """Read the workspace in the folder `path`, and return it with each stream's tuning loaded.

    If `text` is given, it is used in place of the content of `cleanlane.toml`. Raises `WorkspaceError` if the folder is
    no workspace, or if its settings or tunings cannot be used.
    """
    text = text or _read_text(path)
    settings = _parse_settings(text, path / SETTINGS_FILE)
    streams = {}
    for name, entry in settings.streams.items():
        check_stream_name(name)
        if input_of(name) not in settings.streams:
            raise WorkspaceError(f"{path / SETTINGS_FILE}: {name} lacks its input {input_of(name)}. Remove it too.")
        if is_no_tuning(entry.state):
            streams[name] = replace(untuned_stream(name), settings=entry)
            continue
        stream = read_state(name, path / STATE_FOLDER / entry.state)
        added = [column.name for column in read_versions(path / STATE_FOLDER / entry.state).added]
        check_names(stream.schema, added, entry, f"{path / SETTINGS_FILE}: streams.{name}")
        streams[name] = replace(stream, schema=with_settings(stream.schema, entry), settings=entry)
    return Workspace(path, text, settings, streams)


def _read_text(path: Path) -> str:
    try:
        return (path / SETTINGS_FILE).read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        remedy = f"Make one with: cleanlane tune SAMPLE --out {path}, or give serve --learn"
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
    """Raise `InputError` unless the name is valid for a stream.

    A stream's name goes into URLs, Kafka topics and file names, so it is limited to what all of those accept.
    """
    if not re.fullmatch(NAME, name):
        raise InputError(f"{quoted(name)} cannot name a stream. Use up to 100 letters, digits, dots, dashes and _.")


def check_destination(path: Path) -> None:
    """Raise `WorkspaceError` if a stream could not be saved into a workspace at `path`.

    The folder must be writable or creatable, and any `cleanlane.toml` in it must be valid. Call this before tuning, so
    that the failure comes at once and not after a long search.
    """
    nearest = next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise WorkspaceError(f"{path} cannot hold a workspace: {nearest} is no writable folder. Choose another.")
    if (path / SETTINGS_FILE).exists():
        _parse_settings(_read_text(path), path / SETTINGS_FILE)


def stream_names(path: Path) -> list[str]:
    """Return the names of a workspace's streams, without loading their tunings.

    The list is empty if the folder is no workspace.
    """
    file = path / SETTINGS_FILE
    return list(_parse_settings(_read_text(path), file).streams) if file.exists() else []


def report_path(path: Path, stream: str) -> Path:
    """Return the path of the HTML report on a stream's current tuning, in the workspace at `path`."""
    return path / f"report-{stream}.html"


def add_untuned_stream(path: Path, name: str) -> None:
    """Add a stream that has no tuning yet to the workspace at `path`, so that one can be learned later.

    The workspace is created if it does not exist.
    """
    check_destination(path)
    stream = untuned_stream(name)
    stream = replace(stream, settings=stream.settings.model_copy(update={"flags": True, "python_flags": False}))
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)
        text = _read_text(path) if (path / SETTINGS_FILE).exists() else _NEW_FILE
        write_settings(path, tomlkit.dumps(_document_with(text, stream, stream.version)))


def save_stream(
    stream: TunedStream,
    path: Path,
    report: str | None = None,
    *,
    is_candidate: bool = False,
    notes: Mapping[str, bytes] = {},
) -> str:
    """Save a tuning into the workspace at `path`, and return its version, which is its folder's name.

    The stream uses the tuning from now on. With `is_candidate`, the tuning is only stored, and the stream keeps the one
    that it has. `report` is the tuner's HTML report. `notes` are further files for the tuning's folder, by name. The
    tuning's files are written before `cleanlane.toml` is replaced, so the old workspace stays whole until then.
    """
    check_destination(path)
    if KIND_MARK in stream.name and input_of(stream.name) not in stream_names(path):
        raise InputError(f"{path} has no stream {input_of(stream.name)}. Tune that first, or give a name without ~.")
    with _writing(path):
        version = write_state(stream, path / STATE_FOLDER)
        if report:
            replace_file(path / STATE_FOLDER / version / REPORT_FILE, report.encode())
        for name, content in notes.items():
            replace_file(path / STATE_FOLDER / version / name, content)
        if is_candidate:
            workspace = open_workspace(path)
            record = kept_tunings(workspace, stream.name)
            record.note(version, goes_into_force=False)
            in_use = {version, *(entry.state for entry in workspace.settings.streams.values())}
            record.write(in_use, workspace.settings.streams[stream.name].keep_tunings)
        else:
            _put_in_force(path, stream, version)
    return version


def kept_tunings(workspace: Workspace, stream: str) -> KeptTunings:
    """Return the record of the tunings that the workspace keeps for one stream."""
    return KeptTunings.read(workspace.path / STATE_FOLDER, stream, workspace.stream(stream).version)


def kept_lanes(workspace: Workspace, stream: str, version: str) -> TunedStream | None:
    """Return a stream with the lanes of the given version, under the stream's present settings.

    `version` may name any tuning that the workspace keeps, or a refit of one. Returns None if the workspace has no such
    version.
    """
    tuned = workspace.stream(stream)
    if version == tuned.version:
        return tuned
    if version == no_tuning(stream):
        return untuned_stream(stream)
    if not re.fullmatch(STATE_NAME, version):
        return None
    states = workspace.path / STATE_FOLDER
    for folder in (states / version, *states.glob(f"*/{REFITS}/{version}")):
        if folder.is_dir():
            return tuned.with_lanes(read_state(stream, folder))
    return None


def with_tuning(workspace: Workspace, stream: str, version: str) -> Workspace:
    """Return the workspace as it would be if a stream used `version`, which names one of its saved tunings.

    Nothing is written to disk.
    """
    tuned = read_state(stream, workspace.path / STATE_FOLDER / version)
    return open_workspace(workspace.path, tomlkit.dumps(_document_with(workspace.text, tuned, version)))


def use_tuning(workspace: Workspace, stream: str, version: str) -> None:
    """Make a stream use `version`, which names one of its saved tunings, by rewriting `cleanlane.toml`.

    If the present settings do not suit that tuning, an error is raised and nothing is written.
    """
    tuned = with_tuning(workspace, stream, version).stream(stream)
    with _writing(workspace.path):
        _put_in_force(workspace.path, tuned, version)


def _put_in_force(path: Path, stream: TunedStream, version: str) -> None:
    text = _read_text(path) if (path / SETTINGS_FILE).exists() else _NEW_FILE
    replaced = tomllib.loads(text).get("streams", {}).get(stream.name, {}).get("state", "")
    record = KeptTunings.read(path / STATE_FOLDER, stream.name, replaced)
    text = tomlkit.dumps(_document_with(text, stream, version))
    entries = _parse_settings(text, path / SETTINGS_FILE).streams
    write_settings(path, text)
    if (report := path / STATE_FOLDER / version / REPORT_FILE).exists():
        replace_file(report_path(path, stream.name), report.read_bytes())
    record.note(version, goes_into_force=version != replaced)
    record.write({entry.state for entry in entries.values()}, entries[stream.name].keep_tunings)


def _document_with(text: str, stream: TunedStream, version: str) -> tomlkit.TOMLDocument:
    document = tomlkit.parse(text)
    streams = document.setdefault("streams", tomlkit.table(is_super_table=True))
    if stream.name not in streams:
        streams[stream.name] = _new_entry(stream)
        of_its_input = streams[input_of(stream.name)].unwrap()
        streams[stream.name].update({key: of_its_input[key] for key in _INHERITED if key in of_its_input})
    if stream.settings.when:
        streams[stream.name]["when"] = when = tomlkit.inline_table()
        when.update(stream.settings.when)
    streams[stream.name]["state"] = version
    describe(streams[stream.name], stream.schema)
    return document


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"{path} cannot be written: {error.strerror}. Free space or choose another.") from None


def _new_entry(stream: TunedStream) -> Any:
    """Return the TOML table for a new stream in `cleanlane.toml`.

    The table holds the `flags` setting, which says whether flag columns are added to the output, and comments that show
    the other settings.
    """
    heading = f"[streams.{tomlkit.key(stream.name).as_string()}"
    document = tomlkit.parse(f"{heading}]\n" + _NEW_STREAM.replace("[columns", f"{heading}.columns"))
    entry: Any = document.item("streams")[stream.name]  # type: ignore[index]
    entry["flags"] = stream.settings.flags
    if stream.settings.python_flags:
        del entry["python_flags"]
    return entry


def set_flags(path: Path, stream: str, *, are_on: bool) -> None:
    """Turn a stream's flag columns, such as `temp_flag`, on or off in `cleanlane.toml`.

    The choice holds for the Python API too, because any `python_flags` setting is removed. If the flags are already set
    to the numeric codes of the QARTOD standard, turning them on keeps that form.
    """
    document = tomlkit.parse(_read_text(path))
    entry = document.setdefault("streams", {})[stream]
    entry["flags"] = (entry.get("flags") or True) if are_on else False
    entry.pop("python_flags", None)
    with _writing(path):
        write_settings(path, tomlkit.dumps(document))


def set_ignored(path: Path, stream: str, column: str, fault: str, *, is_ignored: bool) -> None:
    """Add a fault to a column's `ignore` setting in `cleanlane.toml`, or remove it from there.

    The setting lists the faults, such as `frozen`, that are not looked for in that column. If the workspace would not
    open with that change, `InputError` is raised and nothing is written.
    """
    document = tomlkit.parse(_read_text(path))
    columns = document.setdefault("streams", {})[stream].setdefault("columns", tomlkit.table())
    settings = columns.setdefault(column, tomlkit.inline_table())
    faults = [other for other in settings.pop("ignore", ()) if other != fault] + [fault] * is_ignored
    if faults:
        settings["ignore"] = faults
    try:
        open_workspace(path, text := tomlkit.dumps(document))
    except WorkspaceError as error:
        raise InputError(str(error)) from None
    with _writing(path):
        write_settings(path, text)


def write_settings(path: Path, text: str) -> None:
    """Atomically replace the `cleanlane.toml` of the workspace at `path` with this text."""
    replace_file(path / SETTINGS_FILE, text.encode())
