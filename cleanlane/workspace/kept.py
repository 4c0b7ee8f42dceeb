"""The record of a stream's tunings: when each was made, and when it was in force."""

import json
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from cleanlane.errors import WorkspaceError
from cleanlane.workspace.files import replace_file

FORMAT = 1
_NO_RECORD: dict[str, Any] = {"format": FORMAT, "tunings": []}


@dataclass
class Kept:
    """One tuning, whose folder is named by its version. Times are in seconds since 1970."""

    version: str
    saved: float
    in_force_from: list[float] = field(default_factory=list)  # none for a candidate


@dataclass
class KeptTunings:
    """Oldest first. `cleanlane.toml` alone says which is in force."""

    file: Path
    tunings: list[Kept]

    @classmethod
    def read(cls, folder: Path, stream: str, current: str) -> Self:
        """`folder` has the tunings' own. A `current` one that the record lacks counts from when it was written."""
        file = folder / f"{stream}.tunings.json"
        try:
            content = json.loads(file.read_bytes()) if file.exists() else _NO_RECORD
            if content["format"] > FORMAT:
                raise WorkspaceError(f"{file} was written by a newer cleanlane. Upgrade cleanlane.")
            tunings = [Kept(**fields) for fields in content["tunings"]]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise WorkspaceError(f"{file} is damaged ({error}). Restore it from a copy, or delete it.") from None
        # Only a name that the folder lists is believed, since such folders get deleted.
        present = {own.name: own for own in folder.iterdir() if own.is_dir()} if folder.exists() else {}
        record = cls(file, [kept for kept in tunings if kept.version in present])
        if current in present and current not in record.versions:
            written = present[current].stat().st_mtime
            record.tunings.append(Kept(current, written, [written]))
        return record

    @property
    def versions(self) -> list[str]:
        """Oldest first."""
        return [kept.version for kept in self.tunings]

    def before(self, current: str) -> str | None:
        """The newest one that is older than the current one, and has been in force."""
        older = self.tunings[: self.versions.index(current)]
        return next((kept.version for kept in reversed(older) if kept.in_force_from), None)

    def note(self, version: str, *, goes_into_force: bool) -> None:
        """A new tuning, or a kept one that comes back."""
        if version not in self.versions:
            self.tunings.append(Kept(version, time.time()))
        if goes_into_force:
            self.tunings[self.versions.index(version)].in_force_from.append(time.time())

    def write(self, in_use: set[str], most_others: int) -> None:
        """Store the record, and delete all but so many tunings beside those in use. Those longest unused go first."""
        others = [kept for kept in self.tunings if kept.version not in in_use]
        others.sort(key=lambda kept: max([kept.saved, *kept.in_force_from]), reverse=True)
        gone = others[most_others:]
        self.tunings = [kept for kept in self.tunings if kept not in gone]
        replace_file(self.file, json.dumps({"format": FORMAT, "tunings": list(map(vars, self.tunings))}).encode())
        for kept in gone:
            shutil.rmtree(self.file.parent / kept.version, ignore_errors=True)
