"""Carrying out the actions that the decision tree gives for a version's changes. Nothing else decides them.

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
    """How batches with one set of column names are cleaned."""

    version: Version
    lanes: TunedStream  # as tuned or refitted, by the workspace's names
    ours: dict[str, str]  # the workspace's name for each of the version's columns, as these batches spell it
    omitted: tuple[str, ...]  # the version's columns that these batches leave out, by the workspace's names
    stopped: frozenset[str]  # the lanes' measurements that are no longer expected

    @classmethod
    def of(
        cls, version: Version, lanes: TunedStream, sent: Sequence[str], operators: StreamOperators | None = None
    ) -> "Adaptation":
        """For batches that have the `sent` ones of the version's columns.

        `operators` are those of `lanes`. A caller that adapts often passes them, so that they are listed only once.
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
        """The lanes, with the aliases and the date order of the table that `prepared` gives."""
        aliases = [(ours, name) for ours, name in self._prepared_names.items() if ours != name]
        schema = self.lanes.schema.with_aliases(aliases)
        if schema.time and self.version.date_order:
            schema = replace(schema, time=replace(schema.time, date_order=self.version.date_order))
        return self.lanes if schema == self.lanes.schema else replace(self.lanes, schema=schema)

    @cached_property
    def renames(self) -> dict[str, str]:
        """The workspace's name for each column that is sent under another."""
        return {sent: ours for sent, ours in self.ours.items() if sent != ours}

    def prepared(self, table: Table, *, is_gathered: bool = False) -> Table:
        """The batch as the lanes are to see it.

        A column that some records have under its old name, and some under its new one, is joined into one.
        A batch that `is_gathered` from single readings gets every expected measurement, so that gaps are filled.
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
        """Each column's name in the prepared table, by the workspace's. Of several that are sent, it is the first."""
        keeps_sent_names = self.lanes.settings.names == "sent"
        return {ours: sent if keeps_sent_names else ours for sent, ours in reversed(self.ours.items())}


def effects(change: Change, stream: TunedStream) -> dict[Leaf, list[str]]:
    """The steps of all lanes, by the leaf that they reach for this change. `cleanlane schema` shows them."""
    return StreamOperators(stream).steps_by_leaf(change)


def settled_columns(version: Version) -> list[str]:
    """The columns that may be cleaned, by the workspace's names. One that the user is asked about passes through."""
    doubtful = {change.column for change in version.unsettled}
    return list(dict.fromkeys(ours for sent, ours in version.columns.items() if sent not in doubtful))


def calls_for_refit(version: Version, lanes: TunedStream) -> bool:
    """Whether the tree asks for a refit, for a column that the version has beyond those of the lanes, or lacks.

    The two columns of a doubtful rename do not count until the user has said what the change was.
    """
    columns = settled_columns(version)
    in_doubt = {change.old for change in version.unsettled}
    known = lanes.schema.names
    added = [Change(Operation.ADD, name) for name in columns if name not in known]
    deleted = [Change(Operation.DELETE, name) for name in known if name not in columns and name not in in_doubt]
    return _needs_refit(added + deleted, lanes)


def calls_for_second_refit(refitted: TunedStream, tuned: TunedStream) -> bool:
    """The same for the measurements that a refit has added. It had only a few rows to learn them from."""
    new = [column.name for column in refitted.schema.measurements if column.name not in tuned.schema.names]
    return _needs_refit([Change(Operation.ADD, name) for name in new], tuned)


def _needs_refit(changes: Iterable[Change], lanes: TunedStream) -> bool:
    operators = StreamOperators(lanes)
    return any(action.needs_refit for change in changes for action in operators.actions(change))
