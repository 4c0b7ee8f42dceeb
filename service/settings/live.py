"""Holds a running service's workspace and settings, and reloads them when `cleanlane.toml` changes."""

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


class LiveConfig:
    """The workspace and the settings in force in a running service, which `refresh` reloads from `cleanlane.toml`.

    A reload replaces `workspace` and `settings`, so read those attributes afresh for each batch. A tuning replaces the
    settings file last and in one step, so watching that file alone is enough to see a new tuning.
    """

    def __init__(self, path: Path, lane: str | None = None, text: str | None = None, into: str | None = None) -> None:
        """Open the workspace at `path`, and load its settings.

        `lane` pins every worker to one lane. `text` is used in place of the settings file at first, so that a restarted
        worker gets the last valid settings. `into` is the URL of a database for all streams, which overrides their own.
        """
        self._into = into
        self.path = path
        self.lane = lane
        self._stamp = None if text else stamp_of(self.path / SETTINGS_FILE)  # the file's stamp when last read
        self._last_seen = self._stamp  # the file's stamp when last checked
        self._versions: dict[tuple[str, tuple[tuple[str, ...], ...]], TunedStream] = {}
        self.fetch: Callable[[str], Mapping[str, bytes] | None] = lambda _: None
        """Gives the files of fitted lanes that are not in this machine's workspace."""
        self.refusal: str | None = None  # why the file as it now stands is not in force
        workspace = open_workspace(path, text)
        self._adopt(workspace, load_settings(workspace, lane))

    def refresh(
        self, prepare: Callable[[Workspace, Settings], None] = lambda *_: None, *, at_once: bool = False
    ) -> bool:
        """Reload the workspace and its settings if the settings file has changed, and return whether that was done.

        `prepare` is called with the new workspace and settings before they are adopted. If the file is invalid, or
        `prepare` raises a `CleanlaneError`, the old settings stay and `refusal` says why.

        Unless `at_once` is set, the file must be the same on two calls in a row, so that a half-written file is
        skipped.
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
        """Return the URL of the database that a stream's readings are written into, or None if the stream has none."""
        return self._databases.get(stream)

    def has_second_passes(self, stream: str) -> bool:
        """Return whether a stream's batches that took a faster lane are later cleaned again on `thorough`.

        Unless the setting `second_passes` decides, that is so for the streams that have a database.
        """
        setting = self.settings.service.second_passes
        return stream in self._databases if setting is None else setting

    def stream(self, ticket: Ticket) -> TunedStream:
        """Return a job's stream with the tuning that the job was queued under, and with the job's column aliases.

        An alias is the name that a renamed column is now sent under. The job's tuning is looked for in memory, then in
        the workspace, and then on the Kafka broker. If it is found nowhere, the stream's current tuning is used.
        """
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
        """Return the schema that a job was queued under, for writing out the job's result.

        Writing a result must not fail, so a stream that no longer exists gives a schema with no columns.
        """
        return self.stream(ticket).schema if ticket.stream in self.workspace.streams else Schema(())

    def lanes(self, name: str, version: str) -> TunedStream:
        """Return the stream `name` with its lanes as they were fitted in the tuning or refit whose id is `version`.

        A refit fits the lanes again for changed columns. Lanes that are not in the workspace are fetched from the Kafka
        broker, if the service runs on Kafka. If they are no longer kept anywhere, the stream is returned with its
        current tuning.
        """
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
    """Return a fingerprint that changes whenever a file does: its inode, modification time and size.

    The fingerprint is an empty tuple if the file is missing or cannot be examined.
    """
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size
