"""The schemas that a stream has come in since it was tuned, and the file in its folder that holds them."""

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
    """The three ways in which a schema changes."""

    ADD = "ADD"
    DELETE = "DELETE"
    RENAME = "RENAME"


@dataclass(frozen=True)
class Change:
    """One change. A column is known in the workspace by the first name that it had."""

    operation: Operation
    column: str  # as it is now sent; for a deleted one, the workspace's name
    old: str | None = None  # the workspace's name for a renamed one
    is_doubtful: bool = False
    has_new_unit: bool = False
    informs: tuple[str, ...] | None = None  # the columns that an added one helps to clean; None until that is tried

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
        """The name by which the steps know the column."""
        return self.column if self.old is None else self.old

    @property
    def is_followed(self) -> bool:
        """Whether this is a rename after which the steps clean the column as before."""
        return self.old is not None and not (self.is_doubtful or self.has_new_unit)

    def in_effect(self) -> list["Change"]:
        """The change as the steps see it. A rename that is not followed is one column deleted and another added."""
        if self.old is None or self.is_followed:
            return [self]
        added = Change(Operation.ADD, self.column, informs=() if self.is_doubtful else self.informs)
        return [Change(Operation.DELETE, self.old), added]


@dataclass(frozen=True)
class Name:
    """A column of a version."""

    sent: str
    ours: str


@dataclass(frozen=True)
class Version:
    """One set of columns, and what cleans it. The first is the sample's."""

    number: int
    names: tuple[Name, ...]
    time: float = 0.0
    parent: int = 0
    changes: tuple[Change, ...] = ()  # from its parent
    rows: int = 0  # that those were found by
    unsettled: tuple[Change, ...] = ()  # the doubtful renames, its ancestors' too
    date_order: DateOrder | None = None  # where its dates prove one, and the sample's did not
    lanes: str = ""  # the folder of its refitted lanes, if it has any
    refitted_on: int = 0  # how many of its rows the last refit had
    outcome: str = ""  # of that refit, in words
    is_decided: bool = False  # by the user, so that later rows do not overrule it
    is_rolled_back: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """The workspace's name for each one that is sent. Rolled back, it follows none of its own renames."""
        undone = {change.column for change in self.changes if self.is_rolled_back}
        return {name.sent: name.sent if name.sent in undone else name.ours for name in self.names}

    @property
    def is_provisional(self) -> bool:
        """Whether its new columns were judged by so few rows that more may change the verdict."""
        is_open = not (self.is_decided or self.is_rolled_back or self.refitted_on) and self.rows < _ENOUGH_TO_JUDGE
        return is_open and any(change.operation is not Operation.DELETE for change in self.changes)

    @property
    def questions(self) -> tuple[Change, ...]:
        """What the user is asked to settle."""
        return () if self.is_rolled_back else self.unsettled


@dataclass(frozen=True)
class Versions:
    """A stream's versions, oldest first, and the fingerprints of the columns that came after tuning."""

    versions: tuple[Version, ...] = ()
    added: tuple[Fingerprint, ...] = field(default=(), compare=False)
    count: int = 1  # of all that there have been

    def get(self, number: int) -> Version | None:
        """The version of this number, if it is still kept."""
        return next((version for version in self.versions if version.number == number), None)

    def with_version(self, version: Version) -> "Versions":
        """With this one added, or in place of its number."""
        kept = {other.number: other for other in (*self.versions, version)}
        return replace(self, versions=tuple(kept.values()), count=max(self.count, version.number))


def read_versions(folder: Path) -> Versions:
    """What is stored in a stream's folder."""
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
    """Replace the file in one step."""
    arrays: Arrays = {}
    content = {"format": FORMAT, "history": to_plain(versions, arrays)}
    content["arrays"] = {
        name: (array.shape, [None if math.isnan(cell) else cell for cell in array.ravel().tolist()])
        for name, array in arrays.items()
    }
    replace_file(folder / FILE, json.dumps(content).encode())


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Inside, no other process writes the file: a service and `cleanlane schema` may both want to."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
