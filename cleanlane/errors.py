"""The errors that a user can fix, and helpers for writing their messages.

Each message names the place, the cause and the remedy.
"""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class CleanlaneError(Exception):
    """The base class of every error that cleanlane raises on purpose.

    Examples
    --------
    >>> import cleanlane
    >>> import pandas as pd
    >>> try:
    ...     cleanlane.tune(pd.DataFrame({"celsius": [20.0, 20.1]}), budget=0)
    ... except cleanlane.CleanlaneError as error:
    ...     print(error)
    the budget cannot be 0. Give a number of seconds above 0.
    """


class InputError(CleanlaneError, ValueError):
    """An error that says that a file, a batch or an argument cannot be used as it is.

    It is also a `ValueError`.

    Examples
    --------
    >>> import cleanlane
    >>> import pandas as pd
    >>> cleanlane.tune(pd.DataFrame({"celsius": [20.0, 20.1, 20.2]}))
    Traceback (most recent call last):
        ...
    cleanlane.errors.InputError: 3 rows are too few to learn from. Give 20 at least; thousands are better.
    """


class TooLargeError(InputError):
    """An error that says that a batch or a file exceeds one of the size limits."""


class RowsError(InputError):
    """An error that says that some rows of a table cannot be read.

    The message describes only the first such row. The attribute `reasons` has the reason for each of the rows.
    """

    def __init__(self, reasons: Mapping[int, str]) -> None:
        """Build the error from `reasons`, which maps each unreadable row's position, from 0, to its reason."""
        super().__init__(f"row {min(reasons) + 1}, {reasons[min(reasons)]}")
        self.reasons = reasons


class AmbiguityError(InputError):
    """An error that says that a cell, such as a date, can be read in two ways, and the user must choose.

    Nothing is wrong with the cell's row, so the row is never skipped as an unreadable row may be.
    """


class ForeignError(InputError):
    """An error that says that a batch has none of the measured columns of the stream that it was sent to.

    No column matches by name or by values, so the batch probably belongs to another stream.
    """


class WorkspaceError(CleanlaneError):
    """An error that says that a workspace or a data folder is missing, is damaged, or has an invalid setting.

    Examples
    --------
    >>> import tempfile
    >>> import cleanlane
    >>> with tempfile.TemporaryDirectory() as empty_folder:
    ...     try:
    ...         cleanlane.load(empty_folder)
    ...     except cleanlane.WorkspaceError:
    ...         print("This folder is no workspace.")
    This folder is no workspace.
    """


class TuningWarning(UserWarning):
    """A warning from `tune` that the sample may have been misread, or that the lanes may be of little use.

    Examples
    --------
    This sample has no time column. A filter turns the warning about that into an error.

    >>> import warnings
    >>> import cleanlane
    >>> import numpy as np
    >>> import pandas as pd
    >>> sample = pd.DataFrame({"celsius": (20 + np.sin(np.arange(600) / 10)).round(1)})
    >>> with warnings.catch_warnings(action="error", category=cleanlane.TuningWarning):
    ...     cleanlane.tune(sample, budget=1, evaluations=1)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
        ...
    cleanlane.errors.TuningWarning: no time was found, so a gap in time cannot be seen...
    """


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, such as a file's name, in front of the message of any `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def quoted(value: object, limit: int = 60) -> str:
    """Return a user's value in double quotes and on one line, for use in an error message.

    A value of more than `limit` characters is cut short.
    """
    text = str(value)
    return '"' + repr(text if len(text) <= limit else text[:limit] + "...")[1:-1] + '"'


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence for an error message that suggests the known name closest to a mistyped `name`.

    If no known name is close, the sentence lists up to twelve of the known names.
    """
    names = list(known)
    by_fold = {known_name.casefold(): known_name for known_name in names}
    if nearest := difflib.get_close_matches(name.casefold(), by_fold, n=1):
        return f"Did you mean {quoted(by_fold[nearest[0]])}?"
    return f"Choose from {', '.join(map(quoted, names[:12]))}{', ...' if len(names) > 12 else '.'}"
