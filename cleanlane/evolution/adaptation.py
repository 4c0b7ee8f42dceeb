"""Adapts a stream's tuned lanes to a schema version, by carrying out the actions of the decision tree.

The tree in `tree.py` alone decides which action a change of schema calls for.

| Action                    | Carried out by                                |
|---------------------------|-----------------------------------------------|
| `ALIAS`                   | `Adaptation.stream` and `Adaptation.prepared` |
| `STOP`                    | `Adaptation.prepared`                         |
| `FIT_NEW_COLUMN`, `REFIT` | The refit that `calls_for_refit` asks for     |
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cleanlane.evolution.operators import StreamOperators
from cleanlane.evolution.tree import Action, Leaf
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Table
from cleanlane.schema.model import match_names
from cleanlane.workspace.state import TunedStream
from cleanlane.workspace.versions import Change, Operation, Version


@dataclass(frozen=True)
class Adaptation:
    """Describes how a stream's lanes clean the batches that come with one particular set of column names.

    An adaptation holds the batches' schema version and the lanes to use. It maps each column's name as sent to the
    workspace's name, by which the steps know the column. `prepared` gives a batch in the form that the lanes need, and
    `stream` gives the lanes that read that form.
    """

    version: Version
    lanes: TunedStream  # The tuned or refitted lanes, which know the columns by the workspace's names.
    ours: dict[str, str]  # Maps each of the version's columns, as these batches spell it, to the workspace's name.
    omitted: tuple[str, ...]  # the version's columns that these batches leave out, by the workspace's names
    stopped: frozenset[str]  # the lanes' measurements that are no longer expected

    @classmethod
    def of(
        cls, version: Version, lanes: TunedStream, sent: Sequence[str], operators: StreamOperators | None = None
    ) -> "Adaptation":
        """Return the adaptation for batches of a schema version that have the columns named in `sent`.

        `sent` may leave out some of the version's columns. `operators` lists the steps of `lanes` by column. A caller
        that adapts often passes `operators` in, so that the list is built only once.
        """
        operators = operators or StreamOperators(lanes)
        columns = version.columns
        present = {spelling: columns[name] for name, spelling in match_names(list(columns), sent).items()}
        present_names = set(present.values())
        absent = {name: ours for name, ours in columns.items() if ours not in present_names}

        def is_aliased(name: str, ours: str) -> bool:
            return name != ours and Action.ALIAS in operators.actions(Change(Operation.RENAME, name, old=ours))

        def is_stopped(name: str) -> bool:
            return Action.STOP in operators.actions(Change(Operation.DELETE, name))

        deleted = {column.name for column in lanes.schema.measurements}.difference(columns.values())
        return cls(
            version=version,
            lanes=lanes,
            ours={name: ours if is_aliased(name, ours) else name for name, ours in (present | absent).items()},
            omitted=tuple(set(absent.values())),
            stopped=frozenset(filter(is_stopped, deleted)),
        )

    @cached_property
    def stream(self) -> TunedStream:
        """The tuned stream to clean with, whose schema is adjusted to read the tables that `prepared` returns.

        The schema gets an alias for each renamed column, and the version's order of day and month if the version has
        one.
        """
        aliases = [(ours, name) for ours, name in self._prepared_names.items() if ours != name]
        schema = self.lanes.schema.with_aliases(aliases)
        if schema.time and self.version.date_order:
            schema = replace(schema, time=replace(schema.time, date_order=self.version.date_order))
        return self.lanes if schema == self.lanes.schema else replace(self.lanes, schema=schema)

    @cached_property
    def renames(self) -> dict[str, str]:
        """A mapping from the sent name to the workspace's name, for each column whose two names differ."""
        return {sent: ours for sent, ours in self.ours.items() if sent != ours}

    def prepared(self, table: Table, *, is_gathered: bool = False) -> Table:
        """Return a batch with its columns renamed, joined or added, so that the adapted lanes can clean it.

        Renamed columns get the workspace's names back if the stream's `names` setting is "workspace". If some records
        have a column under its old name and some under its new name, the two are joined into one column. A batch of
        records that `is_gathered` from single readings gets every expected measurement column, so that its gaps are
        filled.
        """
        prepared = self._with_our_columns(table, is_gathered)
        prepared.skipped = table.skipped
        return prepared

    def _with_our_columns(self, table: Table, is_gathered: bool) -> Table:
        if self.renames and self.lanes.settings.names == "workspace":
            table = table.renamed(self.renames)
        if not isinstance(table, RecordTable) or not (is_gathered or self.renames):
            return table
        names = self._prepared_names
        joined = {sent: names[ours] for sent, ours in self.ours.items() if sent != names[ours] and sent in table.names}
        measurements = self.lanes.schema.measurements if is_gathered and not self.lanes.schema.long else ()
        expected = [names.get(column.name, column.name) for column in measurements if column.name not in self.stopped]
        return table.aligned(expected, joined)

    @cached_property
    def _prepared_names(self) -> dict[str, str]:
        """A mapping from each column's workspace name to the column's name in the table that `prepared` returns.

        If the stream keeps the sent names and a column is sent under several, the first of those names is used.
        """
        keeps_sent_names = self.lanes.settings.names == "sent"
        return {ours: sent if keeps_sent_names else ours for sent, ours in reversed(self.ours.items())}


def effects(change: Change, stream: TunedStream) -> dict[Leaf, list[str]]:
    """Return the names of a stream's steps, grouped by the leaf of the decision tree that a schema change gives them.

    A leaf says what the change means for a step. The steps of all lanes are included, and `cleanlane schema` shows the
    result.
    """
    return StreamOperators(stream).steps_by_leaf(change)


def settled_columns(version: Version) -> list[str]:
    """Return the workspace's names of those columns of a schema version that may be cleaned.

    A column that is only suspected of being a renamed one is left out. That column passes through uncleaned until the
    user confirms or rejects the rename.
    """
    doubtful = {change.column for change in version.unsettled}
    return list(dict.fromkeys(ours for sent, ours in version.columns.items() if sent not in doubtful))


def calls_for_refit(version: Version, lanes: TunedStream) -> bool:
    """Return whether a schema version adds or deletes a column in a way that requires the lanes to be refitted.

    The version's columns are compared with those that `lanes` know, and the decision tree judges each difference. The
    old and the new column of a doubtful rename do not count until the user has said what the change was.
    """
    columns = settled_columns(version)
    in_doubt = {change.old for change in version.unsettled}
    known = lanes.schema.names
    added = [Change(Operation.ADD, name) for name in columns if name not in known]
    deleted = [Change(Operation.DELETE, name) for name in known if name not in columns and name not in in_doubt]
    return _needs_refit(added + deleted, lanes)


def calls_for_second_refit(refitted: TunedStream, tuned: TunedStream) -> bool:
    """Return whether a refit has added measurement columns for which the lanes should be refitted once more.

    The new columns are those that `refitted` has and `tuned` lacks. The first refit had only a few rows to learn them
    from.
    """
    new = [column.name for column in refitted.schema.measurements if column.name not in tuned.schema.names]
    return _needs_refit([Change(Operation.ADD, name) for name in new], tuned)


def _needs_refit(changes: Iterable[Change], lanes: TunedStream) -> bool:
    operators = StreamOperators(lanes)
    return any(action.needs_refit for change in changes for action in operators.actions(change))
