"""A workspace's `labels.csv`. It is read apart from the settings, since workers get their labels with each job."""

import fcntl
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cleanlane.errors import InputError, WorkspaceError, located
from cleanlane.labels.file import as_csv, read_rows
from cleanlane.labels.label import Labels
from cleanlane.labels.rows import LabelEntry, LabelRow, entries_of
from cleanlane.workspace.files import replace_file
from cleanlane.workspace.folder import Workspace
from cleanlane.workspace.state import TunedStream
from cleanlane.workspace.versions import read_versions

LABELS_FILE = "labels.csv"


def stored_rows(path: Path) -> list[LabelRow]:
    """Those of the workspace in this folder, unchecked."""
    return read_rows(path / LABELS_FILE) if (path / LABELS_FILE).exists() else []


def entries_by_stream(workspace: Workspace, rows: Iterable[LabelRow] | None = None) -> dict[str, list[LabelEntry]]:
    """Check the stored rows, or else these, against the workspace's streams."""
    by_stream = defaultdict(list)
    for row in stored_rows(workspace.path) if rows is None else rows:
        with located(row.place):
            by_stream[workspace.stream(row.stream).name].append(row)
    return {
        name: entries_of(by_stream[name], stream.schema, added_columns(stream))
        for name, stream in workspace.streams.items()
    }


def labels_of(entries: Iterable[LabelEntry]) -> Labels:
    """Ready for cleaning."""
    return Labels(entry.label for entry in entries)


def add_rows(workspace: Workspace, rows: Sequence[LabelRow]) -> None:
    """Append those that the file lacks. Nothing is written unless all rows then agree."""
    with _locked(workspace.path):
        every = merged(stored_rows(workspace.path), rows, workspace.usual_stream)
        entries_by_stream(workspace, every)
        replace_file(workspace.path / LABELS_FILE, as_csv(every))


def merged(stored: Sequence[LabelRow], new: Sequence[LabelRow], usual_stream: str) -> list[LabelRow]:
    """Each row once. One without a stream is of the usual one."""
    return list(dict.fromkeys(replace(row, stream=row.stream or usual_stream) for row in (*stored, *new)))


def remove_row(path: Path, number: int, expected: LabelRow | None = None) -> LabelRow:
    """Remove the row of this number, from 1, and return it. With `expected`, it must still be that one."""
    with _locked(path):
        rows = stored_rows(path)
        if not 1 <= number <= len(rows) or expected not in (None, rows[number - 1]):
            raise InputError(f"{LABELS_FILE} has no such row {number}. List the verdicts again.")
        removed = rows.pop(number - 1)
        replace_file(path / LABELS_FILE, as_csv(rows))
        return removed


def added_columns(stream: TunedStream) -> list[str]:
    """Those that came after tuning."""
    return [column.name for column in read_versions(stream.folder).added] if stream.folder else []


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """So that a command and a service do not lose each other's rows."""
    try:
        with (path / f".{LABELS_FILE}.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise WorkspaceError(
            f"{path / LABELS_FILE} cannot be written: {error.strerror}. Free space, or make its folder writable."
        ) from None
