"""Tunes a stream again on its recent readings, and switches only if the new tuning does better on them."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cleanlane.health.episodes import Episode
from cleanlane.health.records import LASTING
from cleanlane.io.table import Patch, Table
from cleanlane.schema.inference.schema_search import Hints
from cleanlane.schema.model import Schema
from cleanlane.tuning.retuning_trial import trial_of
from cleanlane.workspace.folder import Workspace
from cleanlane.workspace.labels import entries_by_stream, labels_of
from cleanlane.workspace.learned import Learned
from cleanlane.workspace.settings import with_settings
from service.jobs.envelopes import TIME_COLUMN
from service.learning.background_tuning import put_in_force, sample_schema, tuned_on
from service.learning.retained_sample import retained_sample
from service.learning.tasks import READINGS_TO_LEARN_FROM, Answer, Task
from service.storage.retained import Retained

GROWTH = 2  # a tuning that was learned from a small sample is made again when there are so many times its rows
_LIKE_A_SEASON = "offset", "gain", "drift", "out_of_step"  # the faults that a new season may be taken for


def tune_again(workspace: Workspace, stores: Sequence[Retained], task: Task) -> Answer:
    """Tune a stream again if that is due, and put the new tuning in force if it beats the current one.

    A new tuning is due in three cases. The task names stale columns, in which most sensors have left the range that the
    current tuning's sample showed. Or the current tuning was learned from a small sample, and the service now keeps
    twice as many rows, or enough for a sample of the largest size. Or the stream is a long table (one row for each
    value), and has quantities that the current tuning lacks.

    Return an answer that says what was done, or how many more rows to wait for.
    """
    present = workspace.stream(task.stream)
    sample = retained_sample(stores, task.stream, lambda _: True, are_untuned=False)
    if sample is None:
        return Answer(wanted=READINGS_TO_LEARN_FROM)
    rows = len(sample.table)
    learned = Learned.read(present.folder)
    rows_to_grow = GROWTH * learned.rows - rows if learned and not learned.is_full else None
    has_grown = rows_to_grow is not None and (rows_to_grow <= 0 or sample.is_full)
    if not (task.stale or has_grown or present.schema.long):
        return Answer(rows, rows_to_grow or rows)

    whole, schema = sample_schema(sample.table, sample.messages, _hints_from(present.schema, sample.table))
    has_new_quantities = bool(schema.long and schema.number_names - present.schema.number_names)
    if not (task.stale or has_grown or has_new_quantities):
        return Answer(rows, rows_to_grow or rows)
    faults = _not_of_the_season(sample.open_faults, task.stale, len(present.sensors))
    table, has_older_fault = _without(whole, schema, faults)
    if _has_a_column_without_values(table, schema, faults):
        return Answer(
            rows, rows, f"{present.name} is not tuned again while one of its columns has only faulty readings."
        )

    table, schema = sample_schema(table, (), _hints_from(schema, table))
    entries = entries_by_stream(workspace)[present.name]
    tuning = tuned_on(table, schema, present.name, present.settings, [entry.row for entry in entries])
    under_the_settings = with_settings(schema, present.settings, added={*schema.names, *schema.number_names})
    new = replace(tuning.stream, schema=under_the_settings, version="new")
    before, after = (trial_of(stream, table, labels_of(entries), present) for stream in (present, new))
    outcome = f"On the last {rows:,} rows, the new tuning {after}. The old one {before}."
    if not after.beats(before, knows_more=has_grown or has_new_quantities):
        wanted = max(rows // 4, READINGS_TO_LEARN_FROM) if task.stale else rows
        return Answer(rows, wanted, f"{present.name} keeps its tuning. {outcome}")
    # A second look at the sample could not know of a fault that began before it.
    learned = Learned(rows, sample.is_full, holds_from=time.time() if has_older_fault else sample.received)
    if (version := put_in_force(workspace, tuning, learned, {})) is None:
        return Answer()
    undo = f"To go back to {present.version}, run: cleanlane tunings rollback --stream {present.name}"
    return Answer(news=f"{present.name} now has the tuning {version}. {outcome} {undo}", version=version)


def _hints_from(schema: Schema, table: Table) -> Hints:
    """Return schema hints that preserve a stream's key, time and shape (wide or long) when it is tuned again.

    The stream's readings then keep their identity under the new tuning.
    """
    names = schema.locate(table)
    time = schema.time
    has_time = time and all(name in names for name in time.columns) and time.columns != (TIME_COLUMN,)
    return Hints(
        key=[names[name] for name in schema.series_columns] if names.keys() >= set(schema.series_columns) else None,
        time=[names[name] for name in time.columns] if time and has_time else (),
        date_order=time.date_order if time else None,
        timezone=time.zone if time else None,
        value=names.get(schema.long.value) if schema.long else None,
        is_wide=schema.long is None and bool(schema.measurements),
    )


def _not_of_the_season(faults: Sequence[Episode], stale: Sequence[str], sensors: int) -> list[Episode]:
    """Return the ongoing faults whose readings should be kept out of a new tuning's sample.

    The result is `faults` without two groups, whose readings stay in the sample. One group is the faults of missing
    values. The other is the offset, gain, drift and out-of-step faults of a `stale` column, if that column has more of
    them than half the number of `sensors`. A stale column is one in which most sensors have left the range of the old
    tuning's sample, so such widespread faults point to a new season and not to broken sensors.
    """
    like_a_season = [fault for fault in faults if fault.fault in _LIKE_A_SEASON and fault.column in stale]
    counts = Counter(fault.column for fault in like_a_season)
    shared = [fault for fault in like_a_season if 2 * counts[fault.column] > sensors]
    return [fault for fault in faults if fault not in shared and fault.fault != "missing"]


def _without(table: Table, schema: Schema, faults: Sequence[Episode]) -> tuple[Table, bool]:
    """Return the table with these faults' cells emptied, and whether any fault may have begun before the table.

    A fault's cells are those of its sensor and column, from its start on. A fault counts as possibly older than the
    table if the table has fewer than 48 (`LASTING`) of its sensor's readings before the fault's start.
    """
    readings = schema.read(table)
    emptied: dict[str, set[int]] = {}
    has_older_fault = False
    for fault in faults:
        if readings.times is not None and fault.column in schema.lines and fault.key in readings.keys:
            is_own = readings.key_of_row == readings.keys.index(fault.key)
            has_older_fault |= bool(np.count_nonzero(is_own & (readings.times < fault.start)) < LASTING)
            rows = readings.table_rows[schema.lines[fault.column], is_own & (readings.times >= fault.start)]
            emptied.setdefault(schema.long.value if schema.long else fault.column, set()).update(
                rows[rows >= 0].tolist()
            )
    patches = {
        name: Patch(np.array(sorted(rows), np.int64), np.full(len(rows), np.nan)) for name, rows in emptied.items()
    }
    return table.patched(patches), has_older_fault


def _has_a_column_without_values(table: Table, schema: Schema, faults: Sequence[Episode]) -> bool:
    """Return whether any column with one of these faults has fewer than `LASTING` values left to learn from.

    The faults' cells must already have been emptied in `table`.
    """
    values = schema.read(table).values
    lines = {schema.lines[fault.column] for fault in faults if fault.column in schema.lines}
    return any(np.count_nonzero(~np.isnan(values[line])) < LASTING for line in lines)
