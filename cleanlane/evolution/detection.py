"""Builds a new schema version for a batch whose columns fit no known version of its stream.

A column has up to three names in this module. `sent` is its name in the batch. The `parent` version, from which the new
version is derived, may have been sent with another name. `ours` is the workspace's name, by which the steps know the
column.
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

OMISSIONS_TO_DELETE = 200  # A JSON field counts as deleted once this many readings in a row have left it out.
_MOST_OMITTED = 100  # The most fields, added since tuning, that a version remembers while batches omit them.


@dataclass(frozen=True)
class DetectedVersion:
    """A newly detected schema version, with the fingerprints (statistical summaries) of its new columns.

    The fingerprints are stored so that those columns can be recognised if they are renamed later.
    """

    version: Version
    prints: tuple[Fingerprint, ...]


def first_version(schema: Schema) -> Version:
    """Return schema version 1 of a stream, which has the columns of the sample that the stream was tuned on.

    A model's target column is left out, because batches come both with and without that column.
    """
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
    """Return a new schema version for a batch with the columns `sent`, listing what was added, deleted or renamed.

    The batch is compared with the one or two versions in `history` that are most like it. The changes are listed
    against the one that gives the fewest, which is recorded as the new version's parent. Renames that are certain and
    keep their unit are not counted in that choice.

    `deleted` names the fields that records have omitted for so long that they count as deleted. If `may_be_foreign` is
    set and the batch seems to belong to another stream, `ForeignError` is raised.
    """
    candidates = [
        _Comparison(table, sent, stream, history, parent).new_version(deleted, may_be_foreign)
        for parent in _likely_parents(history, sent)
    ]
    return min(candidates, key=lambda found: sum(not change.is_followed for change in found.version.changes))


def _likely_parents(history: Versions, sent: Sequence[str]) -> list[Version]:
    """Return the one or two known schema versions that a batch with the columns `sent` most likely derives from.

    Among the versions that share the most names with the batch, these are the newest version and the version with the
    fewest columns.
    """
    shared = {version.number: len(match_names(list(version.columns), sent)) for version in history.versions}
    most_shared = max(shared.values())
    nearest = [version for version in history.versions if shared[version.number] == most_shared]
    newest = nearest[-1]
    smallest = min(nearest, key=lambda version: len(version.names))
    return [newest] if smallest is newest else [newest, smallest]


class _Comparison:
    """Compares a batch with one known schema version, called the parent, to find how the columns have changed.

    The constructor matches columns by name. `new_version` then looks at the values to find renames, and builds the new
    version.
    """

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

        # Find the workspace's name for each sent column, as far as the names alone tell.
        spellings = match_names(list(parent_columns), sent)
        self._ours = {spelling: parent_columns[name] for name, spelling in spellings.items()}
        self._unchanged = set(self._ours.values())
        arrived = [name for name in sent if name not in self._ours]
        self._new_rows = _rows_with(table, arrived)

        # A column may be back under its first name. Then no other column in the same row can stand for it.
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
        """Return the renames that explain the batch's unknown columns, and a statistical summary of each column.

        A column is unknown if its name matches no known column. The summaries (fingerprints) are keyed by the names in
        the batch. Both results are empty if the batch has no unknown column.
        """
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
        """Return a change for each column that the batch sends under its original name again.

        The change is a rename if the version that the batch is compared with had the column under another name, and
        otherwise an addition.
        """
        in_parent = set(self._parent.columns.values())
        return [
            Change(Operation.RENAME, sent, old=ours) if ours in in_parent else Change(Operation.ADD, sent)
            for sent, ours in self._returned.items()
            if ours not in self._unchanged
        ]

    def _deletions(self, accounted_for: Collection[str | None], deleted: Collection[str]) -> list[Change]:
        """Return a deletion for each column that the compared schema version has and the batch proves to be gone.

        Columns in `accounted_for`, such as renamed columns, are skipped. A batch with a header proves that an absent
        column is deleted. Records, such as JSON objects, may merely omit a field. So they are proof only if there are
        at least 200 and, where the batch has new fields, every record has one. An absent field that is named in
        `deleted` needs no proof.
        """
        has_header = not isinstance(self._table, RecordTable)
        is_proof = has_header or len(self._new_rows) >= max(len(self._table), OMISSIONS_TO_DELETE)
        absent = [name for name in self._gone if name not in accounted_for]
        return [Change(Operation.DELETE, name) for name in absent if is_proof or name in deleted]

    def _omitted(self, accounted_for: Collection[str | None]) -> list[Name]:
        """Return the compared schema version's columns that the batch merely leaves out, for the new version to keep.

        These are the columns that are not in `accounted_for`, which names those that were sent, renamed or deleted.
        Among omitted columns that were added after tuning, only the last 100 are kept.
        """
        omitted = [Name(sent, ours) for sent, ours in self._parent.columns.items() if ours not in accounted_for]
        added = [name for name in omitted if name.ours not in self._schema.names]
        forgotten = added[:-_MOST_OMITTED]
        return [name for name in omitted if name not in forgotten]


def _rows_with(table: Table, names: Sequence[str]) -> Table:
    """Return the rows of a batch that have at least one of the fields `names`, or all rows if `names` is empty.

    Old and new firmware may share a batch of records. Only the rows with a new field show which old field was replaced.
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
    """Return whether the day or the month comes first in a batch's dates, or None if the dates do not prove it.

    `ours` maps the batch's column names to the schema's names, and is used to find the time column.
    """
    for sent, name in ours.items():
        if schema.time and name == schema.time.columns[0]:
            return settle_date_order(as_text(table.column(sent)).drop_null().unique().to_pylist())
    return None
