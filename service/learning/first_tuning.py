"""Tunes a kind of device for the first time, once enough of its readings have passed through unchecked."""

import time
from collections.abc import Sequence

import numpy as np

from cleanlane.errors import InputError
from cleanlane.evolution.device_kinds import DeviceKind, kinds_among, name_for, rows_of_kind, senders_in
from cleanlane.evolution.sorting import Sorter
from cleanlane.evolution.tracker import Tracker
from cleanlane.schema.inference.schema_search import Hints
from cleanlane.tuning.report.sample_description import in_words
from cleanlane.tuning.tuner import MIN_ROWS
from cleanlane.workspace.folder import SETTINGS_FILE, Workspace
from cleanlane.workspace.learned import Learned
from service.jobs.envelopes import sensor_of, sensors_by_row
from service.jobs.records import Job
from service.learning.background_tuning import put_in_force, sample_schema, tuned_on
from service.learning.retained_sample import RetainedSample, retained_sample
from service.learning.tasks import READINGS_TO_LEARN_FROM, Answer
from service.storage.retained import Retained

_LONGEST_WAIT = 14 * 86_400  # seconds, after which a slow kind of device is tuned on what there is


def tune_a_new_kind(workspace: Workspace, stores: Sequence[Retained], input: str) -> Answer:
    """Tune the first of an input's untuned kinds of device that has enough retained readings.

    Return an answer that names the new tuning. If no kind could be tuned, the answer says how many more rows to wait
    for, and any problem that the user must settle.
    """
    tuned = workspace.tuned_streams_of(input)
    sorter = Sorter({name: Tracker(stream, stores=False) for name, stream in tuned.items()}, is_learning=True)

    def is_of_no_tuned_kind(job: Job) -> bool:
        pieces = sorter.pieces(job.table, lambda: sensors_by_row(job.messages, len(job.table)))
        return all(piece.stream is None for piece in pieces)

    sample = retained_sample(stores, input, is_of_no_tuned_kind, are_untuned=True)
    if sample is None:
        return Answer(wanted=READINGS_TO_LEARN_FROM)
    kinds = kinds_among(senders_in(sample.table, list(map(sensor_of, sample.messages))))
    known = {name for stream in tuned.values() for name in stream.schema.names}
    question = ""
    for kind in kinds:
        if _rows_wanted(kind, sample) == 0:
            name = name_for(kind, input, known, workspace.streams) if input in tuned else input
            try:
                return _tune(workspace, name, input, kind, sample)
            except InputError as error:
                place = f"{workspace.path / SETTINGS_FILE}, under [streams.{input}]"
                question = question or f"{input} cannot be learned yet: {error} Its settings are in {place}."
    # Rows of all kinds arrive together, in about the shares that they have had so far.
    wanted = (_rows_wanted(kind, sample) * len(sample.table) / len(kind.rows) for kind in kinds)
    most = max(len(sample.table) // 4, MIN_ROWS) if question else max(len(sample.table), READINGS_TO_LEARN_FROM) * 100
    return Answer(rows=len(sample.table), wanted=int(min([most, *filter(None, wanted)])), question=question)


def _rows_wanted(kind: DeviceKind, sample: RetainedSample) -> int:
    """Return how many more rows a kind of device needs before it can be tuned, or 0 if it has enough.

    The kind's typical sensor needs 300 readings. "Typical" is the median over rows, so that a sensor with few rows
    delays nothing. If the sample has reached its size limit, or its first row arrived over 14 days ago, 20 rows in all
    are enough.
    """
    rows = len(kind.rows)
    if sample.is_full or time.time() - sample.received > _LONGEST_WAIT:
        return max(MIN_ROWS - rows, 0)
    counts = np.array([len(sender.rows) for sender in kind.senders if sender.sensor] or [rows])
    usual = np.median(counts.repeat(counts))  # the sensor of the middle row, so that a stray one delays nothing
    return max(int(rows * (READINGS_TO_LEARN_FROM / usual - 1)), 0)


def _tune(workspace: Workspace, name: str, input: str, kind: DeviceKind, sample: RetainedSample) -> Answer:
    settings = workspace.streams[input].settings
    messages = [sample.messages[row] for row in kind.rows.tolist()] if sample.messages else []
    hints = Hints(date_order=settings.date_order, timezone=settings.timezone)
    table, schema = sample_schema(rows_of_kind(sample.table, kind.rows), messages, hints)
    tuning = tuned_on(table, schema, name, settings)
    learned = Learned(rows=len(table), is_full=sample.is_full, holds_from=sample.received)
    if (version := put_in_force(workspace, tuning, learned, {} if schema.long else kind.when)) is None:
        return Answer()
    found = f"{len(table):,} rows. {in_words(schema)} {' '.join(f'Warning: {one}' for one in tuning.report.warnings)}"
    return Answer(news=f"{name} has its first tuning, {version}, from {found.strip()}", version=version)
