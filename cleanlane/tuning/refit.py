"""Tuning again for a schema version, and keeping of the result only what lowers F."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from cleanlane.arrays import Floats, Ints
from cleanlane.errors import InputError
from cleanlane.evolution.adaptation import Adaptation, settled_columns
from cleanlane.evolution.ledger import Ledger
from cleanlane.health.monitor import Monitor
from cleanlane.lane.lane import CASCADE, Lane
from cleanlane.lane.pipelines import PlainPipeline, RefitPipeline
from cleanlane.steps.faults import FAULTS, loss, plant
from cleanlane.tables.columns import ColumnTable, joined_end_to_end
from cleanlane.tables.delimited import read_delimited
from cleanlane.tables.profile import Hints, find_schema
from cleanlane.tables.schema import Kind, Schema
from cleanlane.tables.table import Table, as_text
from cleanlane.tuning.objective import HARM
from cleanlane.tuning.options import Options
from cleanlane.tuning.sample import Sample
from cleanlane.tuning.tuner import timed, tune_stream
from cleanlane.workspace.state import TunedStream, write_state
from cleanlane.workspace.versions import REFITS, Operation, Version, Versions

_HELD_OUT, _MOST_HELD_OUT = 0.3, 3000  # of the new rows: neither the tuned lanes nor the refit have seen these
_CELLS_SCORED = 120_000
_TAUGHT = np.array([fault.is_taught for fault in FAULTS], dtype=np.float64)  # the others would only hide a gain
_CLEAR_GAIN, _GAIN_OF_A_REFIT_ALONE = 0.05, 0.2  # of a column's loss; anything less is as likely luck
_GAIN_TO_TAKE_OVER = 0.35  # of the whole loss


@dataclass(frozen=True)
class Refit:
    """What came of one."""

    stream: TunedStream | None  # None if the tuned lanes are as good, and there is no new column to clean
    improved: tuple[str, ...]  # the tuned columns that `thorough` now cleans better
    outcome: str


def refit_version(ledger: Ledger, version: Version, rows: Table, seconds: float) -> Refit:
    """Refit on rows of this version, as they were sent, and store the result with it."""
    tuned = ledger.stream
    assert tuned.folder is not None
    try:
        done = refit(tuned, version, rows, seconds)
    except InputError as error:
        done = Refit(None, (), f"no refit: {error}")
    lanes = write_state(done.stream, tuned.folder / REFITS) if done.stream else version.lanes
    informing = {column.name for column in done.stream.schema.measurements} if done.stream else set()

    def adopt(history: Versions) -> Versions:
        if (now := history.get(version.number)) is None or now.names != version.names:  # the user has decided since
            return history
        changes = tuple(
            c if c.operation is Operation.DELETE else replace(c, informs=done.improved * (c.column in informing))
            for c in now.changes
        )
        return history.with_version(
            replace(now, changes=changes, lanes=lanes, refitted_on=len(rows), outcome=done.outcome)
        )

    ledger.change(adopt)
    ledger.must_be_stored()
    return done


def refit(tuned: TunedStream, version: Version, rows: Table, seconds: float) -> Refit:
    """Lanes for the version's columns. The tuned lanes stay in charge of their columns, unless F is clearly lower."""
    adaptation, columns = Adaptation.of(version, tuned, rows.names), settled_columns(version)
    rows = rows.renamed(adaptation.renames)
    rows = ColumnTable({name: as_text(rows.column(name)) for name in columns if name in rows.names})
    schema = _schema_of(rows, replace(adaptation.stream.schema, aliases=()))
    added = [column for column in schema.cleanable if column.name not in tuned.schema.names]
    cut = len(rows) - min(int(_HELD_OUT * len(rows)), _MOST_HELD_OUT)
    training: Table = rows.take(np.arange(cut))
    unseen = rows.take(np.arange(cut, len(rows)))
    if not any(column.kind is Kind.MEASUREMENT for column in added):  # the sample has all that matters
        excerpt = read_delimited(tuned.excerpt, tuned.schema.names)
        earlier = ColumnTable({name: excerpt.column(name) for name in schema.names if name in excerpt.names})
        training = joined_end_to_end([earlier, training]) if _reads(schema, earlier) else training
    options = Options(tuned.name, seconds, tuned.lanes["fast"].batch_rows)
    lines = {column.name: line for line, column in enumerate(schema.numbers)}
    places = np.array([lines.get(column.name, -1) for column in tuned.schema.numbers], dtype=np.int64)
    fresh = tune_stream(training, schema, options, earlier=(tuned.health, places) if tuned.health else None).stream
    has_new_text = any(column in schema.texts for column in added)
    lanes = [fresh.lanes[CASCADE]]
    with threadpool_limits(1):
        exam = _Exam(unseen, fresh, options.batch_rows)
        for name, old in ((name, lane) for name, lane in tuned.lanes.items() if name != CASCADE):
            new = fresh.lanes.get(name, fresh.lanes["thorough"])
            new = replace(new, name=name, text=new.text if has_new_text and new.text else old.text)
            lane, before, after, improved = _best_of_both(old, new, tuned.schema, schema, exam)
            lanes.append(lane)
        ready = timed(fresh, lanes, rows, options.batch_rows)
    figures = (
        f"F on planted faults, tuned columns, thorough: {before:.3f} before, {after:.3f} after"
        if before
        else "no F to compare"
    )
    if not added and not improved:
        return Refit(
            None, (), f"the refit was no better, and the tuned lanes stay ({before:.3f} is their F on planted faults)"
        )
    cleaned = f"; now also cleaned: {', '.join(column.name for column in added)}" if added else ""
    stream = replace(ready, prints=())
    return Refit(stream, improved, f"refitted on {len(rows):,} rows. {figures}{cleaned}")


def _schema_of(rows: Table, tuned: Schema) -> Schema:
    """The tuned columns as they were, and the new ones as these rows show them."""
    key = tuned.key if tuned.key in rows.names else None
    time = tuned.time if tuned.time and set(tuned.time.columns) <= set(rows.names) else None
    found = find_schema(rows, Hints(key, time.columns if time else (), date_order=time.date_order if time else None))
    columns = {column.name: column for column in (*found.columns, *tuned.columns) if column.name in rows.names}
    if time is None or key != tuned.key:
        # A new column may stand in for a key or a time that has gone.
        key = key or (found.key if found.key not in tuned.names else None)
        time = time or (found.time if found.time and set(found.time.columns).isdisjoint(tuned.names) else None)
        tuned = replace(tuned, interval=found.interval if time else None)
    return replace(tuned, columns=tuple(columns.values()), key=key, time=time)


def _reads(schema: Schema, table: Table) -> bool:
    try:
        schema.read(table)
    except InputError:
        return False
    return True


class _Exam:
    """Faults planted in rows that no lane has seen, cut into batches."""

    def __init__(self, rows: Table, stream: TunedStream, batch_rows: int) -> None:
        readings, rng = stream.schema.read(rows), np.random.default_rng(0)
        verdicts = Monitor(stream.health, len(readings.keys)).advance(readings).verdicts if stream.health else None
        sample = Sample.of(readings, stream.schema, verdicts=verdicts)
        self._sigma = sigma = stream.sigma
        batch = sample.arrival // max(batch_rows, 200)
        parts = [sample.series.take(np.flatnonzero(batch == n)) for n in range(batch.max() + 1)]
        copies = int(np.clip(_CELLS_SCORED // max(sample.series.values.size, 1), 1, 40)) * bool(len(sigma))
        self._cases = [
            (p.with_values(plant(p, sigma, sample.decimals, rng, _TAUGHT).values), p.values) for p in parts * copies
        ]
        self.planted = self.errors(Lane(name="none", pipeline=PlainPipeline(), failure=1.0))[0]

    def errors(self, lane: Lane, hidden: Ints | None = None) -> Floats:
        """For each column, the error left; then the same with the price of harm. `hidden` lines go in empty."""
        total = np.zeros((2, len(self._sigma)))
        for dirty, truth in self._cases:
            if hidden is not None:
                dirty = dirty.with_values(
                    np.where(np.isin(np.arange(len(truth)), hidden)[:, None], np.nan, dirty.values)
                )
            left = loss(values := lane.trace(dirty).values, truth, self._sigma).sum(axis=1)
            total += left, left + HARM * ((dirty.values == truth) & (values != truth)).sum(axis=1)
        return total


def _best_of_both(
    old: Lane, new: Lane, was: Schema, now: Schema, exam: _Exam
) -> tuple[Lane, float, float, tuple[str, ...]]:
    """The lane, F of the tuned columns before and after, and those of them that it cleans better."""
    lines = {column.name: line for line, column in enumerate(now.measurements)}
    reads = np.array([lines.get(column.name, -1) for column in was.measurements], dtype=np.int64)
    if not len(shared := reads[reads >= 0]):
        return new, 0.0, 0.0, ()

    def errors(trust: float, hidden: Ints | None = None) -> Floats:
        weights = np.where(np.isin(np.arange(len(lines)), shared), trust, 0.0)
        return exam.errors(replace(new, pipeline=RefitPipeline(new.pipeline.main, old, reads, weights)), hidden)[
            :, shared
        ]

    as_tuned, alone, trust = errors(0), exam.errors(new)[:, shared], np.zeros(len(lines))
    best, added = as_tuned, np.setdiff1d(np.arange(len(lines)), shared)
    if not all(step.is_rule for step in new.steps):  # rules take no context from other columns
        half, whole = errors(0.5), errors(1)
        # The unseen rows come right after those refitted on, which flatters the refit. So a gain must also be owed to
        # the new columns, or else be far clearer; and the tuned fill keeps half its weight unless that costs much.
        is_owed = half[1] < (1 - _CLEAR_GAIN) * errors(0.5, added)[1] if len(added) else False
        is_better = half[1] < (1 - np.where(is_owed, _CLEAR_GAIN, _GAIN_OF_A_REFIT_ALONE)) * as_tuned[1]
        trust[shared] = is_better * np.where(whole[1] < (1 - _GAIN_OF_A_REFIT_ALONE) * half[1], 1, 0.5)
        best = np.select([trust[shared] == 1, is_better], [whole, half], as_tuned)
    is_better, kept = trust[shared] > 0, RefitPipeline(new.pipeline.main, old, reads, trust)
    takes_over = alone[1].sum() < (1 - _GAIN_TO_TAKE_OVER) * best[1].sum()  # as when the key has gone
    planted = max(exam.planted[shared].sum(), 1e-9)
    before, after = as_tuned[0].sum() / planted, (alone if takes_over else best)[0].sum() / planted
    improved = tuple(now.measurements[line].name for line in shared[is_better | takes_over])
    failure = float(old.failure * after / max(before, 1e-9))
    return replace(new, pipeline=new.pipeline if takes_over else kept, failure=failure), before, after, improved
