"""Reads and writes `learned.json`, the note that `serve --learn` leaves in each tuning that it makes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cleanlane.errors import WorkspaceError

FORMAT = 1
LEARNED_FILE = "learned.json"


@dataclass(frozen=True)
class Learned:
    """A note that `serve --learn` stores with a tuning, on the sample's size and on which batches to clean again.

    `rows` is the size of the sample, and `is_full` says that the sample had reached the largest size allowed. Batches
    that were received at or after `holds_from`, in seconds since 1970, are to be cleaned with this tuning.
    """

    rows: int  # the number of rows in the tuning's sample
    is_full: bool  # whether the sample had reached the largest size allowed
    holds_from: float  # in seconds since 1970. The results that were received since then are to be cleaned with it

    def to_bytes(self) -> bytes:
        """Return the note as the content of a `learned.json` file."""
        return json.dumps({"format": FORMAT, **vars(self)}).encode()

    @classmethod
    def read(cls, folder: Path | None) -> Self | None:
        """Return the note from `learned.json` in a tuning's folder, or None if there is no such file.

        A tuning that a user has made has no note. Raises `WorkspaceError` if the file is damaged or too new.
        """
        if folder is None or not (file := folder / LEARNED_FILE).exists():
            return None
        try:
            fields = json.loads(file.read_bytes())
            if fields.pop("format") > FORMAT:
                raise WorkspaceError(f"{file} was written by a newer cleanlane. Upgrade cleanlane.")
            return cls(**fields)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise WorkspaceError(f"{file} is damaged ({error}). Restore it from a copy, or delete it.") from None
