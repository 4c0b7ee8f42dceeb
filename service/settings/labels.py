"""Holds the labels that are in force in `serve`, and reloads them whenever `labels.csv` changes.

A label is a stored verdict: a user's statement about a sensor and a period, such as that its readings are sound.
"""

import logging
import threading
import time
from typing import NamedTuple

from cleanlane.errors import CleanlaneError
from cleanlane.labels.label import NO_LABELS, Labels
from cleanlane.labels.rows import LabelEntry
from cleanlane.workspace.folder import Workspace
from cleanlane.workspace.labels import LABELS_FILE, entries_by_stream, labels_of
from service.settings.live import LiveConfig, stamp_of

log = logging.getLogger(__name__)

_SETTLING_SECONDS = 0.05  # how long the file must stay unchanged, so that a half-written file is not read
_MOST_WAITS = 20


class _InForce(NamedTuple):
    """A snapshot of the user's verdicts in force, with the state of `labels.csv` and the workspace at that time.

    The snapshot is outdated once the file's inode, modification time or size differs, or the workspace is reloaded.
    """

    stamp: tuple[int, ...]  # the file's stamp and the `workspace`, as they were when the file was last read
    workspace: Workspace
    entries: dict[str, list[LabelEntry]]  # `entries` and `labels` are keyed by stream
    labels: dict[str, Labels]


class LiveLabels:
    """Gives a running service the user's current verdicts on sensors, reloading `labels.csv` when that file changes.

    Every access checks the file, so a new verdict holds for the very next batch. If the changed file is invalid, the
    old verdicts stay and `refusal` says why. Any thread may use this object.
    """

    def __init__(self, config: LiveConfig) -> None:
        """Read the workspace's `labels.csv`, and raise `CleanlaneError` if that file is invalid."""
        self.refusal: str | None = None  # why the file as it now stands is not in force
        self._config = config
        self._file = config.path / LABELS_FILE
        self._lock = threading.Lock()
        self._in_force = self._read(stamp_of(self._file))

    def of(self, stream: str) -> Labels:
        """Return the labels (the user's verdicts) now in force for a stream, which are empty if it has none."""
        return self._current().labels.get(stream, NO_LABELS)

    def entries(self) -> dict[str, list[LabelEntry]]:
        """Return each stream's current labels (the user's verdicts), each paired with its row of `labels.csv`."""
        return self._current().entries

    def _current(self) -> _InForce:
        if self._is_outdated():
            with self._lock:
                if self._is_outdated():
                    self._take_up(self._settled_stamp())
        return self._in_force

    def _is_outdated(self) -> bool:
        return self._in_force.stamp != stamp_of(self._file) or self._in_force.workspace is not self._config.workspace

    def _settled_stamp(self) -> tuple[int, ...]:
        stamp = self._in_force.stamp
        for _ in range(_MOST_WAITS):
            if stamp == (stamp := stamp_of(self._file)):
                break
            time.sleep(_SETTLING_SECONDS)
        return stamp

    def _take_up(self, stamp: tuple[int, ...]) -> None:
        try:
            self._in_force = self._read(stamp)
            self.refusal = None
        except CleanlaneError as error:
            self._in_force = self._in_force._replace(stamp=stamp, workspace=self._config.workspace)
            self.refusal = f"the changed verdicts were refused, and the old ones stay: {error}"
            log.error("%s", self.refusal)

    def _read(self, stamp: tuple[int, ...]) -> _InForce:
        workspace = self._config.workspace
        entries = entries_by_stream(workspace)
        return _InForce(stamp, workspace, entries, {stream: labels_of(own) for stream, own in entries.items()})
