"""Records a stream's saved tunings: when each was made, and when each was put in force.

A tuning is in force while it is the one that the stream is cleaned with.
"""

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
    """A record of one saved tuning: when it was saved, and each time that it was put in force.

    A tuning is in force while it is the one that the stream is cleaned with. `version` is the name of the tuning's
    folder. The times are in seconds since 1970.
    """

    version: str
    saved: float
    in_force_from: list[float] = field(default_factory=list)  # empty for a candidate that was never in force


@dataclass
class KeptTunings:
    """The list of a stream's saved tunings, oldest first, which is stored in `<stream>.tunings.json`.

    The list does not say which tuning is in force now. Only `cleanlane.toml` does.
    """

    file: Path
    tunings: list[Kept]

    @classmethod
    def read(cls, folder: Path, stream: str, current: str) -> Self:
        """Read the list of a stream's saved tunings from `folder`, which holds one subfolder for each tuning.

        Tunings whose subfolders are gone are left out. `current` is the name of the tuning that is in force. If the
        list lacks that tuning, it is added, with the time at which its subfolder was written. Raises `WorkspaceError`
        if the list's file, `<stream>.tunings.json`, is damaged or was written by a newer cleanlane.
        """
        file = folder / f"{stream}.tunings.json"
        try:
            content = json.loads(file.read_bytes()) if file.exists() else _NO_RECORD
            if content["format"] > FORMAT:
                raise WorkspaceError(f"{file} was written by a newer cleanlane. Upgrade cleanlane.")
            tunings = [Kept(**fields) for fields in content["tunings"]]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise WorkspaceError(f"{file} is damaged ({error}). Restore it from a copy, or delete it.") from None
        # A recorded version is trusted only if it names a real subfolder, because `write` deletes folders by these
        # names.
        present = {own.name: own for own in folder.iterdir() if own.is_dir()} if folder.exists() else {}
        record = cls(file, [kept for kept in tunings if kept.version in present])
        if current in present and current not in record.versions:
            written = present[current].stat().st_mtime
            record.tunings.append(Kept(current, written, [written]))
        return record

    @property
    def versions(self) -> list[str]:
        """The version names of the saved tunings, oldest first."""
        return [kept.version for kept in self.tunings]

    def before(self, current: str) -> str | None:
        """Return the version to roll back to: the newest tuning before `current` that has ever been in force.

        Returns None if there is no such tuning.
        """
        older = self.tunings[: self.versions.index(current)]
        return next((kept.version for kept in reversed(older) if kept.in_force_from), None)

    def note(self, version: str, *, goes_into_force: bool) -> None:
        """Add a tuning to the list if it is new, and with `goes_into_force`, record that it is in force from now.

        Nothing is stored until `write` is called.
        """
        if version not in self.versions:
            self.tunings.append(Kept(version, time.time()))
        if goes_into_force:
            self.tunings[self.versions.index(version)].in_force_from.append(time.time())

    def write(self, in_use: set[str], most_others: int) -> None:
        """Store the list of tunings, and delete the surplus tunings with their folders.

        The versions in `in_use` always stay, and so do up to `most_others` other tunings. Those that were saved or put
        in force longest ago are deleted first.
        """
        others = [kept for kept in self.tunings if kept.version not in in_use]
        others.sort(key=lambda kept: max([kept.saved, *kept.in_force_from]), reverse=True)
        gone = others[most_others:]
        self.tunings = [kept for kept in self.tunings if kept not in gone]
        replace_file(self.file, json.dumps({"format": FORMAT, "tunings": list(map(vars, self.tunings))}).encode())
        for kept in gone:
            shutil.rmtree(self.file.parent / kept.version, ignore_errors=True)
