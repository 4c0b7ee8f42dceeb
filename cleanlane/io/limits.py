"""Defines the limits on the size of a batch or a file.

Each limit is checked before the memory that it guards is allocated.
"""

from typing import Self

from pydantic import Field

from cleanlane.errors import TooLargeError
from cleanlane.validation import Section

_SMALLER = "Send smaller batches"
_CAUSE_AND_REMEDY = {
    "max_body_bytes": ("it is over {} bytes once unpacked", _SMALLER),
    "max_file_bytes": ("it takes over {} bytes once unpacked", "Split the file"),
    "max_rows": ("it has over {} rows", _SMALLER),
    "max_cells": ("it has over {} cells", _SMALLER),
    "max_keys": ("it has over {} keys", _SMALLER),
    "max_columns": ("it has over {} columns", "Leave some out"),
    "max_nesting": ("a row is nested over {} levels deep", "Flatten it"),
    "max_cell_bytes": ("a cell is over {} bytes long", "Shorten it"),
}
# How much of `max_file_bytes` a byte, a row and a cell each use up. A number takes eight bytes in memory.
_FILE_BYTES_PER_UNIT = {"max_body_bytes": 1, "max_rows": 8, "max_cells": 8}


class Limits(Section):
    """The limits on the size of a batch, as set in the `[limits]` table of `cleanlane.toml`.

    The methods check an amount against a limit, and build the error that tells the user what to do.
    """

    max_body_bytes: int = Field(default=32 * 2**20, gt=0)
    max_file_bytes: int = Field(default=4 * 2**30, gt=0)
    max_rows: int = Field(default=250_000, gt=0)
    max_cells: int = Field(default=5_000_000, gt=0)
    max_keys: int = Field(default=20_000, gt=0)
    max_state_bytes: int = Field(default=10**9, gt=0)
    max_columns: int = Field(default=2000, gt=0)
    max_nesting: int = Field(default=32, gt=0, le=200)
    max_cell_bytes: int = Field(default=2**20, gt=0, lt=2**31)

    def most(self, name: str) -> int:
        """Return the largest amount that the limit called `name`, such as "max_rows", allows."""
        return getattr(self, name)

    def check(self, name: str, amount: float) -> None:
        """Raise `TooLargeError` if `amount` is over the limit called `name`, such as "max_rows"."""
        if amount > self.most(name):
            raise self.refusal(name)

    def check_shape(self, rows: int, columns: int) -> None:
        """Raise `TooLargeError` if a table of this shape has too many columns, rows or cells."""
        if rows > self.max_rows or columns > self.max_columns or rows * columns > self.max_cells:
            self.check("max_columns", columns)
            self.check("max_rows", rows)
            self.check("max_cells", rows * columns)

    def refusal(self, name: str) -> TooLargeError:
        """Return the `TooLargeError` for exceeding the limit called `name`, without raising it.

        The message gives the limit's value, a remedy, and the setting that raises the limit.
        """
        cause, remedy = _CAUSE_AND_REMEDY[name]
        limit = f"{getattr(self, name):,}"
        settings = f"limits.{name} in cleanlane.toml, or CLEANLANE_LIMITS_{name.upper()}"
        return TooLargeError(f"{cause.format(limit)}. {remedy}, or raise {settings}.")


class FileLimits(Limits):
    """The size limits for a file, which may be far larger than a batch.

    The limits on a batch's bytes, rows and cells are all replaced by `max_file_bytes`. A row or a cell counts as eight
    bytes.
    """

    @classmethod
    def of(cls, limits: Limits) -> Self:
        """Return the limits for a file, built from the same settings as `limits`."""
        return cls(**limits.model_dump())

    def most(self, name: str) -> int:
        if name in _FILE_BYTES_PER_UNIT:
            return self.max_file_bytes // _FILE_BYTES_PER_UNIT[name]
        return super().most(name)

    def check_shape(self, rows: int, columns: int) -> None:
        self.check("max_columns", columns)
        self.check("max_cells", rows * columns)

    def refusal(self, name: str) -> TooLargeError:
        return super().refusal("max_file_bytes" if name in _FILE_BYTES_PER_UNIT else name)


DEFAULT_LIMITS = Limits()
