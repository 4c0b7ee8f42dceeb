"""Results go to standard output; progress and notes to standard error. Users' text is never read as markup."""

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

results = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
notes = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def print_json(content: object) -> None:
    """Print one object."""
    print(orjson.dumps(content, option=orjson.OPT_INDENT_2).decode())


def printable(text: object) -> str:
    """Text without the control characters that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A plain table. A heading that starts with ">" is of a column set to the right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(
            printable(heading.lstrip(">")), justify="right" if heading.startswith(">") else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*map(printable, row))
    return grid


def duration(seconds: float | None) -> str:
    """A time in the unit that suits it."""
    if seconds is None or not math.isfinite(seconds):
        return "unbounded"
    return f"{1000 * seconds:.3g} ms" if abs(seconds) < 0.9995 else f"{seconds:.4g} s"


def write_output(path: Path, content: bytes) -> None:
    """Write a file, whole or not at all; `-` is standard output."""
    with output(path) as file:
        file.write(content)


@contextmanager
def output(path: Path) -> Iterator[IO[bytes]]:
    """The same, for writing bit by bit. The file takes its place only when the block ends well."""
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
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Give a file in a folder that exists.") from None
