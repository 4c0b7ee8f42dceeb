"""The sensor state of one input, which is the health and the recent readings of each of its sensors.

An input is a source of batches: a Kafka topic, or the journal of what was posted to one HTTP route.
Snapshots are taken by Kafka partition, so that a partition's state can move with it to another `serve` process.
"""

import io
import logging
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cleanlane.errors import WorkspaceError
from cleanlane.labels.label import Labels
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.sequencer import SensorState, Sequencer
from cleanlane.slots import Saved
from cleanlane.stream_names import stream_of
from cleanlane.workspace.state import TunedStream
from service.jobs import frames
from service.settings.live import LiveConfig

log = logging.getLogger(__name__)

DAMAGE = (WorkspaceError, *frames.DAMAGE, EOFError, zipfile.BadZipFile)
_FRAME_BYTES = 16 * 2**20  # the size of a snapshot's frames, so that saving a large state takes little memory


class _Part(NamedTuple):
    """The saved health and recent readings of some sensors, as read from one frame (binary record) of a snapshot.

    `partition` is the input partition that the sensors report through. `version` identifies the fitted lanes that the
    state was kept for.
    """

    partition: int
    version: str  # the version of the lanes that the state was kept for
    keys: list[str]
    saved: Saved


class InputState:
    """Holds the health and the history of one input's sensors, separately for each of the input's streams.

    Only the thread that owns the input may use this object.
    """

    def __init__(self, config: LiveConfig, lanes_in_use: Callable[[str], Collection[str]] = lambda _: ()) -> None:
        """Create a state that knows no sensors yet.

        `lanes_in_use` takes a stream's name, and returns the version ids of the fitted lanes that its new batches can
        use: those of its current tuning, and any that were fitted again for changed columns. State that was kept for
        any other version of the lanes is freed.
        """
        self._config = config
        self._lanes_in_use = lanes_in_use
        self._streams: dict[str, _StreamState] = {}

    def advance(
        self, lanes: TunedStream, readings: Readings, schema: Schema, partitions: Sequence[int], labels: Labels
    ) -> Context:
        """Update the sensors' health and recent readings with the next batch, and return the context for cleaning it.

        The context holds the readings that each sensor sent before the batch, and the fault and flag that the health
        tests gave to each of the batch's cells.

        `partitions` holds the input partition of each row, or one partition for all rows.
        """
        return self._of(lanes.name).advance(lanes, readings, schema, partitions, labels)

    def snapshot(self, partition: int) -> Iterator[bytes]:
        """Yield the state of the sensors whose readings came through one partition, as serialized frames."""
        for state in self._streams.values():
            yield from state.snapshot(partition)

    def restore(self, partition: int, frame: bytes) -> None:
        """Load one frame of a partition's snapshot into the sensors' state.

        Call this method before the first batch. If several frames hold the same sensor, the last frame wins.
        """
        header, _, archives = frames.unpack(frame)
        for version, archive in zip(header["versions"], archives, strict=True):
            saved = dict(np.load(io.BytesIO(archive), allow_pickle=False))
            self._of(stream_of(version)).restore(_Part(partition, version, header["keys"], saved))

    def _of(self, stream: str) -> "_StreamState":
        if stream not in self._streams:
            self._streams[stream] = _StreamState(self._config, partial(self._lanes_in_use, stream))
        return self._streams[stream]


class _StreamState:
    """The health and the history of one stream's sensors, kept for each version of the lanes that is in use."""

    def __init__(self, config: LiveConfig, lanes_in_use: Callable[[], Collection[str]]) -> None:
        self._config = config
        self._lanes_in_use = lanes_in_use
        self._sequencer = Sequencer(open_state=self._open)
        self._keys: defaultdict[int, set[str]] = defaultdict(set)  # by partition
        self._restored: list[_Part] = []  # the restored parts whose lanes have had no batch yet
        self._last_version = ""

    def advance(
        self, lanes: TunedStream, readings: Readings, schema: Schema, partitions: Sequence[int], labels: Labels
    ) -> Context:
        settings = self._config.settings
        if len(set(partitions)) == 1:
            self._keys[partitions[0]].update(readings.keys)
        else:
            for row, key in zip(readings.first_table_rows.tolist(), readings.key_of_row.tolist(), strict=True):
                self._keys[partitions[row]].add(readings.keys[key])
        self._sequencer.max_bytes = settings.limits.max_state_bytes
        if lanes.version != self._last_version:
            self._last_version = lanes.version
            self._let_go_of_outdated(lanes)
        return self._sequencer.advance(lanes, readings, schema, settings.service.max_history_bytes, labels)

    def snapshot(self, partition: int) -> Iterator[bytes]:
        if not self._sequencer.states:  # no batch has come since they were restored
            yield from (_frame_of(*part[1:]) for part in self._restored if part.partition == partition)
            return
        remembered: set[str] = set()
        for version, state in self._sequencer.states.items():
            remembered.update(keys := state.remembered(self._keys[partition]))
            yield from frames_of(state, version, keys)
        self._keys[partition] = remembered

    def restore(self, part: _Part) -> None:
        self._restored.append(part)
        self._keys[part.partition].update(part.keys)

    def _open(self, lanes: TunedStream, max_bytes: int) -> SensorState:
        state = SensorState(lanes, max_bytes)
        own = [part for part in self._restored if part.version == lanes.version]
        self._restored = [part for part in self._restored if part.version != lanes.version]
        try:
            while own:  # each part is let go as soon as it is merged
                state.merge(own.pop(0).saved)
            for part in self._restored:  # the snapshot may be from before a new tuning
                state.take_over(part.saved)
        except DAMAGE as error:
            log.warning("%s: its sensors' stored state cannot be used, and starts anew: %s", lanes.name, error)
            self._restored = []
            return SensorState(lanes, max_bytes)
        return state

    def _let_go_of_outdated(self, lanes: TunedStream) -> None:
        """Move the sensors' health from lane versions that are no longer in use to `lanes`, and free the old state."""
        in_use = self._lanes_in_use()
        if lanes.version not in in_use:  # a batch from before a new tuning is being read again
            return
        state = self._sequencer.state(lanes)
        for version, outdated in list(self._sequencer.states.items()):
            if version not in in_use:
                state.take_over_from(outdated)
                self._sequencer.forget_lanes(version)
        self._restored = [part for part in self._restored if part.version in in_use]


def frames_of(state: SensorState, version: str, keys: list[str]) -> Iterator[bytes]:
    """Yield the state of the sensors in `keys` as snapshot frames of about 16 MiB at most.

    `state` must still remember each of those sensors. `version` is the version of the lanes that the state belongs to.
    """
    count = _FRAME_BYTES // state.bytes_for_a_key + 1
    for start in range(0, len(keys), count):
        some = keys[start : start + count]
        yield _frame_of(version, some, state.part(some))


def _frame_of(version: str, keys: list[str], saved: Saved) -> bytes:
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **saved)
    return frames.pack({"versions": [version], "keys": keys}, archive.getvalue())
