"""Turning text and times into numbers."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import EncodingStep, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.series import DAY
from cleanlane.steps.texts import MISSING, Words

_MOST_LEVELS = 100  # words of a column that get a feature each
_SMOOTHING = 20  # a word's mean target is drawn toward that of all rows, as if by so many rows
_EXTRA_ENTRIES = 2  # after a column's words: one for an empty cell, and one for any other word
_YEARS_FROM_1970_TO_2000 = 30
_FOLDS = 5
_PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


@dataclass(frozen=True)
class Code:
    """One column's features for each of its words, then for an empty cell, and last for any other word."""

    column: str
    words: list[str]
    features: list[str]
    values: Floats  # [feature, entry]


@dataclass(frozen=True)
class Codes:
    """What a text encoding learns."""

    columns: list[Code]

    def encoded(self, table: Dataset) -> Dataset:
        """The table with these features in place of their columns."""
        lines = [code.values[:, _entries(table.texts[code.column], code.words)] for code in self.columns]
        names = [feature for code in self.columns for feature in code.features]
        return table.extended(names, lines, [code.column for code in self.columns])


@dataclass(frozen=True)
class _TextEncoding(EncodingStep[Codes]):
    def apply(self, table: Dataset, state: Codes) -> Dataset:
        return state.encoded(table)

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return bool(table.texts)


def _entries(column: Words, words: list[str]) -> Ints:
    """Each row's entry in a `Code` of these words. Any other word gets -1, which is the last entry."""
    return np.where(column.codes == MISSING, len(words), column.among(words))


def _by_frequency(column: Words, least: float = 1) -> tuple[list[str], Ints]:
    """The words that occur at least `least` times, most frequent first, and their counts."""
    counts = column.counts()
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)]
    return [column.words[code] for code in order.tolist()], counts[order]


@dataclass(frozen=True)
class EncodeOrdinal(_TextEncoding):
    """Number each column's words from 1, the most frequent first. An empty cell or an unknown word is 0.

    Text that no other step has encoded gets this encoding.
    """

    name = "encode_ordinal"
    for_tables = False

    def fit(self, table: Dataset) -> Codes:
        codes = []
        for name, column in table.texts.items():
            words, _ = _by_frequency(column)
            numbers = np.append(np.arange(len(words)) + 1.0, np.zeros(_EXTRA_ENTRIES))
            codes.append(Code(column=name, words=words, features=[name], values=numbers[None]))
        return Codes(codes)


@dataclass(frozen=True)
class EncodeOneHot(_TextEncoding):
    """Give each frequent word, up to 100, a column of 0 and 1. Empty cells get one too, and all other words share one.

    Parameters:
        least: how many times a word must occur in the sample.
    """

    name = "encode_one_hot"

    least: float = tunable(8, low=2, high=60)

    def fit(self, table: Dataset) -> Codes:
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
    """Replace each word by the logarithm of its count in the sample.

    Parameters:
        levels: a column is encoded only if it has more distinct words than this.
    """

    name = "encode_frequency"

    levels: float = tunable(50, low=1, high=500, milder=1)

    def fit(self, table: Dataset) -> Codes:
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
    """Replace each word by what it says of the target.

    For a class, that is its log-odds among the word's rows, less its log-odds among all rows. For a number, it is the
    mean of the standardised target in the word's rows.

    Parameters:
        levels: a column is encoded only if it has more distinct words than this.
    """

    name = "weight_of_evidence"

    levels: float = tunable(50, low=1, high=500, milder=1)

    def fit(self, table: Dataset) -> Codes:
        names = [name for name, column in table.texts.items() if np.count_nonzero(column.counts()) > self.levels]
        return _evidence(table, names)

    def train(self, table: Dataset, state: Codes) -> Dataset:
        """Encode each fold by the other folds. A row's own label would otherwise leak into its features."""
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
    """The weights of evidence of the named columns."""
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
    """The target as lines to average: the standardised number, or 0 and 1 for each class. Two classes need one line."""
    if not table.classes:
        return (table.labels[None] - table.labels.mean()) / (table.labels.std() or 1)
    classes = np.array([1]) if table.classes == 2 else np.arange(table.classes)
    return (table.labels == classes[:, None]).astype(np.float64)


def _log_odds(share: Floats) -> Floats:
    return np.log(share + 1e-6) - np.log(1 - share + 1e-6)


@dataclass(frozen=True)
class EncodeDate(EncodingStep[None]):
    """Turn the time into years since 2000, and the sine and cosine of its place in the day, the week and the year.

    Without this step, a model does not see the time.
    """

    name = "encode_date"

    def fit(self, table: Dataset) -> None:
        return None

    def apply(self, table: Dataset, state: None) -> Dataset:
        if table.times is None:
            return table
        features = {"time in years": table.times / _PERIODS["year"] - _YEARS_FROM_1970_TO_2000}
        for period, seconds in _PERIODS.items():
            angle = 2 * np.pi * table.times / seconds
            features |= {f"time of {period} sine": np.sin(angle), f"time of {period} cosine": np.cos(angle)}
        return table.extended(list(features), list(features.values()), without=[])

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return table.times is not None
