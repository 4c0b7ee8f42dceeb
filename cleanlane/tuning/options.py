"""The user's options for a tuning, such as its time budget and its seed."""

import math
from dataclasses import dataclass

from cleanlane.errors import InputError, quoted, suggest
from cleanlane.plugins import load_steps
from cleanlane.steps import STEPS, Step
from cleanlane.workspace.folder import DEFAULT_STREAM, check_stream_name


@dataclass(frozen=True)
class Options:
    """The user's options for a tuning, which are validated when the object is created.

    `stream` is the stream's name. `budget` is the time for the tuning in seconds, and `evaluations` is a number of
    pipelines to try in place of that limit. `batch_rows` is the size of the batches that the lanes will get. `seed`
    seeds the search and the planted faults, and `scheduler` is the address of a Dask scheduler to search on. `steps`
    names the steps that every lane must have, and `flags` says whether a new stream gets flag columns.
    """

    stream: str = DEFAULT_STREAM
    budget: float = 60
    batch_rows: int = 500
    seed: int = 0
    scheduler: str | None = None
    # The number of pipelines to try, in place of a time limit. The budget then only says how much data is used.
    evaluations: int | None = None
    steps: tuple[str, ...] = ()  # the names of the steps that every lane must have
    flags: bool | None = None  # whether a new stream gets flags; None if the user has not said

    def __post_init__(self) -> None:
        check_stream_name(self.stream)
        if not 0 < self.budget < math.inf:
            raise InputError(f"the budget cannot be {self.budget}. Give a number of seconds above 0.")
        if self.batch_rows < 1:
            raise InputError(f"a batch cannot have {self.batch_rows} rows. Give 1 or more.")
        if self.seed < 0:
            raise InputError(f"the seed cannot be {self.seed}. Give 0 or more.")
        if self.evaluations is not None and self.evaluations < 1:
            raise InputError(f"the search cannot have {self.evaluations} evaluations. Give 1 or more.")
        load_steps()
        repairs = [name for name, step in STEPS.items() if issubclass(step, Step)]
        for name in self.steps:
            if name not in repairs:
                raise InputError(f"no step for measurements is named {quoted(name)}. {suggest(name, repairs)}")
