"""The workspace and its settings, taken up again whenever `cleanlane.toml` changes."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

from cleanlane.errors import CleanlaneError, WorkspaceError
from cleanlane.tables.schema import Schema
from cleanlane.workspace.folder import SETTINGS_FILE, Workspace, open_workspace
from cleanlane.workspace.state import Stream
from service.settings import Settings, load_settings

_VERSIONS_KEPT = 8


class LiveConfig:
    """What is in force. Read `workspace` and `settings` afresh for each batch.

    Tuning replaces the file last and in one step, so watching it alone is enough to see a new tuning.
    """

    def __init__(self, path: Path, lane: str | None = None, text: str | None = None) -> None:
        """`text` stands in for the file at first: a restarted worker gets the last that was valid."""
        self.path, self.lane = path, lane
        self._stamp = self._settling = None if text else self._stamp_now()
        self._versions: OrderedDict[str, Stream] = OrderedDict()
        self.refusal: str | None = None  # why the file as it now stands is not in force
        workspace = open_workspace(path, text)
        self._adopt(workspace, load_settings(workspace, lane))

    def refresh(
        self, prepare: Callable[[Workspace, Settings], None] = lambda *_: None, *, at_once: bool = False
    ) -> bool:
        """Take up a changed file if it is valid and `prepare` raises nothing. Returns whether it was taken up.

        Unless `at_once`, the file must be the same on two calls running, so that one half written is passed over.
        """
        stamp, settling = self._stamp_now(), self._settling
        self._settling = stamp
        if stamp == self._stamp or not (at_once or stamp == settling):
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

    def stream(self, name: str, version: str) -> Stream:
        """The stream as a job was queued under it, if that tuning is still held; otherwise as it is now."""
        return self._versions.get(version) or self.workspace.stream(name)

    def schema(self, name: str, version: str) -> Schema:
        """The same for writing out a result, which must not fail: a stream that is gone has no columns."""
        return self.stream(name, version).schema if name in self.workspace.streams else Schema(())

    def _adopt(self, workspace: Workspace, settings: Settings) -> None:
        for stream in workspace.streams.values():
            self._versions[stream.version] = stream
            self._versions.move_to_end(stream.version)
        while len(self._versions) > len(workspace.streams) + _VERSIONS_KEPT:
            self._versions.popitem(last=False)
        self.workspace, self.settings = workspace, settings

    def _stamp_now(self) -> tuple[int, ...]:
        try:
            status = (self.path / SETTINGS_FILE).stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size
