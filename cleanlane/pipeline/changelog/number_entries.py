"""Making the change log of a batch's numbers, from the steps' trace and health's verdicts."""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask, true_cells
from cleanlane.faults import Fault, Flag
from cleanlane.health.physics import conversions_of
from cleanlane.health.records import Record
from cleanlane.health.verdicts import Verdicts
from cleanlane.pipeline.changelog.changes import Changes, flags_for
from cleanlane.pipeline.evidence.user_labels import LABEL
from cleanlane.pipeline.repair_limits import conform, conform_to_sensors
from cleanlane.pipeline.trace import CODE, MISSING, OUTSIDE, UNREADABLE, UNTOUCHED, Trace
from cleanlane.pipeline.user_rules.checks import CHECK
from cleanlane.schema.batch_reader import sensor_columns
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

HEALTH = "health"  # as a step in the log
# These stand in for the actor that set a cell, where none did.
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


def log_of(
    trace: Trace,
    places: Ints,
    is_open: Mask,
    readings: Readings,
    schema: Schema,
    names: dict[str, str],
    verdicts: Verdicts | None,
) -> Changes:
    """The changes to the open cells, and the doubts about them. `names` are the batch's own.

    A sure repair stands. Any other cell of a lasting fault gets health's verdict.
    """
    # 1. The candidates: open cells that came without a value, that a step doubted, or that health did.
    is_absent = np.isnan(readings.values)
    is_logged = is_absent | (trace.found_by.take(places, axis=1) != UNTOUCHED)
    lasting = np.zeros(is_absent.shape, np.uint8) if verdicts is None else np.where(is_absent, 0, verdicts.fault)
    cells = true_cells((is_logged | (lasting > 0)) & is_open)
    column, row = cells
    place = column, places[row]
    old = readings.as_sent[cells]
    new = conform_to_sensors(conform(trace.values[place], column, schema), column, row, readings, schema)
    finding = _findings(readings, schema, column, row, trace.found_by[place])

    # 2. What becomes of each: it is repaired, left as suspect, or emptied. One that stays missing is no entry.
    is_doubted = ~is_absent[cells] & (trace.set_by[place] == UNTOUCHED)
    is_repair = ~is_doubted & ~np.isnan(new) & (new != old)
    is_lasting = (lasting[cells] > 0) & ~is_repair
    is_suspect = is_doubted if verdicts is None else np.where(is_lasting, verdicts.flag[cells] != Flag.BAD, is_doubted)
    new[is_suspect | is_lasting] = np.nan
    is_empty = np.isnan(new) & ~is_suspect
    is_entry = (old != new) & ~(is_empty & (finding == MISSING))

    # 3. Each entry's step, reason, fault, flag and confidence.
    setter = np.where(is_repair, trace.set_by[place], np.where(is_suspect, _LEFT, _EMPTIED))
    is_found_by_health = is_lasting | (lasting[cells] > 0) & np.isnan(trace.given.values[place])
    finder = np.where(is_found_by_health, len(trace.actors) + lasting[cells].astype(np.int64), finding)
    causes, cause = _causes(trace, finder[is_entry], setter[is_entry])
    if verdicts is not None and (is_in_unit := (is_lasting & (lasting[cells] == Fault.UNIT))[is_entry]).any():
        for line in np.unique(column[is_entry][is_in_unit]).tolist():
            own = is_in_unit & (column[is_entry] == line)
            cause[own] = len(causes)
            causes.append((HEALTH, _about_a_unit(schema.numbers[line], old[is_entry][own], verdicts.norms[line])))
    fault = np.where(lasting[cells] > 0, lasting[cells], trace.faults()[finding])
    applied = schema.is_repaired[column] & ~is_suspect
    flag = np.where(is_suspect, Flag.SUSPECT, flags_for(old, new, applied, fault)).astype(np.uint8)
    confidence = np.where(is_repair, np.nan if trace.confidence is None else trace.confidence[place], np.nan)
    is_present = np.array([number.name in names for number in schema.numbers])
    return Changes(
        names=[names[number.name] for number in schema.numbers if number.name in names],
        causes=causes,
        row=row[is_entry],
        column=(np.cumsum(is_present) - 1)[column[is_entry]],
        old=old[is_entry],
        new=new[is_entry],
        cause=cause,
        confidence=confidence[is_entry],
        applied=applied[is_entry],
        flag=flag[is_entry],
        fault=fault[is_entry],
        unrepaired=int(is_empty.sum()),
        unchecked=_unchecked(verdicts, schema, is_present, len(readings)),
    )


def _about_a_unit(column: Column, values: Floats, norms: Record) -> str:
    """The reason for readings in another unit: what they look like, and how to settle it."""
    level = (norms["low"] + norms["high"]) / 2
    sent = float(np.median(values))
    unit = min(conversions_of(column, level), key=lambda one: abs(one.gain * sent + one.offset - level))
    return f"{_REASONS_OF_LASTING_FAULTS[Fault.UNIT]}: it looks like {unit.name}. {_SETTLE_A_UNIT}; left as it came"


def _causes(trace: Trace, finder: Ints, setter: Ints) -> tuple[list[tuple[str, str]], Ints]:
    """Each distinct step and reason, and each cell's among them. Finders past the trace's actors are lasting faults."""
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


def _unchecked(verdicts: Verdicts | None, schema: Schema, is_present: Mask, rows: int) -> bytes:
    """The cells of sensors that are still being learned, and of columns that never moved or are no series."""
    is_constant = np.array([number.kind in (Kind.CONSTANT, Kind.NUMBER) for number in schema.numbers])
    cells = is_constant[:, None] | (np.zeros(rows, dtype=bool) if verdicts is None else verdicts.flag == Flag.UNCHECKED)
    return np.packbits(cells[is_present]).tobytes() if cells.any() else b""


def _findings(readings: Readings, schema: Schema, column: Ints, row: Ints, found_by: Ints) -> Ints:
    """What was wrong with each of these cells: a finding of reading it, or else the first stage to change it."""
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
