"""Following a stream's schema from batch to batch. A known set of names costs one look in a dictionary."""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from cleanlane.errors import ForeignError, InputError, quoted
from cleanlane.evolution.adaptation import Adaptation, calls_for_refit
from cleanlane.evolution.detection import OMITTED_FOR_GOOD, Finding, detect
from cleanlane.evolution.gathering import Gathering
from cleanlane.evolution.kinship import foreign, own_columns
from cleanlane.evolution.ledger import Ledger
from cleanlane.tables.records import RecordTable
from cleanlane.tables.schema import match_names
from cleanlane.tables.table import Table
from cleanlane.workspace.state import Stream
from cleanlane.workspace.versions import Operation, Version, Versions

_SECOND_REFIT = 5  # times as many rows as the first; new columns have only these to be learned from
_SHAPES_KEPT, _MOST_CELLS_GATHERED = 256, 2_000_000


class Tracker:
    """Gives each batch its version, and makes a new one where none fits. It may be used from several threads."""

    def __init__(
        self,
        stream: Stream,
        on_change: Callable[[Version | None, Version], None] = lambda *_: None,
        *,
        stores: bool = True,
        gathers: bool = False,
    ) -> None:
        """`on_change` gets each version that is new or different, after what it was before.

        If it `gathers`, it keeps the rows of each version that calls for a refit.
        """
        self.ledger, self._tuned, self._on_change = Ledger(stream, stores=stores), stream, on_change
        self.latest = 1  # the number of the last batch's version
        self._lock, self._history = threading.RLock(), Versions()
        self._shapes: dict[tuple[tuple[str, ...], bool], Adaptation] = {}
        self._refits: dict[str, Stream] = {}
        self.gathering = Gathering()
        self._omitted_for: dict[str, int] = {}
        self._returned: set[int] = set()
        self._gathers = gathers
        self._take_up(tells=False)

    def adapt(self, table: Table, *, is_gathered: bool = False) -> tuple[Adaptation, Table]:
        """The batch's version, and the batch as its lanes are to see it. One that is not understood changes nothing."""
        if not len(table):
            raise InputError("the batch has no rows. Send at least one reading.")
        with self._lock:
            if adaptation := self._shapes.get((tuple(table.names), isinstance(table, RecordTable))):
                self._returned.add(adaptation.version.number)
            adaptation = adaptation or self._find(table, is_gathered)
            if adaptation.omitted or self._omitted_for:
                adaptation = self._count_omissions(adaptation, table)
            self.latest = adaptation.version.number
            if self.gathering.add(self.latest, table) and self._judge_again(adaptation.version):
                adaptation = self._find(table, is_gathered)
        return adaptation, adaptation.prepared(table, is_gathered=is_gathered)

    def preview(self, table: Table) -> tuple[Adaptation, Table]:
        """The same for a batch on its own, of which nothing is remembered."""
        with self._lock:
            adaptation = self._shapes.get((tuple(table.names), isinstance(table, RecordTable)))
            if adaptation is None or adaptation.omitted:
                apart = Tracker(self._tuned, stores=False)
                apart._refits = self._refits
                if (adaptation := apart.adapt(table)[0]).version in self._history.versions:
                    self._shapes |= apart._shapes if len(self._shapes) < _SHAPES_KEPT else {}
        return adaptation, adaptation.prepared(table)

    def refresh(self) -> None:
        """Take up the user's decisions, and finished refits."""
        with self._lock:
            self.ledger.refresh()
            self._take_up()

    def lanes_of(self, version: Version) -> Stream:
        """The lanes that clean its batches."""
        if not version.lanes or version.is_rolled_back:
            return self._tuned
        if version.lanes not in self._refits:
            self._refits[version.lanes] = self._tuned.refitted(version.lanes)
        return self._refits[version.lanes]

    def rows_to_refit_on(self, version: Version) -> int:
        """How many of its rows a refit should wait for; 0 if it needs none."""
        settings = self._tuned.settings
        if version.is_rolled_back or version.number == 1 or not settings.refit_seconds:
            return 0
        rows = max(min(settings.refit_rows, _MOST_CELLS_GATHERED // _SECOND_REFIT // len(version.names)), 100)
        lanes = self.lanes_of(version)
        if not version.refitted_on:
            return rows * calls_for_refit(version, lanes)
        has_new = any(column.name not in self._tuned.schema.names for column in lanes.schema.measurements)
        return _SECOND_REFIT * rows * (has_new and version.refitted_on < _SECOND_REFIT * rows)

    def status(self, version: Version) -> str:
        """Where a version stands, in words."""
        if version.is_rolled_back:
            return "rolled back"
        if version.questions:
            return "waits for you to confirm or reject " + ", ".join(quoted(c.column) for c in version.questions)
        if self.rows_to_refit_on(version) and not version.refitted_on:
            return "adapted; not refitted yet"
        if version.number == 1:
            return "as tuned"
        return version.outcome or ("adapted" if version.changes else "has the names of several versions")

    def due_for_refit(self) -> list[Version]:
        """The versions that have gathered their rows."""
        versions = self._history.versions
        return [
            v for v in versions if (rows := self.gathering.count(v.number)) and 0 < self.rows_to_refit_on(v) <= rows
        ]

    def _find(self, table: Table, is_gathered: bool) -> Adaptation:
        omits, schema = isinstance(table, RecordTable), self._tuned.schema
        sent = self._sent(table)
        if (version := self._known(sent, omits)) is None:
            self.refresh()
            version = self._known(sent, omits) or self._add(table, self._history)
        adaptation = Adaptation.of(version, self.lanes_of(version), sent)
        present = set(adaptation.ours.values()).difference(adaptation.omitted)
        if adaptation.omitted and present <= set(schema.names) and present.isdisjoint(own_columns(schema)):
            if not (is_gathered and present):
                raise foreign(schema, table.names)
        elif len(sent) >= len(table.names) - (schema.target in table.names):
            if len(self._shapes) >= _SHAPES_KEPT:
                self._shapes.clear()
            self._shapes[tuple(table.names), omits] = adaptation
        return adaptation

    def _sent(self, table: Table) -> list[str]:
        """The names that count. A null in an unknown field says nothing: it may stand for a whole nested object."""
        names = [name for name in table.names if name != self._tuned.schema.target]
        if not isinstance(table, RecordTable):
            return names
        return [name for name in names if name in self.names or any(cell is not None for cell in table.column(name))]

    def _known(self, sent: Sequence[str], omits: bool) -> Version | None:
        """A header states all columns, while records may leave some out."""
        fitting = (v for v in self._history.versions if len(match_names(list(v.columns), sent)) == len(sent))
        fitting = (v for v in fitting if omits or len(set(v.columns.values())) == len(v.names) == len(sent))
        return min(fitting, key=lambda v: (len(v.names), v.number != self.latest, -v.number), default=None)

    def _add(self, table: Table, among: Versions, deleted: Collection[str] = ()) -> Version:
        finding = detect(table, sent := self._sent(table), self._tuned, among, deleted)
        trial = Adaptation.of(finding.version, self.lanes_of(finding.version), sent)
        trial.stream.schema.read(trial.prepared(table))
        self._record(finding, is_new=True)
        return self._history.versions[-1]

    def _record(self, finding: Finding, *, is_new: bool) -> None:
        def edit(history: Versions) -> Versions:
            version, stored = finding.version, history.get(finding.version.number)
            if is_new:
                version = replace(version, number=history.count + 1)
            elif stored is None or not stored.is_provisional:
                return history
            return replace(history.with_version(version), added=history.added + finding.prints)

        self.ledger.change(edit, self._returned)
        self._take_up()

    def _count_omissions(self, adaptation: Adaptation, table: Table) -> Adaptation:
        self._omitted_for = {name: self._omitted_for.get(name, 0) + len(table) for name in adaptation.omitted}
        if deleted := [name for name, rows in self._omitted_for.items() if rows >= OMITTED_FOR_GOOD]:
            self._omitted_for = {}
            with suppress(ForeignError):
                self._add(table, replace(self._history, versions=(adaptation.version,)), deleted)
                return self._find(table, is_gathered=True)
        return adaptation

    def _judge_again(self, version: Version) -> bool:
        """Each time that the rows of a provisional version have doubled. Returns whether they have."""
        parent = self._history.get(version.parent)
        if not (parent and version.is_provisional and self.gathering.count(version.number) >= 2 * version.rows):
            return False
        rows = self.gathering.rows(version.number)
        deleted = [change.column for change in version.changes if change.operation is Operation.DELETE]
        finding = Finding(version, ())
        with suppress(InputError):
            finding = detect(rows, self._sent(rows), self._tuned, replace(self._history, versions=(parent,)), deleted)
        revised = replace(finding.version, number=version.number, time=version.time, rows=len(rows))
        self._record(replace(finding, version=revised), is_new=False)
        return True

    def _rows_wanted(self, version: Version) -> int:
        return max(self.rows_to_refit_on(version) if self._gathers else 0, 2 * version.rows * version.is_provisional)

    def _take_up(self, *, tells: bool = True) -> None:
        before, history = self._history, self.ledger.history
        if history is before:
            return
        self._history, self._shapes = history, {}
        self.names = tuple(dict.fromkeys(name.sent for version in history.versions for name in version.names))
        """Every name that a column is known to be sent under."""
        self._refits = {v.lanes: self._refits[v.lanes] for v in history.versions if v.lanes in self._refits}
        self.gathering.want({version.number: self._rows_wanted(version) for version in history.versions})
        self._returned &= {version.number for version in history.versions}
        for version in history.versions if tells else ():
            if version != (earlier := before.get(version.number)):
                self._on_change(earlier, version)
