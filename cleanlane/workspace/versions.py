"""Records the schema versions that a stream has been sent with since it was tuned.

The versions are stored in `versions.json`, in the folder of the stream's tuning.
"""

import fcntl
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

import numpy as np

from cleanlane.errors import WorkspaceError, quoted
from cleanlane.io.cells.times import DateOrder
from cleanlane.schema.fingerprints import Fingerprint
from cleanlane.workspace.files import replace_file
from cleanlane.workspace.plain import Arrays, from_plain, to_plain

FORMAT = 1
FILE = "versions.json"
REFITS = "refits"
_ENOUGH_TO_JUDGE = 500  # rows


class Operation(StrEnum):
    """The three ways in which a schema changes: a column is added, deleted or renamed."""

    ADD = "ADD"
    DELETE = "DELETE"
    RENAME = "RENAME"


@dataclass(frozen=True)
class Change:
    """One change of a stream's schema: an added, a deleted or a renamed column.

    The workspace always knows a column by the first name that the column had.
    """

    operation: Operation
    column: str  # the name that the column is now sent under; for a deleted column, the workspace's name
    old: str | None = None  # for a renamed column, the workspace's name
    is_doubtful: bool = False
    has_new_unit: bool = False
    informs: tuple[str, ...] | None = None  # the columns that an added column helps to clean; None until tried

    def __str__(self) -> str:
        if self.old is None:
            return f"{self.operation} {quoted(self.column)}"

        if self.old == self.column:
            return f"{self.operation} back to {quoted(self.column)}"
        unit = " with a change of unit" if self.has_new_unit else ""
        doubt = " (doubtful)" if self.is_doubtful else ""
        return f"{self.operation} {quoted(self.old)} to {quoted(self.column)}{unit}{doubt}"

    @property
    def subject(self) -> str:
        """The name by which the lanes' steps know the changed column. For a rename, that is the old name."""
        return self.column if self.old is None else self.old

    @property
    def is_followed(self) -> bool:
        """True if the change is a rename after which the steps clean the column as before.

        That is so unless the rename is only suspected and awaits the user's decision, or comes with a change of unit.
        """
        return self.old is not None and not (self.is_doubtful or self.has_new_unit)

    def in_effect(self) -> list["Change"]:
        """Return this schema change as the lanes' steps must treat it, which is as a list of one or two changes.

        A rename that is only suspected, or that changes the unit, counts as one column deleted and another added. Any
        other change is returned as it is.
        """
        if self.old is None or self.is_followed:
            return [self]
        added = Change(Operation.ADD, self.column, informs=() if self.is_doubtful else self.informs)
        return [Change(Operation.DELETE, self.old), added]


@dataclass(frozen=True)
class Name:
    """The two names of one column in a schema version.

    `sent` is the name in the incoming data, and `ours` is the name by which the workspace knows the column.
    """

    sent: str
    ours: str


@dataclass(frozen=True)
class Version:
    """A record of one schema version: a set of columns that a stream was sent with, and the lanes for it.

    Version 1 has the columns of the tuning's sample.
    """

    number: int
    names: tuple[Name, ...]
    time: float = 0.0
    parent: int = 0
    changes: tuple[Change, ...] = ()  # how the version differs from its parent version
    rows: int = 0  # the number of rows from which those changes were detected
    unsettled: tuple[Change, ...] = ()  # the doubtful renames, including those of the version's ancestors
    date_order: DateOrder | None = None  # where its dates prove one, and the sample's did not
    lanes: str = ""  # the folder of its refitted lanes, if it has any
    refitted_on: int = 0  # how many of its rows the last refit had
    outcome: str = ""  # the outcome of the last refit, in words
    is_decided: bool = False  # whether the user has decided the changes, so that later rows do not overrule them
    is_rolled_back: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """A mapping from the name under which each column is sent to the workspace's name for that column.

        The workspace's name is the first name that the column had, by which the steps know it. If the user has rolled
        this version back, its own renames are not followed, and those columns map to their sent names.
        """
        undone = {change.column for change in self.changes if self.is_rolled_back}
        return {name.sent: name.sent if name.sent in undone else name.ours for name in self.names}

    @property
    def is_provisional(self) -> bool:
        """True if the version's added or renamed columns were detected from under 500 rows, and so may be revised.

        A version is no longer provisional once the user has confirmed or rejected one of its renames or rolled it back,
        or once it has been refitted.
        """
        is_open = not (self.is_decided or self.is_rolled_back or self.refitted_on) and self.rows < _ENOUGH_TO_JUDGE
        return is_open and any(change.operation is not Operation.DELETE for change in self.changes)

    @property
    def questions(self) -> tuple[Change, ...]:
        """The suspected renames that the user is asked to confirm or reject. A rolled-back version has none."""
        return () if self.is_rolled_back else self.unsettled


@dataclass(frozen=True)
class Versions:
    """The history of a stream's schema: its kept versions, oldest first.

    `added` holds a fingerprint for each column that first appeared after tuning. A fingerprint is the statistical
    summary by which a column is recognised if it is renamed.
    """

    versions: tuple[Version, ...] = ()
    added: tuple[Fingerprint, ...] = field(default=(), compare=False)
    count: int = 1  # the number of versions that there have ever been, including those no longer kept

    def get(self, number: int) -> Version | None:
        """Return the schema version of this number, or None if it is not kept."""
        return next((version for version in self.versions if version.number == number), None)

    def with_version(self, version: Version) -> "Versions":
        """Return a copy of the history with this schema version added, or replacing the version of its number."""
        kept = {other.number: other for other in (*self.versions, version)}
        return replace(self, versions=tuple(kept.values()), count=max(self.count, version.number))


def read_versions(folder: Path) -> Versions:
    """Return the schema versions in the `versions.json` of a tuning's folder.

    The history is empty if the file is absent. Raises `WorkspaceError` if the file is damaged or too new.
    """
    try:
        content = json.loads((folder / FILE).read_bytes())
        if content["format"] > FORMAT:
            raise WorkspaceError(f"{folder / FILE} was written by a newer cleanlane. Upgrade cleanlane.")
        arrays = {name: np.array(cells, float).reshape(shape) for name, (shape, cells) in content["arrays"].items()}
        return from_plain(Versions, content["history"], arrays)
    except FileNotFoundError:
        return Versions()
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        remedy = "Restore it from a copy, or delete it to have the changes found again."
        raise WorkspaceError(f"{folder / FILE} is damaged ({type(error).__name__}: {error}). {remedy}") from None


def write_versions(folder: Path, versions: Versions) -> None:
    """Atomically replace the `versions.json` in a tuning's folder with these schema versions."""
    arrays: Arrays = {}
    content = {"format": FORMAT, "history": to_plain(versions, arrays)}
    content["arrays"] = {
        name: (array.shape, [None if math.isnan(cell) else cell for cell in array.ravel().tolist()])
        for name, array in arrays.items()
    }
    replace_file(folder / FILE, json.dumps(content).encode())


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Lock a tuning's folder for the duration of the block, so that no other process writes `versions.json`.

    A running service and `cleanlane schema` may both want to write that file.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
