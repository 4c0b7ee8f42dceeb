"""The errors that a user can mend. Each message names the place, the cause and the remedy."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class CleanlaneError(Exception):
    """The root of every error that cleanlane raises on purpose."""


class InputError(CleanlaneError, ValueError):
    """A file, a batch or an argument cannot be used as it is."""


class TooLargeError(InputError):
    """A batch or a file is over one of the limits."""


class RowsError(InputError):
    """Some rows of a table cannot be read. The message is of the first."""

    def __init__(self, reasons: Mapping[int, str]) -> None:
        """`reasons` are by row, counted from 0."""
        super().__init__(f"row {min(reasons) + 1}, {reasons[min(reasons)]}")
        self.reasons = reasons


class AmbiguityError(InputError):
    """A cell can be read in two ways, and the user must say which. Its row is sound, so it is never skipped."""


class ForeignError(InputError):
    """A batch shares nothing with the schema of the stream that it was sent to."""


class WorkspaceError(CleanlaneError):
    """A workspace or a data folder is missing, damaged, or holds an invalid setting."""


class TuningWarning(UserWarning):
    """The sample may have been misunderstood, or the lanes may be of little use."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the name of a file in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def quoted(value: object, limit: int = 60) -> str:
    """A user's value, short and on one line, for use in a message."""
    text = str(value)
    return '"' + repr(text if len(text) <= limit else text[:limit] + "...")[1:-1] + '"'


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    by_fold = {known_name.casefold(): known_name for known_name in names}
    if nearest := difflib.get_close_matches(name.casefold(), by_fold, n=1):
        return f"Did you mean {quoted(by_fold[nearest[0]])}?"
    return f"Choose from {', '.join(map(quoted, names[:12]))}{', ...' if len(names) > 12 else '.'}"
