"""Writes the output files of `cleanlane clean`. Each file is written whole, or not at all."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa

from cleanlane.errors import InputError, located
from cleanlane.health.episodes import EPISODE_FIELDS
from cleanlane.io.formats import format_of_name, name_of
from cleanlane.io.parts import PartWriter
from cleanlane.io.table import Record
from cleanlane.pipeline.changelog.records import report_table
from service.cli import terminal
from service.cli.files.parts import CleanedPart
from service.cli.files.paths import FileTask

_EPISODE_TYPES = dict.fromkeys(EPISODE_FIELDS, pa.string()) | {"readings": pa.int64(), "ongoing": pa.bool_()}


def make_folders(task: FileTask) -> None:
    """Create the folders that a task's cleaned rows and change log go into, if those folders do not exist."""
    for path in filter(None, (task.rows, task.log)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{path.parent} cannot be made: {error.strerror}. Give another folder.") from None


def write_parts(task: FileTask, first: CleanedPart, later: Iterable[CleanedPart]) -> None:
    """Write the cleaned rows and the change log of one input file, part by part.

    The log file is completed first: if the output overwrites the input, the old values must already be safe.
    """
    with ExitStack() as stack:
        rows = PartWriter(stack.enter_context(terminal.output(task.rows)), first.format) if task.rows else None
        log = PartWriter(stack.enter_context(terminal.output(task.log)), format_of_name(task.log)) if task.log else None
        for part in chain([first], later):
            with located(name_of(task.file)):
                if log and part.log is not None:
                    log.write(part.log)
                if rows and part.rows is not None:
                    rows.write(part.rows)
        if log:
            log.finish()
        if rows:
            rows.finish()


def write_episodes(episodes: list[Record], file: IO[bytes], path: Path) -> None:
    """Write episodes (lasting faults) as a table to an open file, in the format that the suffix of `path` names."""
    format = format_of_name(path)
    writer = PartWriter(file, format)
    writer.write(report_table(episodes, _EPISODE_TYPES, format))
    writer.finish()
