"""Keeps a stream's history of schema versions in step with its file, and within the `max_versions` setting."""

import shutil
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from cleanlane.errors import WorkspaceError
from cleanlane.evolution.detection import first_version
from cleanlane.workspace.state import TunedStream
from cleanlane.workspace.versions import FILE, REFITS, Version, Versions, read_versions, sole_writer, write_versions

_SPARE_REFITS = 2  # This many refits are kept after no version names them, because queued jobs still may.


class VersionStore:
    """Reads and edits a stream's stored history of schema versions, which other processes may be editing too.

    `history` holds the versions as they were last read or edited. If `stores` is False, or the stream's folder cannot
    be written, edits are kept only in memory. After a failed write, `trouble` holds a message for the user.
    """

    def __init__(self, stream: TunedStream, *, stores: bool = True) -> None:
        self.stream = stream
        self.history = self._first_history()
        self.trouble: str | None = None  # why changes are not being stored
        self._stores = stores
        self._file_identity: tuple[int, ...] | None = None  # The file's identity when it was last read or written.
        self.refresh()

    def refresh(self) -> None:
        """Reload `history` from the stream's file of schema versions, if another process has changed that file."""
        folder = self.stream.folder
        if folder is None:
            return
        identity = _identity(folder / FILE)
        if identity != self._file_identity:
            stored = read_versions(folder)
            self.history = stored if stored.versions else self._first_history()
            self._file_identity = identity

    def change(self, edit: Callable[[Versions], Versions], in_use: Collection[int] = ()) -> None:
        """Apply the function `edit` to the latest history of schema versions, and store the result.

        The file is locked and read again first, so that another process's edits are not lost. Versions beyond the
        `max_versions` setting are dropped, and those whose numbers are `in_use` are kept in preference to unused ones.
        A failed write sets `trouble` instead of raising, and the edit is then kept in memory.
        """
        folder = self.stream.folder
        if not self._stores or folder is None:
            self.history = self._bounded(edit(self.history), in_use)
            return
        is_edited = False
        try:
            with sole_writer(folder):
                self.refresh()
                self.history = self._bounded(edit(self.history), in_use)
                is_edited = True
                self._write(folder)
        except OSError as error:
            if not is_edited:
                self.history = self._bounded(edit(self.history), in_use)
            self.trouble = (
                f"schema versions cannot be stored in {folder} ({error.strerror}), so they are "
                "forgotten at the end and nothing is refitted. Make the workspace writable."
            )

    def must_be_stored(self) -> None:
        """Raise `WorkspaceError` if the last change to the schema versions could not be written to their file.

        Call this after a change that is worth nothing unless it lasts, such as a user's decision or a refit.
        """
        if self.trouble:
            raise WorkspaceError(self.trouble)

    def _first_history(self) -> Versions:
        return Versions(versions=(first_version(self.stream.schema),))

    def _write(self, folder: Path) -> None:
        write_versions(folder, self.history)
        self._file_identity = _identity(folder / FILE)
        self.trouble = None
        self._remove_old_refits(folder)

    def _bounded(self, history: Versions, in_use: Collection[int]) -> Versions:
        """Return the schema history cut down to at most `max_versions` versions, without unneeded fingerprints.

        The first and the newest version are kept before all others. Then come versions in which the user has confirmed
        or rejected a rename, or which the user has rolled back. Next are those whose numbers are in `in_use`, and then
        the rest, newest first. An added column's fingerprint, the statistical summary by which it is recognised after a
        rename, is kept only if a remaining version, a setting or a check names that column.
        """

        def priority(version: Version) -> tuple[bool, ...]:
            is_first_or_newest = version.number in (1, history.count)
            is_settled_by_user = version.is_decided or version.is_rolled_back
            return is_first_or_newest, is_settled_by_user, version.number in in_use

        settings = self.stream.settings
        kept = {version.number for version in sorted(history.versions, key=priority)[-settings.max_versions :]}
        versions = tuple(version for version in history.versions if version.number in kept)

        named = {*settings.columns, *settings.unique}
        named.update(name for check in self.stream.schema.checks for name in check.columns)
        named.update(name for version in versions for name in version.columns.values())
        latest_prints = {one.name: one for one in history.added if one.name in named}
        return replace(history, versions=versions, added=tuple(latest_prints.values()))

    def _remove_old_refits(self, folder: Path) -> None:
        named = {version.lanes for version in self.history.versions}
        unused = [refit for refit in folder.glob(f"{REFITS}/[!.]*") if refit.name not in named]
        newest_first = sorted(unused, key=lambda refit: refit.stat().st_mtime, reverse=True)
        for refit in newest_first[_SPARE_REFITS:]:
            shutil.rmtree(refit, ignore_errors=True)


def _identity(file: Path) -> tuple[int, ...] | None:
    """Return a file's inode, modification time and size, or None if there is no such file.

    The tuple changes whenever the file is replaced.
    """
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
