"""Builds the change log's entries for a batch's numeric cells, from the steps' trace and health's judgements."""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask, true_cells
from cleanlane.compiled import compiled, contiguous
from cleanlane.faults import Fault, Flag
from cleanlane.health.judgements import Judgements
from cleanlane.health.physics import conversions_of
from cleanlane.health.records import Record
from cleanlane.pipeline.changelog.changes import Changes, flag_for
from cleanlane.pipeline.evidence.user_labels import LABEL
from cleanlane.pipeline.precision import conform, conform_to_sensors
from cleanlane.pipeline.preparing import PreparedBatch
from cleanlane.pipeline.trace import CODE, HEALTH, MISSING, OUTSIDE, UNREADABLE, UNTOUCHED, Trace
from cleanlane.pipeline.user_rules.checks import CHECK
from cleanlane.schema.batch_reader import sensor_columns
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

# These codes replace the index of the actor that set a cell, for a cell that is left as it came or is emptied.
_LEFT = -2
_EMPTIED = -1
_REASONS_OF_LASTING_FAULTS = {
    Fault.FROZEN: "frozen: it has not moved for longer than this column ever rests",
    Fault.DEAD: "dead: it stays at zero, or at one value outside its range",
    Fault.OUT_OF_RANGE: "outside what its quantity or its sensor can read",
    Fault.OFFSET: "offset: it jumped to another level and has stayed there",
    Fault.GAIN: "another gain or unit: its level and its steps changed together",
    Fault.DRIFT: "drifting from its other columns or its neighbours",
    Fault.NOISY: "noisy: far rougher than this sensor is",
    Fault.INTERMITTENT: "intermittent: it keeps leaping away and back",
    Fault.OUT_OF_STEP: "out of step with its other columns or its neighbours",
    Fault.PROBE: "it fails together with other columns of its sensor",
    Fault.ATTENUATED: "attenuated: it moves far less than this sensor does",
    Fault.UNIT: "in another unit",
    Fault.TIME: "its time lies far ahead of its sensor's other readings",
    Fault.UNLIKE_PEERS: "unlike all the other sensors, as it was throughout the sample",
}
_SETTLE_A_UNIT = "Send it in the old unit again, or tune again on readings in the new one"


class _Cells(NamedTuple):
    """The candidates for entries in the change log, as parallel arrays with one element for each cell.

    A candidate is a repairable cell that came without a value, or that a step or health has doubted.
    """

    column: Ints
    row: Ints  # the cell's row in the batch
    place: Ints  # the cell's row in the sorted series, which includes the history
    old: Floats
    new: Floats
    finding: Ints  # what was wrong with the cell when it was read, or else the first actor to change it
    is_absent: Mask
    health_fault: Bytes
    health_flag: Bytes


class _Entries(NamedTuple):
    """Preallocated arrays that `_decide` fills with log entries.

    They have room for one entry for each candidate cell.
    """

    cell: Ints  # the entry's index into the arrays of `_Cells`
    finder: Ints  # the index of the actor that doubted the cell, or the number of actors plus a lasting `Fault`
    setter: Ints  # the index of the actor that set the cell, or `_LEFT` or `_EMPTIED`
    new: Floats
    confidence: Floats
    applied: Mask
    flag: Bytes
    fault: Bytes

    @classmethod
    def empty(cls, cells: int) -> "_Entries":
        cell, finder, setter = np.empty((3, cells), np.int64)
        flag, fault = np.empty((2, cells), np.uint8)
        return cls(cell, finder, setter, np.empty(cells), np.empty(cells), np.empty(cells, bool), flag, fault)


def entries_of(trace: Trace, batch: PreparedBatch, names: dict[str, str], is_present: Mask) -> Changes:
    """Return a change log with the repairs and doubts in a batch's repairable numeric cells.

    `names` maps the schema's column names to the batch's own names. `is_present` marks which of the schema's numeric
    columns the batch has.
    """
    schema = batch.schema
    judgements = batch.judgements
    cells = _doubted_cells(trace, batch)
    entries = _Entries.empty(len(cells.row))
    confidence = np.full(trace.values.shape, np.nan) if trace.confidence is None else contiguous(trace.confidence)
    of_trace = contiguous(trace.given.values), contiguous(trace.set_by), confidence, trace.faults()
    count, unrepaired = _decide(cells, *of_trace, schema.is_repaired, entries)

    chosen = entries.cell[:count]
    column, old, finder = cells.column[chosen], cells.old[chosen], entries.finder[:count]
    causes, cause = _causes(trace, finder, entries.setter[:count])
    is_in_unit = (finder == len(trace.actors) + Fault.UNIT.value) & (entries.setter[:count] < 0)
    if judgements is not None and is_in_unit.any():
        for line in np.unique(column[is_in_unit]).tolist():
            own = is_in_unit & (column == line)
            cause[own] = len(causes)
            causes.append((HEALTH, _about_a_unit(schema.numbers[line], old[own], judgements.norms[line])))
    return Changes(
        names=[names[number.name] for number in schema.numbers if number.name in names],
        causes=causes,
        row=cells.row[chosen],
        column=(is_present.cumsum() - 1)[column],
        old=old,
        new=entries.new[:count],
        cause=cause,
        confidence=entries.confidence[:count],
        applied=entries.applied[:count],
        flag=entries.flag[:count],
        fault=entries.fault[:count],
        unrepaired=unrepaired,
        unchecked=_unchecked(judgements, schema, is_present, len(batch.readings)),
    )


def _doubted_cells(trace: Trace, batch: PreparedBatch) -> _Cells:
    readings, schema, judgements = batch.readings, batch.schema, batch.judgements
    is_absent = np.isnan(readings.values)
    is_doubted = is_absent | (trace.found_by != UNTOUCHED).take(batch.places, axis=1)
    if judgements:
        is_doubted |= judgements.fault > 0
    cells = column, row = true_cells(is_doubted & batch.is_open)
    place = batch.places[row]
    return _Cells(
        column=column,
        row=row,
        place=place,
        old=readings.as_sent[cells],
        new=conform_to_sensors(conform(trace.values[column, place], column, schema), column, row, readings, schema),
        finding=_findings(readings, schema, column, row, trace.found_by[column, place]),
        is_absent=is_absent[cells],
        health_fault=judgements.fault[cells] if judgements else np.zeros(len(row), np.uint8),
        health_flag=judgements.flag[cells] if judgements else np.zeros(len(row), np.uint8),
    )


@compiled
def _decide(
    cells: _Cells, given: Floats, set_by: Ints, confidence: Floats, faults: Bytes, is_repaired: Mask, entries: _Entries
) -> tuple[int, int]:
    """Decide whether each doubted cell is repaired, left as suspect or emptied, and write its log entry.

    The result is the number of entries written, and the number of cells that end up empty. A cell that a step has given
    a new number counts as repaired. Any other cell in which health has found a fault is emptied if health flags it
    `bad`, and is otherwise left as suspect. A cell that came empty and stays empty gets no entry.
    """
    count = unrepaired = 0
    for cell in range(len(cells.row)):
        column, place, old, new = cells.column[cell], cells.place[cell], cells.old[cell], cells.new[cell]
        health_fault = 0 if cells.is_absent[cell] else int(cells.health_fault[cell])
        is_left = not cells.is_absent[cell] and set_by[column, place] == UNTOUCHED
        is_repair = not (is_left or math.isnan(new) or new == old)
        is_lasting = health_fault > 0 and not is_repair
        is_suspect = cells.health_flag[cell] != Flag.BAD if is_lasting else is_left
        new = math.nan if is_suspect or is_lasting else new
        is_empty = math.isnan(new) and not is_suspect
        unrepaired += is_empty
        if old == new or (is_empty and cells.finding[cell] == MISSING):
            continue

        is_found_by_health = is_lasting or (health_fault > 0 and math.isnan(given[column, place]))
        fault = health_fault if health_fault else int(faults[cells.finding[cell]])
        applied = is_repaired[column] and not is_suspect
        entries.cell[count] = cell
        entries.finder[count] = len(faults) + health_fault if is_found_by_health else cells.finding[cell]
        entries.setter[count] = set_by[column, place] if is_repair else _LEFT if is_suspect else _EMPTIED
        entries.new[count] = new
        entries.confidence[count] = confidence[column, place] if is_repair else math.nan
        entries.applied[count] = applied
        entries.flag[count] = Flag.SUSPECT.value if is_suspect else flag_for(old, new, applied, fault)
        entries.fault[count] = fault
        count += 1
    return count, unrepaired


def _about_a_unit(column: Column, values: Floats, norms: Record) -> str:
    """Return the log's reason for readings in another unit, which names the likeliest unit and says what to do."""
    level = (norms["low"] + norms["high"]) / 2
    sent = float(np.median(values))
    unit = min(conversions_of(column, level), key=lambda one: abs(one.gain * sent + one.offset - level))
    return f"{_REASONS_OF_LASTING_FAULTS[Fault.UNIT]}: it looks like {unit.name}. {_SETTLE_A_UNIT}; left as it came"


def _causes(trace: Trace, finder: Ints, setter: Ints) -> tuple[list[tuple[str, str]], Ints]:
    """Return the distinct (step, reason) pairs of some log entries, and each entry's index among those pairs.

    `trace.actors` lists the (step name, reason) pairs that can doubt or set a cell. `finder` and `setter` are indexes
    into it, for what doubted each cell and what set it. A finder past the end of that list stands for one of health's
    lasting faults. A setter may also be `_LEFT`, for a cell that stays as it came, or `_EMPTIED`.
    """
    actors = trace.actors
    # Each pair of a finder and a setter becomes one whole number, so that the distinct ones are quick to find.
    setters = len(actors) - _LEFT
    codes = finder * setters + (setter - _LEFT)
    pairs = np.bincount(codes).nonzero()[0]
    causes = []
    for pair in pairs.tolist():
        first = pair // setters
        last = pair % setters + _LEFT
        if first < len(actors):
            step, problem = actors[first]
        else:
            step = HEALTH
            problem = _REASONS_OF_LASTING_FAULTS[Fault(first - len(actors))]
        if last == _LEFT:
            causes.append((step, f"{problem}; left as it came"))
        elif last == _EMPTIED and step in (LABEL, CHECK):
            causes.append((step, problem))
        elif last == _EMPTIED:
            causes.append((step, f"{problem}; left missing, as no credible repair was found"))
        else:
            fixer, remedy = actors[last]
            causes.append((fixer, problem if last == first else f"{problem}; {remedy}"))
    return causes, pairs.searchsorted(codes)


def _unchecked(judgements: Judgements | None, schema: Schema, is_present: Mask, rows: int) -> bytes:
    """Return a packed bit mask of the cells that were not judged, column by column, or no bytes if all were.

    These are the cells that health left `unchecked`, as for a sensor that is still being learned. They also include the
    columns that never moved or are no time series.
    """
    is_constant = np.array([number.kind in (Kind.CONSTANT, Kind.NUMBER) for number in schema.numbers])
    cells = is_constant[:, None] | (
        np.zeros(rows, dtype=bool) if judgements is None else judgements.flag == Flag.UNCHECKED
    )
    return np.packbits(cells[is_present]).tobytes() if cells.any() else b""


def _findings(readings: Readings, schema: Schema, column: Ints, row: Ints, found_by: Ints) -> Ints:
    """Return what was first found wrong with each given cell, as an index into a list of (step name, reason) pairs.

    The list is `Trace.actors`. A cell that had no valid number in the input gets `MISSING` if it was empty, `CODE` for
    a missing-value code, `UNREADABLE` for text, or `OUTSIDE` for a number beyond the declared range. Any other cell
    keeps its entry in `found_by`, which is the first step to doubt it.
    """
    sent = readings.as_sent[column, row]
    finding = np.where(np.isnan(readings.values[column, row]), np.where(np.isnan(sent), MISSING, OUTSIDE), found_by)
    finding[readings.unreadable[column, row]] = UNREADABLE
    for line in set(column[finding == OUTSIDE].tolist()):
        for code in schema.numbers[line].missing:
            finding[(column == line) & (sent == code)] = CODE
    for line, rows, own in sensor_columns(readings, schema):
        if own.missing:
            finding[(column == line) & np.isin(row, rows) & np.isin(sent, own.missing)] = CODE
    return finding
