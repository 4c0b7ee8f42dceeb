"""Steps that turn a table's text and times into numeric features for a machine-learning model.

A *word* is the whole text of a cell, and the *sample* is the table that a step was fitted on.
"""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import EncodingStep, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.series import DAY
from cleanlane.steps.texts import MISSING, Words

_MOST_LEVELS = 100  # one-hot encoding gives a feature to at most this many words of a column
_SMOOTHING = 20  # a word's mean target is drawn toward the overall mean, as if it had this many more average rows
_EXTRA_ENTRIES = 2  # a lookup table ends with one entry for an empty cell, and one for any unknown word
_YEARS_FROM_1970_TO_2000 = 30
_FOLDS = 5
_PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


@dataclass(frozen=True)
class Code:
    """A lookup table that turns the cells of one text column into numeric features.

    The table has one *entry* for each known word, then one for an empty cell, and a last one for any other word.
    `values[feature, entry]` is the number that a cell with that entry gets in that feature.
    """

    column: str
    words: list[str]
    features: list[str]
    values: Floats  # [feature, entry]


@dataclass(frozen=True)
class Codes:
    """The fitted state of a step that encodes text as numbers: one lookup table for each column that it encodes."""

    columns: list[Code]

    def encoded(self, table: Dataset) -> Dataset:
        """Return the table with each encoded text column replaced by its numeric features."""
        lines = [code.values[:, _entries(table.texts[code.column], code.words)] for code in self.columns]
        names = [feature for code in self.columns for feature in code.features]
        return table.extended(names, lines, [code.column for code in self.columns])


@dataclass(frozen=True)
class _TextEncoding(EncodingStep[Codes]):
    """The base class of the steps that replace text columns by numbers. A subclass's `fit` builds the lookup tables."""

    def apply(self, table: Dataset, state: Codes) -> Dataset:
        """Return the table with each text column that `state` covers replaced by its numeric features."""
        return state.encoded(table)

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        """Return True if the table has a text column to encode."""
        return bool(table.texts)


def _entries(column: Words, words: list[str]) -> Ints:
    """Return the position of each row's cell in a lookup table (`Code`) that was built for `words`.

    A known word gets its index in `words`, and an empty cell gets `len(words)`. Any other word gets -1, which picks the
    lookup table's last entry.
    """
    return np.where(column.codes == MISSING, len(words), column.among(words))


def _by_frequency(column: Words, least: float = 1) -> tuple[list[str], Ints]:
    """Return the column's words that occur at least `least` times, most frequent first, and their counts."""
    counts = column.counts()
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)]
    return [column.words[code] for code in order.tolist()], counts[order]


@dataclass(frozen=True)
class EncodeOrdinal(_TextEncoding):
    """Replace each word of a text column by its rank in the sample, where the most frequent word is 1.

    An empty cell becomes 0, and so does a word that the sample lacks. Before a table goes to a machine-learning model,
    any text that no other step has encoded gets this encoding. The step has no settings.

    Examples
    --------
    >>> import pyarrow as pa
    >>> def table(cells):
    ...     texts = {"site": Words.read(pa.array(cells))}
    ...     return Dataset(names=[], numbers=np.empty((0, len(cells))), measurements=0, texts=texts, times=None)
    >>> step = EncodeOrdinal()
    >>> state = step.fit(table(["roof", "yard", "yard"]))
    >>> step.apply(table(["yard", "roof", "cellar", None]), state).numbers.tolist()
    [[1.0, 2.0, 0.0, 0.0]]
    """

    name = "encode_ordinal"
    for_tables = False

    def fit(self, table: Dataset) -> Codes:
        """Return a lookup table for each text column, which numbers its words from 1 in order of falling frequency."""
        codes = []
        for name, column in table.texts.items():
            words, _ = _by_frequency(column)
            numbers = np.append(np.arange(len(words)) + 1.0, np.zeros(_EXTRA_ENTRIES))
            codes.append(Code(column=name, words=words, features=[name], values=numbers[None]))
        return Codes(codes)


@dataclass(frozen=True)
class EncodeOneHot(_TextEncoding):
    """Replace a text column by one column of 0 and 1 for each of its frequent words, up to 100 of them.

    Empty cells get such a column too, and all other words share one. Each of those two columns is made only if the
    sample has a cell that belongs in it.

    Parameters
    ----------
    least
        The number of rows of the sample in which a word must occur to get a column of its own.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"site": Words.read(pa.array(["yard", "yard", "roof", None]))}
    >>> table = Dataset(names=[], numbers=np.empty((0, 4)), measurements=0, texts=texts, times=None)
    >>> step = EncodeOneHot(least=2)
    >>> encoded = step.apply(table, step.fit(table))
    >>> encoded.names
    ['site=yard', 'site=(empty)', 'site=(other)']
    >>> encoded.numbers.tolist()
    [[1.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 1.0, 0.0]]
    """

    name = "encode_one_hot"

    least: float = tunable(8, low=2, high=60)

    def fit(self, table: Dataset) -> Codes:
        """Choose each text column's frequent words, and return the lookup tables that turn them into 0 and 1."""
        codes = []
        for name, column in table.texts.items():
            frequent, _ = _by_frequency(column, self.least)
            words = frequent[:_MOST_LEVELS]
            labels = [*words, "(empty)", "(other)"]
            used = np.unique(_entries(column, words) % len(labels))
            features = [f"{name}={labels[entry]}" for entry in used]
            codes.append(Code(column=name, words=words, features=features, values=np.eye(len(labels))[used]))
        return Codes(codes)


@dataclass(frozen=True)
class EncodeFrequency(_TextEncoding):
    """Replace each word of a text column by the natural logarithm of how often it occurs in the sample.

    A word that the sample lacks counts as occurring once, and so becomes 0. An empty cell gets the logarithm of the
    number of empty cells in the sample's column, or 0 if there were none.

    Parameters
    ----------
    levels
        A number of distinct words. A column is encoded only if it has more than this many in the sample.

    Examples
    --------
    >>> import pyarrow as pa
    >>> texts = {"site": Words.read(pa.array(["yard", "yard", "yard", "roof"]))}
    >>> table = Dataset(names=[], numbers=np.empty((0, 4)), measurements=0, texts=texts, times=None)
    >>> step = EncodeFrequency(levels=1)
    >>> step.apply(table, step.fit(table)).numbers.round(2).tolist()
    [[1.1, 1.1, 1.1, 0.0]]
    """

    name = "encode_frequency"

    levels: float = tunable(50, low=1, high=500, milder=1)

    def fit(self, table: Dataset) -> Codes:
        """Return a lookup table of the words' log counts for each text column with over `levels` distinct words."""
        codes = []
        for name, column in table.texts.items():
            words, counts = _by_frequency(column)
            if len(words) > self.levels:
                empty_cells = max(len(table) - counts.sum(), 1)
                values = np.log(np.append(counts, [empty_cells, 1]))
                codes.append(Code(column=name, words=words, features=[f"{name} frequency"], values=values[None]))
        return Codes(codes)


@dataclass(frozen=True)
class WeightOfEvidence(_TextEncoding):
    """Replace each word of a text column by a number that says what the word predicts about the model's target.

    If the target is a class, the number is the class's log-odds among the rows with that word, minus its log-odds among
    all rows. Two classes give one feature, and more classes give one feature each. If the target is a number, the
    feature is the mean of the standardised target in the rows with that word.

    A rare word says little, so each word's mean is drawn toward the overall mean, as if it had 20 more average rows.

    Parameters
    ----------
    levels
        A number of distinct words. A column is encoded only if it has more than this many in the sample.

    Examples
    --------
    All the rows from the roof are of class 1, and all those from the yard are of class 0.

    >>> import pyarrow as pa
    >>> texts = {"site": Words.read(pa.array(["roof", "yard"] * 20))}
    >>> target = np.array([1.0, 0.0] * 20)
    >>> table = Dataset([], np.empty((0, 40)), measurements=0, texts=texts, times=None, target=target, classes=2)
    >>> step = WeightOfEvidence(levels=1)
    >>> step.apply(table, step.fit(table)).numbers[0, :2].round(2).tolist()
    [1.1, -1.1]
    """

    name = "weight_of_evidence"

    levels: float = tunable(50, low=1, high=500, milder=1)

    def fit(self, table: Dataset) -> Codes:
        """Return the words' weights of evidence for each text column with over `levels` distinct words.

        The table must have a target.
        """
        names = [name for name, column in table.texts.items() if np.count_nonzero(column.counts()) > self.levels]
        return _evidence(table, names)

    def train(self, table: Dataset, state: Codes) -> Dataset:
        """Return the training table with its words replaced by weights of evidence that come from other rows.

        The rows are split into five folds, and each fold is encoded with weights learned from the other four. A row's
        own target would otherwise leak into its features.
        """
        encoded = state.encoded(table)
        names = [code.column for code in state.columns]
        if not names:
            return encoded
        fold_of_row = np.random.default_rng(0).permutation(len(table)) % _FOLDS
        for fold in range(min(_FOLDS, len(table))):
            rows = np.flatnonzero(fold_of_row == fold)
            rest = table.take(np.flatnonzero(fold_of_row != fold))
            encoded.numbers[:, rows] = _evidence(rest, names).encoded(table.take(rows)).numbers
        return encoded


def _evidence(table: Dataset, names: list[str]) -> Codes:
    """Return a lookup table for each named text column, which gives each word's weight of evidence.

    The weight says how the target in the rows with that word differs from the target in all rows.
    """
    outcomes = _outcomes(table)
    overall = outcomes.mean(axis=1, keepdims=True)
    codes = []
    for name in names:
        words, _ = _by_frequency(table.texts[name])
        entry = _entries(table.texts[name], words)
        entries = len(words) + _EXTRA_ENTRIES
        totals = np.array([np.bincount(entry, weights=outcome, minlength=entries) for outcome in outcomes])
        means = (totals + _SMOOTHING * overall) / (np.bincount(entry, minlength=entries) + _SMOOTHING)
        values = _log_odds(means) - _log_odds(overall) if table.classes else means
        features = [f"{name} evidence {number}" for number in range(len(values))]
        codes.append(Code(column=name, words=words, features=features, values=values))
    return Codes(codes)


def _outcomes(table: Dataset) -> Floats:
    """Return the table's target in a form that can be averaged over rows, as an array [outcome, row].

    A numeric target gives one outcome, which is the target at mean 0 and standard deviation 1. A target of classes
    gives one outcome for each class, which is 1 in that class's rows and 0 elsewhere. Two classes need only one.
    """
    if not table.classes:
        return (table.labels[None] - table.labels.mean()) / (table.labels.std() or 1)
    classes = np.array([1]) if table.classes == 2 else np.arange(table.classes)
    return (table.labels == classes[:, None]).astype(np.float64)


def _log_odds(share: Floats) -> Floats:
    return np.log(share + 1e-6) - np.log(1 - share + 1e-6)


@dataclass(frozen=True)
class EncodeDate(EncodingStep[None]):
    """Add features that let a machine-learning model see each row's time, and its place in the day, week and year.

    There are seven features: the time in years since 2000, and a sine and a cosine for each of the three cycles.
    Without this step, a model does not see the time. The step has no settings.

    Examples
    --------
    The two rows are from midnight and from noon on 1 January 2000.

    >>> times = 946_684_800 + np.array([0.0, 12 * 3600])
    >>> table = Dataset(names=[], numbers=np.empty((0, 2)), measurements=0, texts={}, times=times)
    >>> encoded = EncodeDate().apply(table, None)
    >>> encoded.names[:3]
    ['time in years', 'time of day sine', 'time of day cosine']
    >>> encoded.numbers[2].round(2).tolist()
    [1.0, -1.0]
    """

    name = "encode_date"

    def fit(self, table: Dataset) -> None:
        return None

    def apply(self, table: Dataset, state: None) -> Dataset:
        """Return the table with seven numeric features of each row's time added, or unchanged if it has no times."""
        if table.times is None:
            return table
        features = {"time in years": table.times / _PERIODS["year"] - _YEARS_FROM_1970_TO_2000}
        for period, seconds in _PERIODS.items():
            angle = 2 * np.pi * table.times / seconds
            features |= {f"time of {period} sine": np.sin(angle), f"time of {period} cosine": np.cos(angle)}
        return table.extended(list(features), list(features.values()), without=[])

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        """Return True if the table's rows have times to encode."""
        return table.times is not None
