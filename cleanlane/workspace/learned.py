"""The note that `serve --learn` leaves in the folder of each tuning that it makes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cleanlane.errors import WorkspaceError

FORMAT = 1
LEARNED_FILE = "learned.json"


@dataclass(frozen=True)
class Learned:
    """What a tuning was learned from."""

    rows: int  # in its sample
    is_full: bool  # whether that was as large as a sample gets
    holds_from: float  # in seconds since 1970. The results that were received since then are to be cleaned with it

    def to_bytes(self) -> bytes:
        """Return the content of its file."""
        return json.dumps({"format": FORMAT, **vars(self)}).encode()

    @classmethod
    def read(cls, folder: Path | None) -> Self | None:
        """Return the note in a tuning's folder, or None if a user has made the tuning."""
        if folder is None or not (file := folder / LEARNED_FILE).exists():
            return None
        try:
            fields = json.loads(file.read_bytes())
            if fields.pop("format") > FORMAT:
                raise WorkspaceError(f"{file} was written by a newer cleanlane. Upgrade cleanlane.")
            return cls(**fields)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise WorkspaceError(f"{file} is damaged ({error}). Restore it from a copy, or delete it.") from None
