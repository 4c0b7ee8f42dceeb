"""Pairing the columns that have gone with those that are new, by their names and their values."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from cleanlane.errors import InputError
from cleanlane.evolution import evidence, names
from cleanlane.evolution.evidence import Evidence
from cleanlane.evolution.pairing import best_pairs
from cleanlane.tables.fingerprints import Fingerprint, fingerprints
from cleanlane.tables.schema import Column, Kind, Schema
from cleanlane.tables.table import Table
from cleanlane.tables.times import is_clock, is_date
from cleanlane.workspace.versions import Change, Operation

_SURE, _CLEAR_LEAD, _WORTH_ASKING = 0.5, 3.2, -5.0  # in evidence
_WORTH_OF_A_NAME = {names.SAME: 9.0, names.CONTAINED: 5.0, names.HINTED: 1.5, 0.0: 0.0}
_UNIT_IN_DOUBT, _NEW_UNIT = 0.0, 2.5
_MOST_PAIRS = 2500  # past this, only columns with related names are compared
_MOST_TIED_PAIRS = 900  # and past this, renamed columns are not judged by their ties to each other
_NEVER = Evidence(-1e3)


@dataclass(frozen=True)
class Known:
    """What is known of a stream when a batch comes."""

    schema: Schema  # with an alias for each column that the batch has under another name
    prints: Mapping[str, Fingerprint]
    earlier_names: Mapping[str, Sequence[str]]  # by which each column has been sent


def find_renames(
    table: Table, known: Known, gone: Sequence[str], came: Sequence[str]
) -> tuple[list[Change], dict[str, Fingerprint]]:
    """The renames, doubtful ones too, and the fingerprints of the table's columns.

    The key and the time go first, as they put the rows in order. Then each rename that is sure helps with the rest,
    since a column is also known by how it moves with the others.
    """
    columns = {column.name: column for column in known.schema.columns}
    codes = [code for name in gone if name in columns for code in columns[name].missing]
    schema, sure = known.schema, list[Change]()
    prints, doubtful = fingerprints(table, schema, codes), list[Change]()

    def weigh(old: str, new: str) -> Evidence:
        if is_crowded and not _likeness(old, new, known):
            return _NEVER
        return _weigh(columns.get(old), known.prints[old], prints[new], schema, table, anchors)

    for orders_rows in (True, False):
        while True:
            news = [name for name in came if all(name != change.column for change in sure)]
            olds = [name for name in gone if all(name != change.old for change in sure)]
            olds = [o for o in olds if (o in columns and columns[o].kind in (Kind.KEY, Kind.TIME)) == orders_rows]
            anchors, is_crowded = schema.locate(table), len(olds) * len(news) > _MOST_PAIRS
            found = _paired(olds, news, weigh, known, prints)
            if not (settled := [change for change in found if not change.is_doubtful]):
                break
            sure += settled
            schema = schema.with_aliases((change.old, change.column) for change in settled if change.old)
            prints = fingerprints(table, schema, codes) if orders_rows else prints
        doubtful = found + doubtful
    taken = {change.column for change in sure}
    return [
        *sure,
        *{change.column: change for change in reversed(doubtful) if change.column not in taken}.values(),
    ], prints


def _likeness(old: str, new: str, known: Known) -> float:
    """A name that it has had before counts for less than its own, since firmware reuses names such as c1."""
    earlier = (min(names.likeness(name, new), names.CONTAINED) for name in known.earlier_names.get(old, ()))
    return max([names.likeness(old, new), *earlier])


def _paired(
    olds: list[str],
    news: list[str],
    weigh: Callable[[str, str], Evidence],
    known: Known,
    prints: Mapping[str, Fingerprint],
) -> list[Change]:
    """The renames that the best pairing makes. One is sure only if it has a clear lead."""
    if not (olds and news):
        return []
    found = [[weigh(old, new) for new in news] for old in olds]
    likeness = np.array([[_likeness(old, new, known) for new in news] for old in olds])
    values = np.array([[one.weight for one in row] for row in found])
    # The same name in another spelling is overruled by nothing but values of another type.
    values = np.where((likeness == names.SAME) & (values > _NEVER.weight), np.maximum(values, -3), values)
    total = values + np.vectorize(_WORTH_OF_A_NAME.get)(likeness)
    ties = None
    if total.size <= _MOST_TIED_PAIRS:
        ties = np.zeros(total.shape * 2)
        for old, new in zip(*np.nonzero(values > _NEVER.weight), strict=True):
            ties[old, new] = evidence.of_ties(known.prints[olds[old]], prints[news[new]], olds, news)[0]
    renames = []
    for old, new, gain, lead in best_pairs(total - _WORTH_ASKING, ties):
        one = found[old][new]
        has_grounds = likeness[old, new] >= names.CONTAINED or not one.is_thin
        is_same = gain + _WORTH_ASKING >= _SURE and lead >= _CLEAR_LEAD and has_grounds
        change = Change(Operation.RENAME, news[new], olds[old], has_new_unit=one.for_new_unit >= _NEW_UNIT)
        renames.append(replace(change, is_doubtful=not is_same or _UNIT_IN_DOUBT < one.for_new_unit < _NEW_UNIT))
    return renames


def _weigh(
    column: Column | None, old: Fingerprint, new: Fingerprint, schema: Schema, table: Table, anchors: Mapping[str, str]
) -> Evidence:
    """`column` is None for one that was added after tuning."""
    if column and schema.time and column.kind is Kind.TIME:
        return _as_time(old, new, schema, table)
    if not new.cells:
        return evidence.of_nothing(old, len(table))
    if not old.cells:
        return Evidence(0.0, is_thin=True)
    if column and column.kind is Kind.KEY:
        return evidence.of_words(old, new)
    if (old.numeric > 0.5) != (new.numeric > 0.5):
        return _NEVER
    if old.numeric <= 0.5 or (column and column.kind is Kind.IDENTIFIER):
        return evidence.of_words(old, new)
    return evidence.of_numbers(old, new, anchors)


def _as_time(old: Fingerprint, new: Fingerprint, schema: Schema, table: Table) -> Evidence:
    """A time moves on, and may be spelled anew, so its old values say little. It must read as the same part of one."""
    assert schema.time is not None
    place, (low, high) = schema.time.columns.index(old.name), new.ends
    if len(schema.time.columns) > 2:
        if not new.numeric or any(form != "9" for form in new.forms):
            return _NEVER
        if place == 0:
            return Evidence(8.0 if low > 1900 and high < 2200 else 0.0)
        if low < (place < 3) or high > (12, 31, 24, 59, 61)[place - 1]:
            return _NEVER
        found = evidence.of_numbers(old, new, {})
        return Evidence(found.weight, is_thin=found.is_thin)
    if new.numeric <= 0.5:
        is_spelled_so = np.mean([(is_clock if place else is_date)(word) for word in new.words[:50]] or [False]) > 0.8
        return Evidence(8.0 + 3 * bool({*old.forms} & {*new.forms})) if is_spelled_so else _NEVER
    with suppress(InputError):
        seconds = replace(schema.time, columns=(new.name,)).read(table)
        if not place and np.mean((seconds > 6e8) & (seconds < 4e9)) > 0.8:  # 1989 to 2096
            return Evidence(8.0)
    return Evidence(0.0, is_thin=True) if old.numeric > 0.5 else _NEVER
