"""What the user says about a tuning."""

import math
from dataclasses import dataclass

from cleanlane.errors import InputError
from cleanlane.workspace.folder import DEFAULT_STREAM, check_stream_name


@dataclass(frozen=True)
class Options:
    """How to tune."""

    stream: str = DEFAULT_STREAM
    budget: float = 60
    batch_rows: int = 500
    seed: int = 0
    scheduler: str | None = None

    def __post_init__(self) -> None:
        check_stream_name(self.stream)
        if not 0 < self.budget < math.inf:
            raise InputError(f"the budget cannot be {self.budget}. Give a number of seconds above 0.")
        if self.batch_rows < 1:
            raise InputError(f"a batch cannot have {self.batch_rows} rows. Give 1 or more.")
        if self.seed < 0:
            raise InputError(f"the seed cannot be {self.seed}. Give 0 or more.")
