"""Reads and edits a workspace's `labels.csv`, which holds the user's verdicts on sensors and periods.

Each row is a label, and says for example that a sensor was sound during a period. The file is read separately from the
settings, because workers get their labels with each job.
"""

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
    """Return the rows of `labels.csv` in the workspace at `path`, or no rows if the file is absent.

    Each row holds a user's verdict on a sensor and a period. The rows are not yet checked against the workspace's
    streams.
    """
    return read_rows(path / LABELS_FILE) if (path / LABELS_FILE).exists() else []


def entries_by_stream(workspace: Workspace, rows: Iterable[LabelRow] | None = None) -> dict[str, list[LabelEntry]]:
    """Check label rows against the workspace's streams, and return the checked entries by stream name.

    A label row holds a user's verdict on a sensor and a period. An entry pairs such a row with its parsed `Label`.
    `rows` defaults to the rows of the workspace's `labels.csv`. Raises `InputError` if a row is invalid, or if two rows
    contradict each other.
    """
    by_stream = defaultdict(list)
    for row in stored_rows(workspace.path) if rows is None else rows:
        with located(row.place):
            by_stream[workspace.stream(row.stream).name].append(row)
    return {
        name: entries_of(by_stream[name], stream.schema, added_columns(stream))
        for name, stream in workspace.streams.items()
    }


def labels_of(entries: Iterable[LabelEntry]) -> Labels:
    """Return the user's verdicts in these entries as a `Labels`, the index by sensor that is used in cleaning.

    An entry pairs a row of `labels.csv` with the parsed `Label` that it stands for.
    """
    return Labels(entry.label for entry in entries)


def add_rows(workspace: Workspace, rows: Sequence[LabelRow]) -> None:
    """Append label rows to the workspace's `labels.csv`, and skip those that the file already has.

    If any row is invalid or contradicts another, `InputError` is raised and nothing is written.
    """
    with _locked(workspace.path):
        every = merged(stored_rows(workspace.path), rows, workspace.usual_stream)
        entries_by_stream(workspace, every)
        replace_file(workspace.path / LABELS_FILE, as_csv(every))


def merged(stored: Sequence[LabelRow], new: Sequence[LabelRow], usual_stream: str) -> list[LabelRow]:
    """Return the stored label rows followed by the new ones, without duplicates.

    A row that names no stream gets `usual_stream`.
    """
    return list(dict.fromkeys(replace(row, stream=row.stream or usual_stream) for row in (*stored, *new)))


def remove_row(path: Path, number: int, expected: LabelRow | None = None) -> LabelRow:
    """Remove one row from a workspace's `labels.csv`, and return that row.

    `number` counts from 1. Raises `InputError` if there is no such row, or if `expected` is given and the row differs
    from it.
    """
    with _locked(path):
        rows = stored_rows(path)
        if not 1 <= number <= len(rows) or expected not in (None, rows[number - 1]):
            raise InputError(f"{LABELS_FILE} has no such row {number}. List the verdicts again.")
        removed = rows.pop(number - 1)
        replace_file(path / LABELS_FILE, as_csv(rows))
        return removed


def added_columns(stream: TunedStream) -> list[str]:
    """Return the names of the columns that first appeared in a stream after it was tuned."""
    return [column.name for column in read_versions(stream.folder).added] if stream.folder else []


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on a workspace's `labels.csv` for the duration of the block.

    The lock keeps a command and a running service from overwriting each other's rows. An `OSError` in the block is
    raised as a `WorkspaceError`.
    """
    try:
        with (path / f".{LABELS_FILE}.lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise WorkspaceError(
            f"{path / LABELS_FILE} cannot be written: {error.strerror}. Free space, or make its folder writable."
        ) from None
