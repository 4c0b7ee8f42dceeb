"""Provides the commands' output: consoles, tables, and files that are written whole or not at all.

Results go to standard output, and progress and notes go to standard error. Text from users is never read as Rich
markup.
"""

import errno
import math
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import orjson
from rich import box
from rich.console import Console
from rich.table import Table

from cleanlane.errors import InputError
from service.cli import NO_ROOM

_PIPED_WIDTH = 160  # so that a table in a file or a pipe is not folded

results = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
notes = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def print_json(content: object) -> None:
    """Print a value to standard output as one indented JSON document."""
    print(orjson.dumps(content, option=orjson.OPT_INDENT_2).decode())


def printable(text: object) -> str:
    """Return the text with its control characters escaped, so that a terminal does not act on them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """Return a plain Rich table of these rows. A heading that starts with ">" aligns its column to the right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        is_right = heading.startswith(">")
        grid.add_column(printable(heading.lstrip(">")), justify="right" if is_right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(printable, row))
    return grid


def duration(seconds: float | None) -> str:
    """Return a number of seconds as text in ms or s, or "unbounded" if the number is None or not finite."""
    if seconds is None or not math.isfinite(seconds):
        return "unbounded"
    rounds_to_under_a_second = abs(seconds) < 0.9995
    return f"{1000 * seconds:.3g} ms" if rounds_to_under_a_second else f"{seconds:.4g} s"


def write_output(path: Path, content: bytes) -> None:
    """Write bytes to a file, whole or not at all. The path `-` means standard output."""
    with output(path) as file:
        file.write(content)


@contextmanager
def output(path: Path) -> Iterator[IO[bytes]]:
    """Open a binary file for a `with` block, and replace `path` with it only if the block ends without an error.

    The path `-` means standard output. Standard output, a pipe and a device are written to directly.
    """
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device, which cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name}.partial")
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        if error.errno in (errno.EPIPE, *NO_ROOM):  # the block may write other outputs too, so `main` reports these
            raise
        raise InputError(f"{path} cannot be written: {error.strerror}. Give a file in a folder that exists.") from None
