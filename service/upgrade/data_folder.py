"""Upgrades a data folder of format 5 or older, by finishing its queued jobs and converting its sensor state.

Such a folder held whole jobs in a queue. It held the sensors' state as NumPy archives, plus a journal of later
readings.
"""

import logging
from pathlib import Path

import numpy as np

from cleanlane.errors import WorkspaceError
from cleanlane.schema.readings import Readings, Sources
from cleanlane.sequencer import SensorState
from service.intake.snapshots import compressed
from service.intake.state import DAMAGE, frames_of
from service.jobs import frames, wire
from service.jobs.records import JobKind
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig
from service.sinks.delivery import Delivery, Finished, OpenJob
from service.sinks.writing import reply_to
from service.storage.database import Database
from service.storage.journal import Journal
from service.storage.results import ResultStore
from service.workers.work import perform

log = logging.getLogger(__name__)


def is_outdated(database: Database) -> bool:
    """Return True if a data folder still has an earlier release's job queue, and so needs `upgrade_data_folder`."""
    return bool(database.query("SELECT 1 FROM sqlite_master WHERE name = 'old_queue'"))


def upgrade_data_folder(store: ResultStore, config: LiveConfig, labels: LiveLabels) -> None:
    """Finish the jobs that an earlier release queued in the data folder, and convert its sensor state to snapshots.

    If the process crashes midway, it is safe to call this function again.
    """
    database = store.database
    for (number,) in database.query("SELECT number FROM old_queue ORDER BY number"):
        _finish_job(number, store, config)
    old_snapshots = list(database.folder.glob("state/*/*.npz"))
    stored = {(file.parent.name, file.stem) for file in old_snapshots}
    stored.update(database.query("SELECT DISTINCT stream, version FROM old_journal"))
    for stream in {stream for stream, _ in stored} & config.workspace.streams.keys():
        versions = [version for own, version in stored if own == stream]
        parts = (frame for version in versions for frame in _old_state(database, config, labels, stream, version))
        Journal(database, stream).write_snapshot(0, compressed(parts))
    with database.write(flushed=True) as transaction:
        transaction.execute("DROP TABLE old_queue")
        transaction.execute("DROP TABLE old_journal")
    for file in old_snapshots:
        file.unlink()


def _finish_job(number: int, store: ResultStore, config: LiveConfig) -> None:
    sql = "SELECT frame FROM jobs JOIN batches USING (number) WHERE number = ? AND status = 'queued'"
    for (frame,) in store.database.query(sql, number):
        try:
            job = wire.decode_job(frame)
        except WorkspaceError as error:
            store.fail(number, str(error))
            return
        if job.ticket.kind is not JobKind.PROBE:
            reply = reply_to(job, perform(job, config, waited=0), None)
            finished = Finished(OpenJob(job.ticket, frame, store, number), reply.with_log())
            Delivery().store([finished])
            if trouble := store.database.trouble:
                raise WorkspaceError(trouble)
        if not job.ticket.is_batch:  # such a job had a record only while it was queued
            store.remove([number])


def _old_state(database: Database, config: LiveConfig, labels: LiveLabels, stream: str, version: str) -> list[bytes]:
    """Convert a stream's old-format sensor state, for one version of its lanes, to a list of snapshot frames.

    The list is empty if those lanes are no longer kept, or if the stored state is damaged.
    """
    lanes = config.lanes(stream, version)
    if lanes.version != version:
        return []
    state = SensorState(lanes, config.settings.limits.max_state_bytes)
    try:
        last_entry = _restore(state, database.folder / "state" / stream / f"{version}.npz")
        sql = "SELECT number, frame FROM old_journal WHERE version = ? AND number > ? ORDER BY number LIMIT 1"
        while rows := database.query(sql, version, last_entry):
            last_entry, frame = rows[0]
            state.advance(_readings_in(frame), lanes.schema, max_history_bytes=0, labels=labels.of(stream))
    except DAMAGE as error:
        log.warning("%s: its sensors' stored state cannot be used, and starts anew: %s", stream, error)
        return []
    return list(frames_of(state, version, state.remembered(state.keys)))


def _restore(state: SensorState, file: Path) -> int:
    """Load an old-format snapshot file into `state`, and return the number of the last journal entry it includes.

    Return 0 if the file does not exist.
    """
    if not file.exists():
        return 0
    with np.load(file, allow_pickle=False) as saved:
        state.restore(saved)
        return int(saved["last_entry"])


def _readings_in(entry: bytes) -> Readings:
    header, arrays, _ = frames.unpack(entry)
    values = arrays["values"]
    as_sent = values.copy()
    as_sent.put(arrays.get("ruled_out", []), arrays.get("ruled_out_values", []))
    return Readings(
        values=values,
        as_sent=as_sent,
        unreadable=np.zeros(values.shape, dtype=bool),
        times=arrays.get("times"),
        key_of_row=arrays["key_of_row"],
        keys=header["keys"],
        sources=Sources(*arrays["sources"]) if "sources" in arrays else None,
    )
