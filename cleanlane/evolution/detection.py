"""From a batch with columns that no version has, to the version that it calls for.

Three kinds of name meet here: one that is `sent` in the batch, one that the `parent` version was sent with, and
`ours`, the workspace's name, by which the steps know a column.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cleanlane.evolution.foreign import foreign_error, is_same_stream
from cleanlane.evolution.renames import KnownColumns, find_renames
from cleanlane.io.cells.times import DateOrder, settle_date_order
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Table, as_text
from cleanlane.schema.fingerprints import Fingerprint
from cleanlane.schema.model import Schema, match_names
from cleanlane.workspace.state import TunedStream
from cleanlane.workspace.versions import Change, Name, Operation, Version, Versions

OMISSIONS_TO_DELETE = 200  # readings in a row; until then, a field that JSON leaves out is only missing
_MOST_OMITTED = 100  # added fields that a version remembers while batches omit them


@dataclass(frozen=True)
class DetectedVersion:
    """A new version, and the fingerprints of its new columns."""

    version: Version
    prints: tuple[Fingerprint, ...]


def first_version(schema: Schema) -> Version:
    """The sample's. A model's target is no part of it, as batches come with and without."""
    return Version(number=1, names=tuple(Name(name, name) for name in schema.names if name != schema.target))


def detect(
    table: Table,
    sent: Sequence[str],
    stream: TunedStream,
    history: Versions,
    deleted: Collection[str] = (),
    *,
    may_be_foreign: bool = True,
) -> DetectedVersion:
    """The version for a batch with the `sent` columns.

    If the batch `may_be_foreign` and is of another stream, this raises `ForeignError`.
    The version's parent is the likely one that leaves the fewest changes other than followed renames.
    `deleted` are the fields that records have been omitting for long.
    """
    candidates = [
        _Comparison(table, sent, stream, history, parent).new_version(deleted, may_be_foreign)
        for parent in _likely_parents(history, sent)
    ]
    return min(candidates, key=lambda found: sum(not change.is_followed for change in found.version.changes))


def _likely_parents(history: Versions, sent: Sequence[str]) -> list[Version]:
    """Of the versions that share the most names with a batch: the newest, and the one with the fewest columns."""
    shared = {version.number: len(match_names(list(version.columns), sent)) for version in history.versions}
    most_shared = max(shared.values())
    nearest = [version for version in history.versions if shared[version.number] == most_shared]
    newest = nearest[-1]
    smallest = min(nearest, key=lambda version: len(version.names))
    return [newest] if smallest is newest else [newest, smallest]


class _Comparison:
    """A batch against one possible parent. Names are matched at once; `new_version` then looks at the values."""

    def __init__(
        self, table: Table, sent: Sequence[str], stream: TunedStream, history: Versions, parent: Version
    ) -> None:
        self._table = table
        self._sent = sent
        self._schema = stream.schema
        self._history = history
        self._parent = parent

        parent_columns = parent.columns
        self._prints = {one.name: one for one in history.added if one.name in parent_columns.values()}
        self._prints |= {one.name: one for one in stream.prints}

        # Our name for each sent one, as far as that is known.
        spellings = match_names(list(parent_columns), sent)
        self._ours = {spelling: parent_columns[name] for name, spelling in spellings.items()}
        self._unchanged = set(self._ours.values())
        arrived = [name for name in sent if name not in self._ours]
        self._new_rows = _rows_with(table, arrived)

        # A column may be back under its first name. Then no other in the same row can stand for it.
        first_names = match_names(list(self._prints), sent)
        self._returned = {spelling: ours for ours, spelling in first_names.items() if spelling in arrived}
        displaced = [name for name in self._new_rows.names if self._ours.get(name) in self._returned.values()]
        self._ours |= {name: name for name in displaced}
        self._ours |= self._returned

        self._unknown = [name for name in arrived if name not in self._returned]
        present = {self._ours[name] for name in self._new_rows.names if name in self._ours}
        self._gone = list(dict.fromkeys(ours for ours in parent_columns.values() if ours not in present))

    def new_version(self, deleted: Collection[str], may_be_foreign: bool) -> DetectedVersion:
        renames, prints = self._renames()
        if may_be_foreign and not is_same_stream(self._schema, set(self._ours.values()), renames, len(self._unknown)):
            raise foreign_error(self._schema, self._sent)

        ours = self._ours | {name: name for name in self._unknown}
        ours |= {change.column: change.subject for change in renames if change.is_followed}
        renamed = {change.column for change in renames}
        additions = [Change(Operation.ADD, name) for name in self._unknown if name not in renamed]
        changes = [*renames, *additions, *self._returns()]

        accounted_for = {*ours.values(), *(change.old for change in changes)}
        deletions = self._deletions(accounted_for, deleted)
        changes += deletions
        accounted_for.update(change.column for change in deletions)

        inherited_doubts = [change for change in self._parent.unsettled if change.column in self._sent]
        version = Version(
            number=self._history.count + 1,
            names=(*(Name(name, ours[name]) for name in self._sent), *self._omitted(accounted_for)),
            time=time.time(),
            parent=self._parent.number,
            changes=tuple(changes),
            rows=len(self._new_rows),
            unsettled=(*inherited_doubts, *(change for change in changes if change.is_doubtful)),
            date_order=_date_order(self._table, self._schema, ours),
            lanes="" if self._parent.is_rolled_back else self._parent.lanes,
        )
        new_columns = [name for name in self._unknown if ours[name] == name]
        return DetectedVersion(version, tuple(_by_our_names(prints[name], ours) for name in new_columns))

    def _renames(self) -> tuple[list[Change], dict[str, Fingerprint]]:
        """The renames among the unknown columns, and the fingerprints of the batch's columns."""
        if not self._unknown:
            return [], {}
        known = KnownColumns(
            schema=self._schema.with_aliases((ours, sent) for sent, ours in self._ours.items() if ours != sent),
            prints=self._prints,
            earlier_names=_earlier_names(self._history),
        )
        gone = [name for name in self._gone if name in self._prints]
        return find_renames(self._new_rows, known, gone, self._unknown)

    def _returns(self) -> list[Change]:
        """For each column that is back under its first name: a rename if the parent had it, or else an addition."""
        in_parent = set(self._parent.columns.values())
        return [
            Change(Operation.RENAME, sent, old=ours) if ours in in_parent else Change(Operation.ADD, sent)
            for sent, ours in self._returned.items()
            if ours not in self._unchanged
        ]

    def _deletions(self, accounted_for: Collection[str | None], deleted: Collection[str]) -> list[Change]:
        """A header proves that a column is deleted. Records do so only if they are many, and all have new fields."""
        has_header = not isinstance(self._table, RecordTable)
        is_proof = has_header or len(self._new_rows) >= max(len(self._table), OMISSIONS_TO_DELETE)
        absent = [name for name in self._gone if name not in accounted_for]
        return [Change(Operation.DELETE, name) for name in absent if is_proof or name in deleted]

    def _omitted(self, accounted_for: Collection[str | None]) -> list[Name]:
        """The parent's columns that the batch only leaves out. Of those added since tuning, the last few are kept."""
        omitted = [Name(sent, ours) for sent, ours in self._parent.columns.items() if ours not in accounted_for]
        added = [name for name in omitted if name.ours not in self._schema.names]
        forgotten = added[:-_MOST_OMITTED]
        return [name for name in omitted if name not in forgotten]


def _rows_with(table: Table, names: Sequence[str]) -> Table:
    """The rows that have any of these fields.

    Old and new firmware may share a batch of records. Only the rows with a new field show what it replaced.
    """
    omissions = [table.omitted(name) for name in names]
    masks = [mask for mask in omissions if mask is not None]
    if not names or len(masks) < len(names):
        return table
    return table.take(np.flatnonzero(~np.all(masks, axis=0)))


def _earlier_names(history: Versions) -> dict[str, set[str]]:
    earlier: defaultdict[str, set[str]] = defaultdict(set)
    for version in history.versions:
        for sent, ours in version.columns.items():
            if sent != ours:
                earlier[ours].add(sent)
    return earlier


def _by_our_names(fingerprint: Fingerprint, ours: dict[str, str]) -> Fingerprint:
    return replace(fingerprint, partners=[ours.get(name, name) for name in fingerprint.partners])


def _date_order(table: Table, schema: Schema, ours: dict[str, str]) -> DateOrder | None:
    """Whether day or month comes first, if the batch's dates prove that."""
    for sent, name in ours.items():
        if schema.time and name == schema.time.columns[0]:
            return settle_date_order(as_text(table.column(sent)).drop_null().unique().to_pylist())
    return None
