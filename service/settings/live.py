"""The workspace and its settings, taken up again whenever `cleanlane.toml` changes."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cleanlane.errors import CleanlaneError, WorkspaceError
from cleanlane.schema.model import Schema
from cleanlane.stream_names import STATE_NAME, input_of
from cleanlane.workspace.database_url import anchored
from cleanlane.workspace.folder import SETTINGS_FILE, Workspace, kept_lanes, open_workspace
from cleanlane.workspace.state import TunedStream
from service.jobs.records import Ticket
from service.settings.loading import load_settings
from service.settings.tables import Settings

log = logging.getLogger(__name__)

_VERSIONS_KEPT = 32
_LONG_RETENTION = 30 * 86_400  # seconds. An hourly sensor has been frozen for two days before that is sure


class LiveConfig:
    """What is in force. Read `workspace` and `settings` afresh for each batch.

    Tuning replaces the file last and in one step, so watching it alone is enough to see a new tuning.
    """

    def __init__(self, path: Path, lane: str | None = None, text: str | None = None, into: str | None = None) -> None:
        """`text` stands in for the file at first: a restarted worker gets the last that was valid.

        `into` is the URL of a database for all streams, in place of their own.
        """
        self._into = into
        self.path = path
        self.lane = lane
        self._stamp = None if text else stamp_of(self.path / SETTINGS_FILE)  # of the file when it was last read
        self._last_seen = self._stamp  # and when it was last looked at
        self._versions: dict[tuple[str, tuple[tuple[str, ...], ...]], TunedStream] = {}
        self.fetch: Callable[[str], Mapping[str, bytes] | None] = lambda _: None
        """Gives the files of fitted lanes that are not in this machine's workspace."""
        self.refusal: str | None = None  # why the file as it now stands is not in force
        workspace = open_workspace(path, text)
        self._adopt(workspace, load_settings(workspace, lane))

    def refresh(
        self, prepare: Callable[[Workspace, Settings], None] = lambda *_: None, *, at_once: bool = False
    ) -> bool:
        """Take up a changed file if it is valid and `prepare` raises nothing. Returns whether it was taken up.

        Unless `at_once`, the file must be the same on two calls running, so that one half written is passed over.
        """
        stamp = stamp_of(self.path / SETTINGS_FILE)
        is_settled = stamp == self._last_seen
        self._last_seen = stamp
        if stamp == self._stamp or not (at_once or is_settled):
            return False
        self._stamp = stamp
        try:
            workspace = open_workspace(self.path)
            settings = load_settings(workspace, self.lane)
            if gone := set(self.workspace.streams) - set(workspace.streams):
                raise WorkspaceError(f"the stream {gone.pop()} is in use. Restart to remove it.")
            prepare(workspace, settings)
        except CleanlaneError as error:
            self.refusal = f"the changed settings were refused, and the old ones stay: {error}"
            return False
        self.refusal = None
        self._adopt(workspace, settings)
        return True

    def database_of(self, stream: str) -> str | None:
        """Return the URL of the database that a stream's readings are written into, if it has one."""
        return self._databases.get(stream)

    def has_second_passes(self, stream: str) -> bool:
        """Return whether a stream's batches that took a faster lane are cleaned again."""
        setting = self.settings.service.second_passes
        return stream in self._databases if setting is None else setting

    @property
    def retention_seconds(self) -> float:
        """For how long results are retained. Unless it is set, that is longer with a database, or to learn from."""
        settings = self.settings.service
        is_default = "retention_seconds" not in settings.model_fields_set
        return _LONG_RETENTION if is_default and (self._databases or settings.learn) else settings.retention_seconds

    def stream(self, ticket: Ticket) -> TunedStream:
        """The stream as a job was queued under it, from memory, the workspace or the broker; or else as it is now."""
        version = ticket.stream_version
        aliases = tuple(map(tuple, ticket.aliases))
        if held := self._versions.get((version, aliases)):
            return held
        plain = self._versions.get((version, ())) or self.lanes(ticket.stream, version)
        aliased = plain.with_aliases(aliases) if aliases else plain
        # Other threads read the dictionary, so it is replaced and not changed.
        recent = dict(list(self._versions.items())[-_VERSIONS_KEPT:])
        self._versions = recent | {(version, ()): plain, (version, aliases): aliased}
        return aliased

    def schema(self, ticket: Ticket) -> Schema:
        """The same for writing out a result, which must not fail: a stream that is gone has no columns."""
        return self.stream(ticket).schema if ticket.stream in self.workspace.streams else Schema(())

    def lanes(self, name: str, version: str) -> TunedStream:
        """The lanes of a stream's tuning or refit; or the stream as it is now, if those are no longer kept."""
        name = name if name in self.workspace.streams else input_of(name)  # a worker's copy may lack a new kind
        tuned = self.workspace.stream(name)
        if version == tuned.version or not re.fullmatch(STATE_NAME, version):
            return tuned
        with suppress(WorkspaceError):
            if kept := kept_lanes(self.workspace, name, version):
                return kept
        if files := self.fetch(version):
            return tuned.refitted(version, files)
        log.warning("the lanes %s are no longer kept, so their jobs get those of the present tuning", version)
        return tuned

    def _adopt(self, workspace: Workspace, settings: Settings) -> None:
        # Earlier tunings stay, for their queued jobs. Refits were read under the old settings, and are read again.
        earlier = [held for (version, _), held in self._versions.items() if held.folder and held.version == version]
        tunings = [*(held for held in earlier if not held.schema.aliases), *workspace.streams.values()]
        self._versions = {(held.version, ()): held for held in tunings[-len(workspace.streams) - _VERSIONS_KEPT :]}
        urls = {name: self._into or workspace.streams[input_of(name)].settings.into for name in workspace.streams}
        self._databases = {name: anchored(url, self.path) for name, url in urls.items() if url}
        self.workspace = workspace
        self.settings = settings


def stamp_of(file: Path) -> tuple[int, ...]:
    """What changes when a file does."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size
