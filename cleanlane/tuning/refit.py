"""Refits a stream's lanes for a version of its schema with changed columns.

In the columns that were already tuned, the refit is used only where it lowers F, the share of the planted error that is
left.
"""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from cleanlane.errors import InputError
from cleanlane.evolution.adaptation import Adaptation, settled_columns
from cleanlane.evolution.store import VersionStore
from cleanlane.io.arrow_table import ColumnTable, joined_end_to_end
from cleanlane.io.csv.delimited import read_delimited
from cleanlane.io.table import Table, as_text
from cleanlane.pipeline.lane import CASCADE
from cleanlane.pipeline.pipelines import GONE
from cleanlane.schema.column import Kind
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.schema.model import Schema
from cleanlane.tuning.options import Options
from cleanlane.tuning.refit_trial import HeldOutBatches, combine
from cleanlane.tuning.sample.sensor_health import EarlierHealth
from cleanlane.tuning.timing import with_timed_lanes
from cleanlane.tuning.tuner import tune_stream
from cleanlane.workspace.state import TunedStream, write_state
from cleanlane.workspace.versions import REFITS, Change, Operation, Version, Versions

_HELD_OUT_SHARE = 0.3  # of the new rows
_MOST_HELD_OUT_ROWS = 3000


@dataclass(frozen=True)
class RefitResult:
    """The lanes that a refit for a changed schema has produced, and a sentence for the user on how it went."""

    stream: TunedStream | None  # None if the tuned lanes are as good, and there is no new column to clean
    improved: tuple[str, ...]  # the tuned columns that `thorough` now cleans better
    outcome: str


def refit_version(store: VersionStore, version: Version, rows: Table, seconds: float) -> RefitResult:
    """Refit a stream's lanes for a schema version, store the outcome with that version, and return it.

    `rows` are rows of that version, under the column names that they were sent with. `seconds` is the tuning budget. If
    the rows cannot be used, the reason is recorded as the outcome and no error is raised.
    """
    tuned = store.stream
    assert tuned.folder is not None
    try:
        result = refit(tuned, version, rows, seconds)
    except InputError as error:
        result = RefitResult(stream=None, improved=(), outcome=f"no refit: {error}")
    lanes = write_state(result.stream, tuned.folder / REFITS) if result.stream else version.lanes
    measurements = {column.name for column in result.stream.schema.measurements} if result.stream else set()

    def with_what_it_informs(change: Change) -> Change:
        if change.operation is Operation.DELETE:
            return change
        return replace(change, informs=result.improved if change.column in measurements else ())

    def adopt(history: Versions) -> Versions:
        current = history.get(version.number)
        if current is None or current.names != version.names:  # the user has decided since
            return history
        changes = tuple(map(with_what_it_informs, current.changes))
        return history.with_version(
            replace(current, changes=changes, lanes=lanes, refitted_on=len(rows), outcome=result.outcome)
        )

    store.change(adopt)
    store.must_be_stored()
    return result


def refit(tuned: TunedStream, version: Version, rows: Table, seconds: float) -> RefitResult:
    """Tune lanes for the columns of a schema version on `rows`, and combine them with the tuned lanes.

    The tuned lanes are those of `tuned`, the stream as it was tuned before its columns changed. They keep cleaning
    their own columns, except where the new lanes leave clearly less error on held-out rows. The result has no stream if
    the new lanes neither clean a new column nor improve an old one. `seconds` is the tuning budget.
    """
    adaptation = Adaptation.of(version, tuned, rows.names)
    rows = rows.renamed(adaptation.renames)
    rows = ColumnTable({name: as_text(rows.column(name)) for name in settled_columns(version) if name in rows.names})
    schema = _schema_of(rows, replace(adaptation.stream.schema, aliases=()))
    added = [column for column in schema.cleanable if column.name not in tuned.schema.names]

    # 1. Tune afresh, on all but the last rows.
    first_held_out = len(rows) - min(int(_HELD_OUT_SHARE * len(rows)), _MOST_HELD_OUT_ROWS)
    training: Table = rows.take(np.arange(first_held_out))
    if not any(column.kind is Kind.MEASUREMENT for column in added):  # the sample has all that matters
        training = _after_excerpt(tuned, training, schema)
    options = Options(stream=tuned.name, budget=seconds, batch_rows=tuned.lanes["fast"].batch_rows)
    fresh = tune_stream(training, schema, options, earlier=_earlier_health(tuned, schema)).stream

    # 2. Combine each tuned lane with its fresh counterpart, by how they do on the last rows.
    has_new_text = any(column in schema.texts for column in added)
    combined = {}
    with threadpool_limits(1):
        held_out = HeldOutBatches(rows.take(np.arange(first_held_out, len(rows))), fresh, options.batch_rows)
        for name, old in tuned.lanes.items():
            if name != CASCADE:
                new = fresh.lanes.get(name, fresh.lanes["thorough"])
                new = replace(new, name=name, text=new.text if has_new_text and new.text else old.text)
                combined[name] = combine(old, new, tuned.schema, schema, held_out)
        lanes = [fresh.lanes[CASCADE], *(one.lane for one in combined.values())]
        stream = with_timed_lanes(fresh, lanes, rows, options.batch_rows)

    # 3. Keep the result if it cleans more, or better.
    thorough = combined["thorough"]
    before, after = thorough.failure_before, thorough.failure_after
    if not added and not thorough.improved:
        outcome = f"the refit was no better, and the tuned lanes stay ({before:.3f} is their F on planted faults)"
        return RefitResult(stream=None, improved=(), outcome=outcome)
    outcome = f"refitted on {len(rows):,} rows. "
    if before:
        outcome += f"F on planted faults, tuned columns, thorough: {before:.3f} before, {after:.3f} after"
    else:
        outcome += "no F to compare"
    if added:
        outcome += f"; now also cleaned: {', '.join(column.name for column in added)}"
    return RefitResult(stream=replace(stream, prints=()), improved=thorough.improved, outcome=outcome)


def _schema_of(rows: Table, tuned: Schema) -> Schema:
    """Return the schema for a refit: the tuned columns as they were, and new columns as inferred from `rows`.

    A new column may take the place of a key or a time column that is gone.
    """
    keys = tuple(name for name in tuned.key_columns if name in rows.names)
    time = tuned.time if tuned.time and set(tuned.time.columns) <= set(rows.names) else None
    hints = Hints(keys, time.columns if time else (), date_order=time.date_order if time else None, is_wide=True)
    found = find_schema(rows, hints)
    columns = {column.name: column for column in (*found.columns, *tuned.columns) if column.name in rows.names}
    interval = tuned.interval
    if time is None or keys != tuned.key_columns:
        # A new column may stand in for a key or a time that has gone.
        if not keys and set(found.key_columns).isdisjoint(tuned.names):
            keys = found.key_columns
        if time is None and found.time and set(found.time.columns).isdisjoint(tuned.names):
            time = found.time
        interval = found.interval if time else None
    key = keys[0] if keys else None
    return replace(tuned, columns=tuple(columns.values()), key=key, more_keys=keys[1:], time=time, interval=interval)


def _after_excerpt(tuned: TunedStream, rows: Table, schema: Schema) -> Table:
    """Return the stored last rows of the tuning's sample followed by `rows`, as training data for a refit.

    If the new schema cannot read the stored rows, return `rows` alone.
    """
    excerpt = read_delimited(tuned.excerpt, tuned.schema.names)
    earlier = ColumnTable({name: excerpt.column(name) for name in schema.names if name in excerpt.names})
    try:
        schema.read(earlier)
    except InputError:
        return rows
    return joined_end_to_end([earlier, rows])


def _earlier_health(tuned: TunedStream, schema: Schema) -> EarlierHealth | None:
    if not tuned.health:
        return None
    line_of_name = {column.name: line for line, column in enumerate(schema.numbers)}
    lines = np.array([line_of_name.get(column.name, GONE) for column in tuned.schema.numbers], dtype=np.int64)
    return EarlierHealth(profile=tuned.health, current_lines=lines)
