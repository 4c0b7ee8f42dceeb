"""A stream's versions as they stand, kept in step with their file and within their bound."""

import shutil
from collections.abc import Callable, Collection
from dataclasses import replace

from cleanlane.errors import WorkspaceError
from cleanlane.evolution.detection import first_version
from cleanlane.workspace.state import Stream
from cleanlane.workspace.versions import FILE, REFITS, Version, Versions, read_versions, sole_writer, write_versions

_SPARE_REFITS = 2  # that no version names any more, but queued jobs may


class Ledger:
    """Unless it `stores`, or where the folder cannot be written, changes last as long as the object."""

    def __init__(self, stream: Stream, *, stores: bool = True) -> None:
        self.stream, self._stores = stream, stores and stream.folder is not None
        self.trouble: str | None = None  # why changes are not being stored
        self._stamp: object = None
        self.history = Versions((first_version(stream.schema),))
        self.refresh()

    def refresh(self) -> None:
        """Take up what other processes have written."""
        if self.stream.folder is not None and (stamp := self._stamp_now()) != self._stamp:
            stored, self._stamp = read_versions(self.stream.folder), stamp
            self.history = stored if stored.versions else Versions((first_version(self.stream.schema),))

    def change(self, edit: Callable[[Versions], Versions], in_use: Collection[int] = ()) -> None:
        """Edit the latest history. Past the bound, versions `in_use` are the last to be forgotten."""
        if not self._stores or self.stream.folder is None:
            self.history = self._bounded(edit(self.history), in_use)
            return
        edited = None
        try:
            with sole_writer(self.stream.folder):
                self.refresh()
                self.history = edited = self._bounded(edit(self.history), in_use)
                write_versions(self.stream.folder, edited)
                self._stamp, self.trouble = self._stamp_now(), None
                self._remove_old_refits()
        except OSError as error:
            self.history = edited or self._bounded(edit(self.history), in_use)
            self.trouble = (
                f"schema versions cannot be stored in {self.stream.folder} ({error.strerror}), so they are "
                "forgotten at the end and nothing is refitted. Make the workspace writable."
            )

    def must_be_stored(self) -> None:
        """For a change that is worth nothing unless it lasts."""
        if self.trouble:
            raise WorkspaceError(self.trouble)

    def _bounded(self, history: Versions, in_use: Collection[int]) -> Versions:
        def worth(version: Version) -> tuple[bool, ...]:
            is_essential = version.number in (1, history.count)
            return is_essential, version.is_decided or version.is_rolled_back, version.number in in_use

        kept = {v.number for v in sorted(history.versions, key=worth)[-self.stream.settings.max_versions :]}
        versions = tuple(version for version in history.versions if version.number in kept)
        settings = self.stream.settings
        named = {name for check in self.stream.schema.checks for name in check.columns}
        named |= {*settings.columns, *settings.unique, *(n for v in versions for n in v.columns.values())}
        added = {one.name: one for one in history.added if one.name in named}
        return replace(history, versions=versions, added=tuple(added.values()))

    def _remove_old_refits(self) -> None:
        assert self.stream.folder is not None
        named = {version.lanes for version in self.history.versions}
        others = (folder for folder in self.stream.folder.glob(f"{REFITS}/[!.]*") if folder.name not in named)
        for folder in sorted(others, key=lambda folder: -folder.stat().st_mtime)[_SPARE_REFITS:]:
            shutil.rmtree(folder, ignore_errors=True)

    def _stamp_now(self) -> object:
        assert self.stream.folder is not None
        try:
            status = (self.stream.folder / FILE).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size
