"""From a batch with columns that no version has, to the version that it calls for."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cleanlane.evolution.kinship import check_kinship
from cleanlane.evolution.renames import Known, find_renames
from cleanlane.tables.fingerprints import Fingerprint
from cleanlane.tables.records import RecordTable
from cleanlane.tables.schema import Schema, match_names
from cleanlane.tables.table import Table, as_text
from cleanlane.tables.times import DateOrder, settle_date_order
from cleanlane.workspace.state import Stream
from cleanlane.workspace.versions import Change, Name, Operation, Version, Versions

OMITTED_FOR_GOOD = 200  # readings running; until then, a field that JSON leaves out is only missing
_MOST_OMITTED = 100  # added fields that a version remembers while batches omit them


@dataclass(frozen=True)
class Finding:
    """A new version, and what its new columns look like."""

    version: Version
    prints: tuple[Fingerprint, ...]


def first_version(schema: Schema) -> Version:
    """The sample's. A model's target is no part of it, as batches come with and without."""
    return Version(1, tuple(Name(name, name) for name in schema.names if name != schema.target))


def detect(
    table: Table, sent: Sequence[str], stream: Stream, history: Versions, deleted: Collection[str] = ()
) -> Finding:
    """The changes from the nearest version. `deleted` are fields that records have been omitting for long."""
    shared = {version.number: len(match_names(list(version.columns), sent)) for version in history.versions}
    nearest = [version for version in history.versions if shared[version.number] == max(shared.values())]
    # Of those with as many names in common, the newest is the likely parent, unless the plainest explains more.
    parents = {v.number: v for v in (nearest[-1], min(nearest, key=lambda version: len(version.names)))}
    findings = [_from_parent(parent, table, sent, stream, history, deleted) for parent in parents.values()]
    return min(findings, key=lambda found: sum(not change.is_followed for change in found.version.changes))


def _from_parent(
    parent: Version, table: Table, sent: Sequence[str], stream: Stream, history: Versions, deleted: Collection[str]
) -> Finding:
    prints = {one.name: one for one in history.added if one.name in parent.columns.values()}
    prints |= {one.name: one for one in stream.prints}
    ours = {theirs: parent.columns[name] for name, theirs in match_names(list(parent.columns), sent).items()}
    came = [name for name in sent if name not in ours]
    witness, as_before = _rows_with(table, came), set(ours.values())

    # A column may be back under its first name. Then no other in the same row can stand for it.
    back = {theirs: name for name, theirs in match_names(list(prints), sent).items() if theirs in came}
    ours |= {other: other for other in witness.names if ours.get(other) in back.values()} | back
    present = {ours[name] for name in witness.names if name in ours}
    gone = list(dict.fromkeys(name for name in parent.columns.values() if name not in present))
    changes, seen = list[Change](), dict[str, Fingerprint]()
    if strangers := [name for name in came if name not in back]:
        schema = stream.schema.with_aliases((name, theirs) for theirs, name in ours.items() if name != theirs)
        known = Known(schema, prints, _earlier_names(history))
        changes, seen = find_renames(witness, known, [name for name in gone if name in prints], strangers)
    check_kinship(stream.schema, sent, set(ours.values()), changes, len(strangers))

    ours |= {name: name for name in strangers} | {c.column: c.subject for c in changes if c.is_followed}
    changes += [Change(Operation.ADD, name) for name in strangers if all(name != c.column for c in changes)]
    for theirs, name in ((theirs, name) for theirs, name in back.items() if name not in as_before):
        was_there = name in parent.columns.values()
        changes.append(Change(Operation.RENAME, theirs, name) if was_there else Change(Operation.ADD, theirs))
    accounted_for = {*ours.values(), *(change.old for change in changes)}
    may_omit = isinstance(table, RecordTable) and len(witness) < max(len(table), OMITTED_FOR_GOOD)
    absent = [name for name in gone if name not in accounted_for and (name in deleted or not may_omit)]
    changes += [Change(Operation.DELETE, name) for name in absent]
    omitted = [Name(theirs, name) for theirs, name in parent.columns.items() if name not in {*accounted_for, *absent}]
    too_many = [name for name in omitted if name.ours not in stream.schema.names][:-_MOST_OMITTED]
    version = Version(
        history.count + 1,
        (*(Name(name, ours[name]) for name in sent), *(name for name in omitted if name not in too_many)),
        time.time(),
        parent.number,
        tuple(changes),
        len(witness),
        (*(c for c in parent.unsettled if c.column in sent), *(c for c in changes if c.is_doubtful)),
        _date_order(table, stream.schema, ours),
        parent.lanes * (not parent.is_rolled_back),
    )
    return Finding(version, tuple(_by_our_names(seen[name], ours) for name in strangers if ours[name] == name))


def _rows_with(table: Table, names: Sequence[str]) -> Table:
    """Old and new firmware may share a batch of records. Only the rows with a new field show what it replaced."""
    omitted = [table.omitted(name) for name in names]
    if not names or any(rows is None for rows in omitted):
        return table
    return table.take(np.flatnonzero(~np.all([rows for rows in omitted if rows is not None], axis=0)))


def _earlier_names(history: Versions) -> dict[str, list[str]]:
    earlier: defaultdict[str, list[str]] = defaultdict(list)
    for sent, ours in {pair for version in history.versions for pair in version.columns.items()}:
        earlier[ours] += [sent] * (sent != ours)
    return earlier


def _by_our_names(one: Fingerprint, ours: dict[str, str]) -> Fingerprint:
    return replace(one, partners=[ours.get(name, name) for name in one.partners])


def _date_order(table: Table, schema: Schema, ours: dict[str, str]) -> DateOrder | None:
    dates = (sent for sent, name in ours.items() if schema.time and name == schema.time.columns[0])
    return next((settle_date_order(as_text(table.column(n)).drop_null().unique().to_pylist()) for n in dates), None)
