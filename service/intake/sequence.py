"""The sequencer of a stream's HTTP batches, with its state kept in the data folder.

Each batch's readings go into a journal, together with its job. After a restart the last snapshot is loaded and the
journal is replayed, so the stream goes on exactly as it would have.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cleanlane.errors import WorkspaceError
from cleanlane.labels.label import Labels
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.sequencer import SensorState, Sequencer
from cleanlane.workspace.state import TunedStream
from service.errors import UnavailableError
from service.settings.live import LiveConfig
from service.storage.state import DAMAGE, StateStore, encode_entry

log = logging.getLogger(__name__)

_LEAST_JOURNAL_BYTES = 8 * 2**20  # before a snapshot
_JOURNAL_OVER_STATE = 0.25  # with a large state: so that snapshots write at most four times what the journal does
_LEAST_ENTRY_BYTES = 8192  # a small batch takes as long to replay as one of this size


class _Unsaved(NamedTuple):
    lanes: TunedStream
    readings: Readings
    frame: bytes


@dataclass
class _Journal:
    """What is known of the entries under one set of lanes."""

    lanes: TunedStream
    last_entry: int = 0
    size: int = 0  # since the last snapshot, in bytes


class DurableSequencer:
    """For one thread. Call `advance` for each batch, `save` with their jobs, and then `settle` or `roll_back`."""

    def __init__(
        self,
        store: StateStore,
        config: LiveConfig,
        versions_in_use: Callable[[], Collection[str]],
        labels: Callable[[], Labels],
    ) -> None:
        """The stored state of lanes that are no longer in use is deleted. `labels` are for replaying the journal."""
        self._labels = labels
        self._store = store
        self._config = config
        self._versions_in_use = versions_in_use
        self._sequencer = Sequencer(open_state=self._load)
        self._journals: dict[str, _Journal] = {}  # by version
        self._unsaved: list[_Unsaved] = []
        self._saved: list[int] = []  # the numbers of those entries, from `save` on
        self._unanswered: dict[str, int] = {}  # loaded entries by their batch's id; its client may send it again

    @property
    def has_unsaved(self) -> bool:
        """Whether `save` has anything to write."""
        return bool(self._unsaved)

    def open(self, lanes: TunedStream) -> None:
        """Load the state under these lanes, unless it is in memory."""
        self._sequencer.max_bytes = self._config.settings.limits.max_state_bytes
        self._sequencer.state(lanes)

    def advance(
        self, lanes: TunedStream, readings: Readings, schema: Schema, batch: str | None, labels: Labels
    ) -> Context:
        """Take in the next batch, and return its history and health's verdicts.

        `batch` is its id, if a retry would have the same one.
        """
        self.open(lanes)
        if batch in self._unanswered:
            # A crash came between its entry and its job. The state must not take it twice.
            self._store.remove([self._unanswered.pop(batch)])
            self._sequencer.forget()
        elif not self._unsaved:
            self._snapshot_if_due(self._journals[lanes.version])
        try:
            max_history_bytes = self._config.settings.service.max_history_bytes
            context = self._sequencer.advance(lanes, readings, schema, max_history_bytes, labels)
        except Exception:
            self._sequencer.forget()  # it may be half advanced
            raise
        self._unsaved.append(_Unsaved(lanes, readings, encode_entry(readings, batch)))
        return context

    def save(self) -> None:
        """Write the journal entries of the batches since the last call, in the thread's transaction."""
        self._saved = [self._store.append(lanes.version, frame) for lanes, _, frame in self._unsaved]

    def settle(self) -> None:
        """What was saved is committed, and its jobs are queued."""
        for number, (lanes, _, frame) in zip(self._saved, self._unsaved, strict=True):
            journal = self._journals[lanes.version]
            journal.last_entry = number
            journal.size += max(len(frame), _LEAST_ENTRY_BYTES)
        self._unsaved = []
        self._saved = []

    def roll_back(self) -> None:
        """The batches since the last `settle` were refused after all. Go back to the stored state."""
        self._sequencer.forget()
        self._unsaved = []
        # On Kafka their entries were committed before the jobs failed. If the disk failed, they were not.
        with suppress(UnavailableError):
            self._store.remove(self._saved)
        self._saved = []

    def take_back_last(self) -> None:
        """The batch last taken in is refused after all. The others stay."""
        self._unsaved.pop()
        self._sequencer.forget()

    def _load(self, lanes: TunedStream, max_bytes: int) -> SensorState:
        """The snapshot, advanced by the journal and by the batches that are not in it yet."""
        stored = self._store.versions()
        try:
            state = self._replayed(lanes, max_bytes)
        except (WorkspaceError, *DAMAGE) as error:
            log.warning("%s: its sensors' stored state cannot be used, and starts anew: %s", lanes.name, error)
            self._store.clear(lanes.version)
            state = self._replayed(lanes, max_bytes)

        # The sensors bring their health along from other lanes. It is saved before the state of those is deleted.
        uncommitted = [unsaved.lanes.version for unsaved in self._unsaved]  # a new tuning can come within one commit
        outdated = stored.difference(self._versions_in_use(), uncommitted, [lanes.version])
        if earlier := outdated if lanes.version in stored else stored:
            for version in earlier:
                self._take_over(state, lanes.name, version, max_bytes)
            self._store.write_snapshot(lanes.version, state.saved(), self._journals[lanes.version].last_entry)
        for version in outdated:
            self._store.clear(version)
            self._journals.pop(version, None)
            self._sequencer.forget_lanes(version)  # a rollback may bring them back
        for unsaved in self._unsaved:
            if unsaved.lanes.version == lanes.version:
                state.advance(unsaved.readings, lanes.schema, max_history_bytes=0, labels=self._labels())
        return state

    def _take_over(self, state: SensorState, stream: str, version: str, max_bytes: int) -> None:
        """Give a state the health that was reached under other lanes, as far as those can still be read."""
        if version in self._sequencer.states:
            state.take_over_from(self._sequencer.states[version])
        elif (lanes := self._config.lanes(stream, version)).version == version:
            with suppress(WorkspaceError, *DAMAGE):
                state.take_over_from(self._replayed(lanes, max_bytes))

    def _replayed(self, lanes: TunedStream, max_bytes: int) -> SensorState:
        is_first_load = lanes.version not in self._journals
        state = SensorState(lanes, max_bytes)
        with self._store.snapshot(lanes.version) as (saved, last_entry):
            if saved is not None:
                state.restore(saved)
        journal = _Journal(lanes, last_entry)
        for entry in self._store.entries(lanes.version, after=last_entry):
            state.advance(entry.readings, lanes.schema, max_history_bytes=0, labels=self._labels())
            journal.last_entry = entry.number
            journal.size += max(entry.size, _LEAST_ENTRY_BYTES)
            if is_first_load and entry.batch:
                self._unanswered[entry.batch] = entry.number
        self._journals[lanes.version] = journal
        return state

    def _snapshot_if_due(self, journal: _Journal) -> None:
        """This is done before a batch and not after one, when the sources have had their answers."""
        state = self._sequencer.state(journal.lanes)
        if journal.size < max(_LEAST_JOURNAL_BYTES, _JOURNAL_OVER_STATE * state.nbytes):
            return
        journal.size = 0
        try:
            self._store.write_snapshot(journal.lanes.version, state.saved(), journal.last_entry)
        except OSError as error:
            log.warning("%s: cannot write a snapshot of its sensors' state: %s", journal.lanes.name, error)
        else:
            self._unanswered.clear()
