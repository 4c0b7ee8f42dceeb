"""Decides which files `cleanlane clean` reads, and where the results of each file go."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cleanlane.errors import InputError
from cleanlane.io.formats import Format

_READ_AS_CSV = (".tsv", ".txt", ".dat", ".xlsx")  # the endings of tables that are not written in their own format


@dataclass(frozen=True)
class FileTask:
    """One input file to clean, with the output paths for its cleaned rows and for its change log."""

    file: Path
    rows: Path | None  # None if the cleaned rows only go into a database
    log: Path | None


def task_for_file(file: Path, out: Path | None, changes: Path | None, health: Path | None) -> FileTask:
    """Return the task for cleaning a single file.

    Raises `InputError` if the `--changes` or `--health` report would overwrite the input, the cleaned output or the
    other report.
    """
    for option, path in {"--changes": changes, "--health": health}.items():
        if path is not None and path.resolve() in (out and out.resolve(), file.resolve()):
            raise InputError(f"{option} {path} would overwrite the data. Give it a file of its own.")
    if changes and health and changes.resolve() == health.resolve():
        raise InputError(f"--changes and --health both name {changes}. Give each a file of its own.")
    return FileTask(file, out, changes)


def tasks_for_folder(
    folder: Path, out: Path | None, changes: Path | None, health: Path | None
) -> tuple[list[FileTask], list[Path]]:
    """Return a cleaning task for each table file in and below a folder, and a list of the files left out.

    The tasks are sorted by path. A file is left out if it is empty or if its suffix is not a table's. Hidden files and
    the command's own outputs are in neither list. Raises `InputError` if there is no table, or if an output could
    overwrite the data or another output.
    """
    if str(out) == "-":
        raise InputError(f"{folder} is a folder. Give --out a folder for the cleaned files.")
    if changes and out and changes.resolve() == out.resolve():
        raise InputError(f"--out and --changes both name {out}. Give each a folder of its own.")
    for option, path in {"--out": out, "--changes": changes}.items():
        if path and (path.is_file() or folder.resolve().is_relative_to(path.resolve())):
            raise InputError(f"{option} {path} could overwrite the data. Give it a folder of its own.")

    results = [path.resolve() for path in (out, changes, health) if path]
    tasks = []
    left_out = []
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if is_hidden or not file.is_file() or any(map(file.resolve().is_relative_to, results)):
            continue
        written = _name_of_result(name)
        if written and file.stat().st_size:
            tasks.append(FileTask(file, out and out / written, changes and changes / written.with_suffix(".csv")))
        else:
            left_out.append(file)
    if not tasks:
        raise InputError(f"{folder} has no tables. Give a folder of CSV, JSON, Parquet or .xlsx files.")
    _check_for_clashes(tasks, health)
    return tasks, left_out


def _name_of_result(name: Path) -> Path | None:
    """Return the name for an input file's cleaned copy, or None if the file's suffix is not a table's.

    A `.gz` suffix is dropped, and a format that cleanlane reads but does not write becomes `.csv`.
    """
    if name.suffix.lower() == ".gz":
        name = name.with_suffix("")
    ending = name.suffix.lower()
    if any(ending in format.codec.suffixes for format in Format):
        return name
    return name.with_suffix(".csv") if ending in _READ_AS_CSV else None


def _check_for_clashes(tasks: list[FileTask], health: Path | None) -> None:
    written = [health, *(path for task in tasks for path in (task.rows, task.log))]
    for path, count in Counter(path.resolve() for path in written if path).items():
        if count > 1:
            raise InputError(f"two results would both be written to {path}. Rename one of their files.")
