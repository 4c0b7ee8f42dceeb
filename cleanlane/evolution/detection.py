"""From a batch with columns that no version has, to the version that it calls for."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cleanlane.errors import ForeignError, quoted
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
    matched = match_names(list(parent.columns), sent)
    ours = {theirs: parent.columns[name] for name, theirs in matched.items()}
    by_name = set(ours)
    came = [name for name in sent if name not in ours]
    omits, witness = isinstance(table, RecordTable), _rows_with(table, came)
    for name, theirs in match_names(list(prints), sent).items():
        if theirs in came:  # a column is back under its first name, so no other in the same row can stand for it
            ours |= {other: other for other in witness.names if ours.get(other) == name} | {theirs: name}
    present = {ours[name] for name in witness.names if name in ours}
    gone = list(dict.fromkeys(name for name in parent.columns.values() if name not in present))
    strangers, renames, seen = [name for name in came if name not in ours], list[Change](), dict[str, Fingerprint]()
    if strangers:
        schema = stream.schema.with_aliases((name, theirs) for theirs, name in ours.items() if name != theirs)
        known = Known(schema, prints, _earlier_names(history))
        renames, seen = find_renames(witness, known, [name for name in gone if name in prints], strangers)
    _check_kinship(stream.schema, sent, set(ours.values()), renames, len(strangers))

    ours |= {name: name for name in strangers} | {c.column: c.subject for c in renames if c.is_followed}
    had, named = set(parent.columns.values()), {ours[name] for name in by_name}
    renames += [
        Change(Operation.RENAME, name, ours[name]) for name in came if name not in strangers and ours[name] in had
    ]
    replaced, renamed = {change.old for change in renames}, {change.column for change in renames}
    absent = [name for name in gone if name not in replaced and name not in ours.values()]
    if omits and len(witness) < max(len(table), OMITTED_FOR_GOOD):
        absent = [name for name in absent if name in deleted]
    omitted = [Name(theirs, name) for theirs, name in parent.columns.items() if theirs not in matched]
    omitted = [n for n in omitted if omits and n.ours not in {*replaced, *absent}]
    omitted = [
        n for place, n in enumerate(omitted) if n.ours in stream.schema.names or place >= len(omitted) - _MOST_OMITTED
    ]
    added = [Change(Operation.ADD, name) for name in came if name not in renamed]
    version = Version(
        history.count + 1,
        (*(Name(name, ours[name]) for name in sent), *omitted),
        time.time(),
        parent.number,
        (
            *(change for change in renames if change.column != change.old or change.old not in named),
            *added,
            *(Change(Operation.DELETE, name) for name in absent),
        ),
        len(witness),
        (*(c for c in parent.unsettled if c.column in by_name), *(c for c in renames if c.is_doubtful)),
        _date_order(table, stream.schema, ours),
        parent.lanes * (not parent.is_rolled_back),
    )
    return Finding(version, tuple(_by_our_names(seen[name], ours) for name in strangers if ours[name] == name))


def own_columns(schema: Schema) -> list[str]:
    """Those of which a batch must have one, unless it has one that was added since."""
    return [column.name for column in (schema.numbers if schema.measurements else schema.cleanable or schema.columns)]


def foreign(schema: Schema, sent: Sequence[str]) -> ForeignError:
    """The error for a batch of some other stream."""

    def listed(names: Sequence[str]) -> str:
        return ", ".join(quoted(name, 30) for name in names[:5]) + (", ..." if len(names) > 5 else "")

    return ForeignError(
        f"it has none of this stream's measurements ({listed(own_columns(schema))}), by name or by values; "
        f"its columns are {listed(sent) or 'none'}. Check the names and the stream, or tune a stream for it."
    )


def _check_kinship(schema: Schema, sent: Sequence[str], named: set[str], renames: list[Change], strangers: int) -> None:
    """Without a measurement by name, most columns must be recognised; or beside a known one, all that have gone."""
    own, sure = set(own_columns(schema)), {change.old for change in renames if not change.is_doubtful}
    is_named = bool(named & own or named - set(schema.names))
    is_recognised = bool(sure & own) and 2 * len(sure) >= strangers
    if not (is_named or is_recognised or ((named or sure) and own <= {change.old for change in renames})):
        raise foreign(schema, sent)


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
