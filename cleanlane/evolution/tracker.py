"""Follows a stream's schema from batch to batch, and gives each batch its schema version.

A batch whose column names have been seen before costs only one dictionary lookup.
"""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from cleanlane.errors import ForeignError, InputError, quoted
from cleanlane.evolution.adaptation import Adaptation, calls_for_refit, calls_for_second_refit
from cleanlane.evolution.detection import OMISSIONS_TO_DELETE, DetectedVersion, detect
from cleanlane.evolution.foreign import defining_columns, foreign_error
from cleanlane.evolution.gathering import Gathering
from cleanlane.evolution.operators import StreamOperators
from cleanlane.evolution.store import VersionStore
from cleanlane.io.record_table import RecordTable
from cleanlane.io.table import Table
from cleanlane.schema.model import match_names
from cleanlane.workspace.state import TunedStream
from cleanlane.workspace.versions import Operation, Version, Versions

# The second refit waits for this many times the rows of the first. New columns are learned from those rows alone.
_SECOND_REFIT = 5
_FEWEST_REFIT_ROWS = 100
_MOST_CELLS_GATHERED = 2_000_000  # The most cells that are buffered for one version.
_SHAPES_KEPT = 256

_Shape: TypeAlias = tuple[tuple[str, ...], bool]  # A batch's column names, and whether the batch consists of records.


class Tracker:
    """Matches each batch of a stream to a schema version, and creates a new version if no known version fits.

    A version is one set of column names, with the changes that led to it. The tracker also says when a version's lanes
    are due for a refit. A tracker may be used from several threads.
    """

    def __init__(
        self,
        stream: TunedStream,
        on_change: Callable[[Version | None, Version], None] = lambda *_: None,
        *,
        stores: bool = True,
        gathers: bool = False,
    ) -> None:
        """Create a tracker for a tuned stream, starting from the schema versions that are stored with the stream.

        `on_change(before, after)` is called for each version that is new or has changed, and `before` is None for a new
        version. If `stores` is True, new versions are written to the workspace. If `gathers` is True, the tracker
        buffers the rows that refits need.
        """
        self.store = VersionStore(stream, stores=stores)
        self.gathering = Gathering()
        self.latest = 1  # the number of the last batch's version
        self.names: tuple[str, ...] = ()  # every name that a column is known to be sent under

        self._tuned = stream
        self._on_change = on_change
        self._gathers = gathers
        self._lock = threading.RLock()
        self._history = Versions()  # The store's history, as of when it was last adopted.
        self._adaptations: dict[_Shape, Adaptation] = {}
        self._tuned_operators = StreamOperators(stream)
        self._refit_operators: dict[str, StreamOperators] = {}  # by `Version.lanes`
        self._omissions: dict[str, int] = {}  # for each field, the readings in a row that have left it out
        self._in_use: set[int] = set()  # the versions that have had more than one batch
        self._adopt_history()

    def adapt(
        self, table: Table, *, is_gathered: bool = False, may_be_foreign: bool = True
    ) -> tuple[Adaptation, Table]:
        """Find or create a batch's schema version, and return its adaptation and the batch prepared for cleaning.

        The adaptation says which lanes clean the batch, and under which column names. The prepared batch has its
        columns renamed, joined or added to suit those lanes. `is_gathered` says that the batch was put together from
        single readings.

        An empty batch raises `InputError`. A batch with none of the stream's measurements seems to belong to another
        stream. It raises `ForeignError` if `may_be_foreign` is set, and otherwise its columns pass through uncleaned. A
        refused batch leaves the tracker unchanged.
        """
        if not len(table):
            raise InputError("the batch has no rows. Send at least one reading.")
        with self._lock:
            adaptation = self._adaptations.get(_shape_of(table))
            if adaptation is None:
                adaptation = self._find(table, may_be_foreign)
            else:
                self._in_use.add(adaptation.version.number)
            if adaptation.omitted or self._omissions:
                adaptation = self._count_omissions(adaptation, table)
            self.latest = adaptation.version.number
            if self.gathering.add(self.latest, table) and self._detect_again(adaptation.version):
                adaptation = self._find(table, may_be_foreign)
        return adaptation, adaptation.prepared(table, is_gathered=is_gathered)

    def preview(self, table: Table) -> tuple[Adaptation, Table]:
        """Return a batch's adaptation and the batch prepared for cleaning, without recording anything about the batch.

        The adaptation says which lanes clean the batch, and under which column names. The prepared batch has its
        columns renamed or joined to suit those lanes. Unlike in `adapt`, the fields that earlier batches omitted play
        no part. No schema version is added to this tracker, and none of the batch's rows are buffered.
        """
        with self._lock:
            adaptation = self._adaptations.get(_shape_of(table))
            if adaptation is None or adaptation.omitted:
                scratch = Tracker(self._tuned, stores=False)
                scratch._tuned_operators = self._tuned_operators
                scratch._refit_operators = self._refit_operators
                adaptation, _ = scratch.adapt(table)
                if adaptation.version in self._history.versions and len(self._adaptations) < _SHAPES_KEPT:
                    self._adaptations |= scratch._adaptations
        return adaptation, adaptation.prepared(table)

    def refresh(self) -> None:
        """Reload the stored schema versions, to take up the user's decisions and refits from other processes.

        `on_change` is called for each version that is new or has changed.
        """
        with self._lock:
            self.store.refresh()
            self._adopt_and_announce()

    def lanes_of(self, version: Version) -> TunedStream:
        """Return the tuned stream whose lanes clean a schema version's batches.

        The result is the version's refit if it has one and is not rolled back, and otherwise the original tuning.
        """
        return self._operators_of(version).stream

    def rows_to_refit_on(self, version: Version) -> int:
        """Return how many rows of a schema version must be buffered for its next refit, or 0 if no refit is to come.

        The first refit waits for the `refit_rows` setting, or for fewer rows if the table is very wide. A version with
        a new measurement gets a second refit, on five times as many rows.
        """
        settings = self._tuned.settings
        if version.is_rolled_back or version.number == 1 or not settings.refit_seconds or self._tuned.schema.long:
            return 0
        rows_in_memory = _MOST_CELLS_GATHERED // len(version.names)
        for_first = max(min(settings.refit_rows, rows_in_memory // _SECOND_REFIT), _FEWEST_REFIT_ROWS)
        for_second = _SECOND_REFIT * for_first
        lanes = self.lanes_of(version)
        if not version.refitted_on:
            return for_first if calls_for_refit(version, lanes) else 0
        return for_second if version.refitted_on < for_second and calls_for_second_refit(lanes, self._tuned) else 0

    def due_for_refit(self) -> list[Version]:
        """Return the schema versions for which enough rows are buffered to run their next refit."""

        def is_due(version: Version) -> bool:
            gathered = self.gathering.count(version.number)
            return gathered > 0 and 0 < self.rows_to_refit_on(version) <= gathered

        return list(filter(is_due, self._history.versions))

    def awaits_first_refit(self, version: Version) -> bool:
        """Return whether a schema version needs its lanes refitted and has had no refit yet."""
        return not version.refitted_on and self.rows_to_refit_on(version) > 0

    def uncleaned(self, version: Version) -> list[str]:
        """Return the columns of a schema version that pass through uncleaned, because its lanes do not know them.

        The columns are named as they are sent. A column whose suspected rename awaits the user's decision is not
        listed.
        """
        known = self.lanes_of(version).schema.names
        in_doubt = {change.column for change in version.questions}
        return [sent for sent, ours in version.columns.items() if ours not in known and sent not in in_doubt]

    def status(self, version: Version) -> str:
        """Return a short phrase that tells the user the state of a schema version.

        Examples are "as tuned", "rolled back" and "adapted; not refitted yet".
        """
        if version.is_rolled_back:
            return "rolled back"
        if version.questions:
            columns = ", ".join(quoted(change.column) for change in version.questions)
            return f"waits for you to confirm or reject {columns}"
        awaits_refit = self.awaits_first_refit(version)
        if uncleaned := self.uncleaned(version):
            until = " until the refit" if awaits_refit else ""
            passing = f"passes {', '.join(map(quoted, uncleaned))} through uncleaned{until}"
            return f"{version.outcome}; {passing}" if version.outcome else passing
        if awaits_refit:
            return "adapted; not refitted yet"
        if version.number == 1:
            return "as tuned"
        return version.outcome or ("adapted" if version.changes else "has the names of several versions")

    def _operators_of(self, version: Version) -> StreamOperators:
        if not version.lanes or version.is_rolled_back:
            return self._tuned_operators
        if version.lanes not in self._refit_operators:
            self._refit_operators[version.lanes] = StreamOperators(self._tuned.refitted(version.lanes))
        return self._refit_operators[version.lanes]

    def _adaptation(self, version: Version, sent: Sequence[str]) -> Adaptation:
        operators = self._operators_of(version)
        return Adaptation.of(version, operators.stream, sent, operators)

    def _find(self, table: Table, may_be_foreign: bool) -> Adaptation:
        """Return the adaptation for a batch whose column names are not in the cache, and cache it where that is safe.

        The adaptation says which lanes clean the batch, and under which column names. A known schema version is used if
        one fits the batch, and otherwise a new version is added. If `may_be_foreign` is set and the batch has none of
        the stream's measurements, `ForeignError` is raised.
        """
        schema = self._tuned.schema
        sent = self._sent_names(table)
        adaptation = self._adaptation(self._version_for(table, sent, may_be_foreign), sent)

        present = set(adaptation.ours.values()).difference(adaptation.omitted)
        has_added_column = not present <= set(schema.names)
        if adaptation.omitted and not has_added_column and present.isdisjoint(defining_columns(schema)):
            if may_be_foreign:
                raise foreign_error(schema, table.names)
            return adaptation

        # A field that did not count, being all null, may have values in the next batch of this shape.
        if all(name == schema.target for name in set(table.names).difference(sent)):
            if len(self._adaptations) >= _SHAPES_KEPT:
                self._adaptations.clear()
            self._adaptations[_shape_of(table)] = adaptation
        return adaptation

    def _sent_names(self, table: Table) -> list[str]:
        """Return the names of a batch's columns that count when the batch is matched to a schema version.

        A model's target column never counts. In records, an unknown field that is null in every row does not count
        either, because the null may stand for a whole nested object.
        """
        names = [name for name in table.names if name != self._tuned.schema.target]
        if not isinstance(table, RecordTable):
            return names
        return [name for name in names if name in self.names or any(cell is not None for cell in table.column(name))]

    def _version_for(self, table: Table, sent: Sequence[str], may_be_foreign: bool) -> Version:
        may_omit = isinstance(table, RecordTable)
        version = self._known_version(sent, may_omit)
        if version is None:
            self.refresh()  # another process may have added it
            version = self._known_version(sent, may_omit)
        return version or self._add_version(table, self._history, may_be_foreign=may_be_foreign)

    def _known_version(self, sent: Sequence[str], may_omit: bool) -> Version | None:
        """Return the known schema version with the fewest columns that fits the names `sent`, or None if none fits.

        A version fits if it has exactly those columns, or at least those columns if the batch `may_omit` fields. Among
        versions of equal size, the last batch's version is preferred, and then the newest.
        """

        def fits(version: Version) -> bool:
            columns = version.columns
            if len(match_names(list(columns), sent)) != len(sent):
                return False
            # A header states each column once, while records may leave some out.
            return may_omit or len(set(columns.values())) == len(version.names) == len(sent)

        def rank(version: Version) -> tuple[int, bool, int]:
            return len(version.names), version.number != self.latest, -version.number

        return min(filter(fits, self._history.versions), key=rank, default=None)

    def _add_version(
        self, table: Table, parents: Versions, deleted: Collection[str] = (), *, may_be_foreign: bool = True
    ) -> Version:
        sent = self._sent_names(table)
        detected = detect(table, sent, self._tuned, parents, deleted, may_be_foreign=may_be_foreign)
        trial = self._adaptation(detected.version, sent)
        # This raises for an unreadable batch, so that such a batch makes no version.
        trial.stream.schema.read(trial.prepared(table))

        def add(history: Versions) -> Versions:
            numbered = replace(detected.version, number=history.count + 1)
            return _with_version(history, replace(detected, version=numbered))

        self._edit_history(add)
        return self._history.versions[-1]

    def _count_omissions(self, adaptation: Adaptation, table: Table) -> Adaptation:
        """Count the consecutive readings that have omitted each field, and return the adaptation to use for this batch.

        The adaptation says which lanes clean the batch, and under which column names. Once 200 consecutive readings
        have left a field out, the field counts as deleted. A new schema version is then added, and its adaptation is
        returned. Otherwise the given adaptation is returned. Key and time fields are not counted.
        """
        schema = self._tuned.schema
        # A record's key and time may travel beside it, as in a Kafka message.
        may_travel_beside = {*schema.key_columns, *(schema.time.columns if schema.time else ())}
        omitted = [name for name in adaptation.omitted if name not in may_travel_beside]
        self._omissions = {name: self._omissions.get(name, 0) + len(table) for name in omitted}
        deleted = [name for name, rows in self._omissions.items() if rows >= OMISSIONS_TO_DELETE]
        if deleted:
            self._omissions = {}
            with suppress(ForeignError):
                self._add_version(table, self._history_of_only(adaptation.version), deleted)
                return self._find(table, may_be_foreign=False)
        return adaptation

    def _detect_again(self, version: Version) -> bool:
        """Detect a provisional schema version's changes again if its rows have doubled, and return whether that ran.

        A version is provisional if its changes were judged on few rows. Once twice as many rows are buffered, the
        changes are detected on all those rows, and the stored version is revised.
        """
        parent = self._history.get(version.parent)
        if not (parent and version.is_provisional and self.gathering.count(version.number) >= 2 * version.rows):
            return False
        rows = self.gathering.rows(version.number)
        deleted = [change.column for change in version.changes if change.operation is Operation.DELETE]
        try:
            detected = detect(rows, self._sent_names(rows), self._tuned, self._history_of_only(parent), deleted)
        except InputError:
            detected = DetectedVersion(version, prints=())
        revised = replace(detected.version, number=version.number, time=version.time, rows=len(rows))

        def revise(history: Versions) -> Versions:
            stored = history.get(version.number)
            if stored is None or not stored.is_provisional:  # The version was forgotten, settled or refitted meanwhile.
                return history
            return _with_version(history, replace(detected, version=revised))

        self._edit_history(revise)
        return True

    def _history_of_only(self, version: Version) -> Versions:
        return replace(self._history, versions=(version,))

    def _edit_history(self, edit: Callable[[Versions], Versions]) -> None:
        self.store.change(edit, self._in_use)
        self._adopt_and_announce()

    def _adopt_and_announce(self) -> None:
        before = self._history
        if self.store.history is before:
            return
        self._adopt_history()
        for version in self._history.versions:
            earlier = before.get(version.number)
            if version != earlier:
                self._on_change(earlier, version)

    def _adopt_history(self) -> None:
        """Load the current history of schema versions from `self.store`, and reset the state that is derived from it.

        That state includes the cache of how to clean each set of column names, the known column names, and the number
        of rows to buffer for each version.
        """
        self._history = self.store.history
        versions = self._history.versions
        self._adaptations = {}
        self.names = tuple(dict.fromkeys(name.sent for version in versions for name in version.names))
        loaded = self._refit_operators
        self._refit_operators = {one.lanes: loaded[one.lanes] for one in versions if one.lanes in loaded}
        self.gathering.want({version.number: self._rows_wanted(version) for version in versions})
        self._in_use &= {version.number for version in versions}

    def _rows_wanted(self, version: Version) -> int:
        to_refit = self.rows_to_refit_on(version) if self._gathers else 0
        to_detect_again = 2 * version.rows if version.is_provisional else 0
        return max(to_refit, to_detect_again)


def _shape_of(table: Table) -> _Shape:
    return tuple(table.names), isinstance(table, RecordTable)


def _with_version(history: Versions, detected: DetectedVersion) -> Versions:
    return replace(history.with_version(detected.version), added=history.added + detected.prints)
