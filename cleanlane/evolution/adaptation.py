"""What a version makes of a stream: aliases for its lanes, and what its changes mean for each step."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cleanlane.evolution.tree import Leaf, decide
from cleanlane.lane.lane import Lane
from cleanlane.lane.repeats import row_steps
from cleanlane.lane.text import with_allowed_words
from cleanlane.steps.scope import Operator, Roles
from cleanlane.tables.records import RecordTable
from cleanlane.tables.schema import Schema, match_names
from cleanlane.tables.table import Table
from cleanlane.workspace.state import Stream
from cleanlane.workspace.versions import Change, Operation, Version


@dataclass(frozen=True)
class Adaptation:
    """How batches with one set of column names are cleaned."""

    version: Version
    lanes: Stream  # as tuned or refitted, by the workspace's names
    ours: dict[str, str]  # the workspace's name for each of the version's columns, as these batches spell it
    omitted: tuple[str, ...]  # by the workspace's names: those that they leave out

    @classmethod
    def of(cls, version: Version, lanes: Stream, sent: Sequence[str]) -> "Adaptation":
        """For batches that have these of the version's columns."""
        spelled = match_names(list(version.columns), sent)
        present = {theirs: version.columns[name] for name, theirs in spelled.items()}
        absent = {name: ours for name, ours in version.columns.items() if ours not in present.values()}
        return cls(version, lanes, present | absent, tuple(set(absent.values())))

    @cached_property
    def stream(self) -> Stream:
        """The lanes, for the table that `prepared` gives."""
        schema = self.lanes.schema.with_aliases((ours, sent) for ours, sent in self._main.items() if ours != sent)
        if schema.time and self.version.date_order:
            schema = replace(schema, time=replace(schema.time, date_order=self.version.date_order))
        return self.lanes if schema == self.lanes.schema else replace(self.lanes, schema=schema)

    @cached_property
    def renames(self) -> dict[str, str]:
        """What turns the names that were sent into the workspace's."""
        return {sent: ours for sent, ours in self.ours.items() if sent != ours}

    @cached_property
    def _main(self) -> dict[str, str]:
        """The name of each column in the prepared table."""
        keeps_names = self.lanes.settings.names == "sent"
        return {ours: sent if keeps_names else ours for sent, ours in reversed(self.ours.items())}

    def prepared(self, table: Table, *, is_gathered: bool = False) -> Table:
        """The batch as the lanes are to see it. One gathered from single readings has every measurement."""
        if self.renames and self.lanes.settings.names == "workspace":
            table = table.renamed(self.renames)
        if not isinstance(table, RecordTable) or not (is_gathered or self.renames):
            return table
        joined = {s: self._main[ours] for s, ours in self.ours.items() if s != self._main[ours] and s in table.names}
        measured = (column.name for column in self.lanes.schema.measurements if is_gathered)
        return table.aligned([self._main[name] for name in measured if name in self._main], joined)


def operators_of(lane: Lane, schema: Schema) -> list[Operator]:
    """Each of a lane's steps on each of its columns, the steps that the settings turn on included."""
    measurements, texts = (tuple(column.name for column in part) for part in (schema.measurements, schema.texts))
    roles = Roles(measurements, texts, (schema.key,) if schema.key else (), schema.time.columns if schema.time else ())
    text = with_allowed_words(lane.text, schema)
    stages = (*lane.stages, *(text.stages if text else ()), *((step, None) for step in row_steps(schema)))
    return [operator for step, state in stages for operator in step.operators(roles, state)]


def effects(change: Change, stream: Stream) -> dict[Leaf, list[str]]:
    """The steps of all lanes, by what the change does to them. A step is unaffected only if it is so in all columns."""
    operators = [operator for lane in stream.lanes.values() for operator in operators_of(lane, stream.schema)]
    by_step: defaultdict[str, set[Leaf]] = defaultdict(set)
    for operator in operators:
        by_step[operator.step] |= {decide(operator, part) for part in change.in_effect()}
    by_leaf: defaultdict[Leaf, list[str]] = defaultdict(list)
    for step, leaves in by_step.items():
        for leaf in leaves - {Leaf.UNAFFECTED} or leaves:
            by_leaf[leaf].append(step)
    return dict(sorted(by_leaf.items()))


def settled_columns(version: Version) -> list[str]:
    """By the workspace's names: those that may be cleaned. One that the user is asked about passes through."""
    doubtful = {change.column for change in version.unsettled}
    return list(dict.fromkeys(ours for sent, ours in version.columns.items() if sent not in doubtful))


def calls_for_refit(version: Version, lanes: Stream) -> bool:
    """Whether it has columns that these lanes do not know, or lacks context that they were fitted with."""
    columns, known = settled_columns(version), lanes.schema.names
    awaited = {change.old for change in version.unsettled}
    gone = (Change(Operation.DELETE, name) for name in known if name not in columns and name not in awaited)
    return not set(columns) <= set(known) or any(Leaf.CONTEXT_GONE in effects(change, lanes) for change in gone)
