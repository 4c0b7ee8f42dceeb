"""Adapts a stream's tuned lanes to a schema version, by carrying out the actions of the decision tree.

A schema version is one set of column names that the stream is sent with. The decision tree, in `tree.py`, alone decides
how a cleaning step responds to an added, deleted or renamed column. The step may look the column up under its new name
(`ALIAS`), stop expecting it (`STOP`), or have the lanes fitted again (`FIT_NEW_COLUMN`, `REFIT`).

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
        """Return an `Adaptation`, which says how `lanes` clean a schema version's batches that have the columns `sent`.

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
        """The tuned stream to clean this version's batches with, its schema adjusted to their column names and dates.

        The schema gets an alias for each column that reaches the lanes under a new name. If the version's dates have
        proved whether the day or the month comes first, the schema gets that order too.
        """
        aliases = [(ours, name) for ours, name in self._prepared_names.items() if ours != name]
        schema = self.lanes.schema.with_aliases(aliases)
        if schema.time and self.version.date_order:
            schema = replace(schema, time=replace(schema.time, date_order=self.version.date_order))
        return self.lanes if schema == self.lanes.schema else replace(self.lanes, schema=schema)

    @cached_property
    def renames(self) -> dict[str, str]:
        """A mapping from each renamed column's name in the batch to its first name, by which the steps know it."""
        return {sent: ours for sent, ours in self.ours.items() if sent != ours}

    def prepared(self, table: Table, *, is_gathered: bool = False) -> Table:
        """Return a batch with its columns renamed, joined or added, so that the adapted lanes can clean it.

        Renamed columns get their first names back if the stream's `names` setting is "workspace". If some records have
        a column under its old name and some under its new name, the two are joined into one column. `is_gathered` says
        that the batch was put together from single readings. Such a batch of records, such as JSON objects, gets every
        expected measurement column, so that its gaps are filled.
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
        """A mapping from the name by which the steps know each column to its name in the batch that the lanes get.

        The two names differ only if the column was renamed and the stream's `names` setting is "sent". If such a column
        is sent under several names, the first of them is used.
        """
        keeps_sent_names = self.lanes.settings.names == "sent"
        return {ours: sent if keeps_sent_names else ours for sent, ours in reversed(self.ours.items())}


def effects(change: Change, stream: TunedStream) -> dict[Leaf, list[str]]:
    """Return the names of a stream's cleaning steps, grouped by how an added, deleted or renamed column affects them.

    Each key is a `Leaf`, which is one outcome of the decision tree for schema changes. The steps of all lanes are
    included, and `cleanlane schema` shows the result.
    """
    return StreamOperators(stream).steps_by_leaf(change)


def settled_columns(version: Version) -> list[str]:
    """Return those columns of a schema version that may be cleaned, by the names under which the steps know them.

    A column that is only suspected of being a renamed one is left out. That column passes through uncleaned until the
    user confirms or rejects the rename.
    """
    doubtful = {change.column for change in version.unsettled}
    return list(dict.fromkeys(ours for sent, ours in version.columns.items() if sent not in doubtful))


def calls_for_refit(version: Version, lanes: TunedStream) -> bool:
    """Return whether a schema version adds or deletes a column in a way that requires the lanes to be refitted.

    The version's columns are compared with those that `lanes` know. A difference calls for a refit if any cleaning step
    must be fitted to the new column, or fitted again. The old and the new column of a suspected rename do not count
    until the user has confirmed or rejected that rename.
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
