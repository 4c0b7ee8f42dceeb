"""Detects renamed columns, by matching the columns that have gone with new columns by name and by values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.evolution import names
from cleanlane.evolution.evidence.likelihood import IMPOSSIBLE, NO_EVIDENCE, PairEvidence, is_numeric
from cleanlane.evolution.evidence.numbers import of_empty_column, of_numbers
from cleanlane.evolution.evidence.ties import of_ties
from cleanlane.evolution.evidence.times import of_time
from cleanlane.evolution.evidence.words import of_words
from cleanlane.evolution.pairing import Pair, best_pairs
from cleanlane.io.table import Table
from cleanlane.schema.column import Kind
from cleanlane.schema.fingerprints import Fingerprint, fingerprints
from cleanlane.schema.model import Schema
from cleanlane.workspace.versions import Change, Operation

# These thresholds and weights are in units of evidence, which is roughly a log-likelihood ratio.
_WORTH_ASKING = -5.0  # a pair with less is no rename, not even a doubtful one
_SURE = 0.5
_CLEAR_LEAD = 3.2  # A sure rename must lead any other pairing by this much.
_UNIT_IN_DOUBT = 0.0
_NEW_UNIT = 2.5
_FOR_THE_NAME = {names.SAME: 9.0, names.CONTAINED: 5.0, names.HINTED: 1.5, names.UNRELATED: 0.0}
_MOST_AGAINST_THE_SAME_NAME = 3  # This cap means that only values of another type overrule the same name.

_MOST_PAIRS = 2500  # With more pairs of columns than this, only columns with related names are compared.
_MOST_TIED_PAIRS = 900  # With more pairs than this, renamed columns are not judged by their ties to each other.


@dataclass(frozen=True)
class KnownColumns:
    """The stored knowledge of a stream's columns, against which a batch's unknown columns are checked for renames.

    `prints` holds each known column's fingerprint, which is a statistical summary of its values. `earlier_names` holds
    the other names that each column has been sent under. Both are keyed by the column's first name, by which the steps
    know it.
    """

    schema: Schema  # The stream's schema, with an alias for each column that the batch has under another name.
    prints: Mapping[str, Fingerprint]
    earlier_names: Mapping[str, Collection[str]]  # The other names that each column has been sent under.


def find_renames(
    table: Table, known: KnownColumns, gone: Sequence[str], unknown: Sequence[str]
) -> tuple[list[Change], dict[str, Fingerprint]]:
    """Return the renames of `gone` columns to a batch's `unknown` columns, and the fingerprints of its columns.

    The sure renames, which are accepted without asking the user, are listed before the doubtful ones, which the user
    must confirm. A fingerprint is a statistical summary of a column's values.

    The key and the time are matched first, because they put the rows in order. After that, each sure rename helps to
    find the rest, because a column is also recognised by how it moves with the other columns.
    """
    search = _RenameSearch(table, known, gone, unknown)
    ordering = {column.name for column in known.schema.columns if column.kind in (Kind.KEY, Kind.TIME)}
    doubts_of_order = search.settle([name for name in gone if name in ordering], reorders_rows=True)
    other_doubts = search.settle([name for name in gone if name not in ordering], reorders_rows=False)

    # The user is asked about a new column only once. If the column could be the key or the time, and also some other
    # old column, the question names that other column.
    taken = {change.column for change in search.sure}
    doubts = reversed(other_doubts + doubts_of_order)
    questions = {change.column: change for change in doubts if change.column not in taken}
    return [*search.sure, *questions.values()], search.prints


class _RenameSearch:
    """Holds the state of a search for renamed columns in one batch.

    `sure` lists the renames that are certain so far. `prints` holds the fingerprints (statistical summaries) of the
    batch's columns. They are computed again when a renamed key or time changes the order of the rows.
    """

    def __init__(self, table: Table, known: KnownColumns, gone: Sequence[str], unknown: Sequence[str]) -> None:
        self._table = table
        self._known = known
        self._unknown = unknown
        self._schema = known.schema
        self._kinds = {column.name: column.kind for column in known.schema.columns}
        self._missing_codes = [
            code for column in known.schema.columns if column.name in gone for code in column.missing
        ]
        self.sure: list[Change] = []
        self.prints = fingerprints(table, self._schema, self._missing_codes)

    def settle(self, gone: Sequence[str], *, reorders_rows: bool) -> list[Change]:
        """Match the `gone` columns with the batch's unknown columns, and return the renames that stay doubtful.

        A rename is doubtful if the user must confirm it, and sure otherwise. Sure renames are added to `self.sure`, and
        the matching is repeated until it gives no more of them. `reorders_rows` says that the columns are key or time
        columns, so that the statistical summaries of the batch's columns are computed again after a sure rename.
        """
        while True:
            olds = [name for name in gone if all(name != change.old for change in self.sure)]
            news = [name for name in self._unknown if all(name != change.column for change in self.sure)]
            renames = self._best_renames(olds, news)
            sure = [change for change in renames if not change.is_doubtful]
            if not sure:
                return renames
            self.sure += sure
            self._schema = self._schema.with_aliases((change.subject, change.column) for change in sure)
            if reorders_rows:
                self.prints = fingerprints(self._table, self._schema, self._missing_codes)

    def _best_renames(self, olds: list[str], news: list[str]) -> list[Change]:
        """Return the renames in the best one-to-one pairing of the vanished columns `olds` with the columns `news`.

        Pairs are scored by their names and by their values. Each rename says whether it is doubtful, and whether the
        unit has changed. The matrices of scores are indexed [old, new].
        """
        if not (olds and news):
            return []
        likeness = np.array([[self._likeness(old, new) for new in news] for old in olds])
        evidence = self._evidence(olds, news, likeness)
        for_values = np.array([[one.weight for one in row] for row in evidence])
        is_possible = for_values > IMPOSSIBLE.weight
        has_same_name = is_possible & (likeness == names.SAME)
        for_values = np.where(has_same_name, np.maximum(for_values, -_MOST_AGAINST_THE_SAME_NAME), for_values)
        total = for_values + np.vectorize(_FOR_THE_NAME.get)(likeness)

        ties = self._ties(olds, news, is_possible) if total.size <= _MOST_TIED_PAIRS else None
        renames = []
        for pair in best_pairs(total - _WORTH_ASKING, ties):
            of_values = evidence[pair.old][pair.new]
            change = Change(
                operation=Operation.RENAME,
                column=news[pair.new],
                old=olds[pair.old],
                is_doubtful=not _is_sure(pair, of_values, likeness[pair.old, pair.new]),
                has_new_unit=of_values.for_new_unit >= _NEW_UNIT,
            )
            renames.append(change)
        return renames

    def _likeness(self, old: str, new: str) -> float:
        """Return how alike a new column's name is to an old column's name or to its earlier names, from 0 to 1.

        A match with an earlier name counts for at most `names.CONTAINED`, because firmware reuses names such as c1.
        """
        earlier_names = self._known.earlier_names.get(old, ())
        by_earlier = [min(names.likeness(name, new), names.CONTAINED) for name in earlier_names]
        return max([names.likeness(old, new), *by_earlier])

    def _evidence(self, olds: list[str], news: list[str], likeness: Floats) -> list[list[PairEvidence]]:
        partners = self._schema.locate(self._table)
        is_compared = (likeness != names.UNRELATED) | (likeness.size <= _MOST_PAIRS)
        evidence = [[IMPOSSIBLE] * len(news) for _ in olds]
        for old, new in np.argwhere(is_compared).tolist():
            evidence[old][new] = self._weigh(self._known.prints[olds[old]], self.prints[news[new]], partners)
        return evidence

    def _weigh(self, old: Fingerprint, new: Fingerprint, partners: Mapping[str, str]) -> PairEvidence:
        kind = self._kinds.get(old.name)  # None for a column that was added after tuning
        if kind is Kind.TIME and self._schema.time:
            return of_time(old, new, self._schema.time, self._table)
        if not new.cells:
            return of_empty_column(old, len(self._table))
        if not old.cells:
            return NO_EVIDENCE
        if kind is Kind.KEY:
            return of_words(old, new)
        if is_numeric(old) != is_numeric(new):
            return IMPOSSIBLE
        if not is_numeric(old) or kind is Kind.IDENTIFIER:
            return of_words(old, new)
        return of_numbers(old, new, partners)

    def _ties(self, olds: list[str], news: list[str], is_possible: Mask) -> Floats:
        """Return the extra evidence that each possible rename gains if a second possible rename is true as well.

        The evidence comes from whether the two new columns move together as the two old columns did. The array is
        indexed [old, new, other old, other new].
        """
        ties = np.zeros((len(olds), len(news), len(olds), len(news)))
        for old, new in np.argwhere(is_possible).tolist():
            ties[old, new] = of_ties(self._known.prints[olds[old]], self.prints[news[new]], olds, news).of_all
        return ties


def _is_sure(pair: Pair, of_values: PairEvidence, likeness: float) -> bool:
    """Return whether a rename is certain enough to be accepted without asking the user.

    Four things must hold. The pair of columns has enough evidence. The pairing is clearly better than any alternative.
    The names are alike, or the values are conclusive. And it is clear whether or not the unit has changed.
    """
    fits = pair.gain + _WORTH_ASKING >= _SURE
    has_grounds = likeness >= names.CONTAINED or not of_values.is_inconclusive
    is_unit_in_doubt = _UNIT_IN_DOUBT < of_values.for_new_unit < _NEW_UNIT
    return fits and pair.lead >= _CLEAR_LEAD and has_grounds and not is_unit_in_doubt
