"""The sensors' state of an input topic. It is saved by partition, so that it can follow one to another owner."""

import io
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cleanlane.labels.label import Labels
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.sequencer import SensorState, Sequencer
from cleanlane.slots import Saved
from cleanlane.workspace.state import TunedStream
from service.jobs import frames
from service.settings.live import LiveConfig


class PartitionState:
    """A stream's intake thread advances it, while the source waits. Between offers the source has it to itself."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._sequencer = Sequencer(open_state=self._open)
        self._keys: defaultdict[int, set[str]] = defaultdict(set)  # by partition
        self._restored: defaultdict[str, list[Saved]] = defaultdict(list)  # by the version of lanes not yet opened
        self._unopened: defaultdict[int, dict[str, bytes]] = defaultdict(dict)  # the same as saved, by partition

    def advance(
        self, lanes: TunedStream, readings: Readings, schema: Schema, partitions: Sequence[int], labels: Labels
    ) -> Context:
        """Take in the next batch. `partitions` has that of each row, or one for them all."""
        settings = self._config.settings
        if len(set(partitions)) == 1:
            self._keys[partitions[0]].update(readings.keys)
        else:
            for row, key in zip(readings.first_table_rows.tolist(), readings.key_of_row.tolist(), strict=True):
                self._keys[partitions[row]].add(readings.keys[key])
        self._sequencer.max_bytes = settings.limits.max_state_bytes
        return self._sequencer.advance(lanes, readings, schema, settings.service.max_history_bytes, labels)

    def snapshot(self, partition: int) -> bytes:
        """The state of the sensors that a partition has brought, as a frame."""
        states = self._sequencer.states
        archives = {} if states else dict(self._unopened[partition])  # no batch has come since they were restored
        remembered: set[str] = set()
        for version, state in states.items():
            remembered.update(keys := state.remembered(self._keys[partition]))
            archive = io.BytesIO()
            np.savez(archive, allow_pickle=False, **state.part(keys))
            archives[version] = archive.getvalue()
        if states:
            self._keys[partition] = remembered
        return frames.pack({"versions": list(archives), "keys": list(self._keys[partition])}, *archives.values())

    def restore(self, partition: int, snapshot: bytes) -> None:
        """Before the first batch. Where snapshots share a sensor, the one that is restored last counts."""
        header, _, archives = frames.unpack(snapshot)
        for version, archive in zip(header["versions"], archives, strict=True):
            self._restored[version].append(np.load(io.BytesIO(archive), allow_pickle=False))
            self._unopened[partition][version] = archive
        self._keys[partition].update(header["keys"])

    def _open(self, lanes: TunedStream, max_bytes: int) -> SensorState:
        state = SensorState(lanes, max_bytes)
        for part in self._restored.pop(lanes.version, []):
            state.merge(part)
        for parts in self._restored.values():  # the snapshot may be from before a new tuning
            for part in parts:
                state.take_over(part)
        self._unopened.clear()
        return state
