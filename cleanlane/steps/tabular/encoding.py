"""Turning text and times into numbers."""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import EncodingStep, tunable
from cleanlane.steps.dataset import Dataset
from cleanlane.steps.statistics import DAY
from cleanlane.steps.texts import MISSING, Words

_MOST_LEVELS = 100  # of a column that get a feature each
_SMOOTHING = 20  # cases
_FOLDS = 5
_PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


@dataclass(frozen=True)
class Code:
    """One column's features for each of its words, then for an empty cell, and last for any other word."""

    column: str
    words: list[str]
    features: list[str]
    values: Floats  # [feature, word]

    def place(self, column: Words) -> Ints:
        """Each row's entry."""
        return np.where(column.codes == MISSING, len(self.words), column.among(self.words))


@dataclass(frozen=True)
class Codes:
    columns: list[Code]

    def encoded(self, table: Dataset) -> Dataset:
        """The table with these features in place of their columns."""
        lines = [code.values[:, code.place(table.texts[code.column])] for code in self.columns]
        names = [feature for code in self.columns for feature in code.features]
        return table.extended(names, lines, [code.column for code in self.columns])


@dataclass(frozen=True)
class _TextEncoding(EncodingStep[Codes]):
    def apply(self, table: Dataset, state: Codes) -> Dataset:
        return state.encoded(table)

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return bool(table.texts)


def _seen(column: Words, least: float = 1) -> tuple[list[str], Ints]:
    """The words that occur so often, most frequent first, and how often."""
    counts = column.counts()
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)]
    return [column.words[code] for code in order.tolist()], counts[order]


@dataclass(frozen=True)
class EncodeOrdinal(_TextEncoding):
    """Number each column's words, the most frequent first. This is what becomes of text that no step has encoded."""

    name = "encode_ordinal"
    for_tables = False

    def fit(self, table: Dataset) -> Codes:
        seen = {name: _seen(column)[0] for name, column in table.texts.items()}
        return Codes(
            [Code(n, words, [n], np.append(np.arange(len(words)) + 1.0, [0, 0])[None]) for n, words in seen.items()]
        )


@dataclass(frozen=True)
class EncodeOneHot(_TextEncoding):
    """Give each word that occurs at least `least` times a column of 0 and 1. So do empty cells, and the rest."""

    name = "encode_one_hot"

    least: float = tunable(8, low=2, high=60)

    def fit(self, table: Dataset) -> Codes:
        codes = []
        for name, column in table.texts.items():
            words = _seen(column, self.least)[0][:_MOST_LEVELS]
            code = Code(
                name, words, [f"{name}={word}" for word in (*words, "(empty)", "(other)")], np.eye(len(words) + 2)
            )
            used = np.unique(code.place(column) % (len(words) + 2))
            codes.append(Code(name, words, [code.features[entry] for entry in used], code.values[used]))
        return Codes(codes)


@dataclass(frozen=True)
class EncodeFrequency(_TextEncoding):
    """In columns of over `levels` words, put the logarithm of how often each occurs."""

    name = "encode_frequency"

    levels: float = tunable(50, low=1, high=500, milder=1)

    def fit(self, table: Dataset) -> Codes:
        codes = []
        for name, column in table.texts.items():
            words, counts = _seen(column)
            if len(words) > self.levels:
                values = np.log(np.append(counts, [max(len(table) - counts.sum(), 1), 1]))
                codes.append(Code(name, words, [f"{name} frequency"], values[None]))
        return Codes(codes)


@dataclass(frozen=True)
class WeightOfEvidence(_TextEncoding):
    """In columns of over `levels` words, put what each says of the target: a log of odds, or for numbers a mean."""

    name = "weight_of_evidence"

    levels: float = tunable(50, low=1, high=500, milder=1)

    def fit(self, table: Dataset) -> Codes:
        return self._fit(table, [name for name, column in table.texts.items() if len(_seen(column)[0]) > self.levels])

    def train(self, table: Dataset, state: Codes) -> Dataset:
        """Each row's features come from other rows, or they would give its own label away."""
        encoded, fold = state.encoded(table), np.random.default_rng(0).permutation(len(table)) % _FOLDS
        for number in range(min(_FOLDS, len(table)) if state.columns else 0):
            rest, own = (table.take(np.flatnonzero((fold == number) == is_own)) for is_own in (False, True))
            encoded.numbers[:, fold == number] = self._fit(rest, [c.column for c in state.columns]).encoded(own).numbers
        return encoded

    def _fit(self, table: Dataset, names: list[str]) -> Codes:
        if table.classes:
            outcomes = (table.labels == np.arange(table.classes == 2, table.classes)[:, None]) * 1.0
        else:
            outcomes = (table.labels[None] - table.labels.mean()) / (table.labels.std() or 1)
        usual, codes = outcomes.mean(axis=1, keepdims=True), []
        for name in names:
            words = _seen(table.texts[name])[0]
            place = Code(name, words, [], usual).place(table.texts[name])
            totals = np.array([np.bincount(place, outcome, len(words) + 2) for outcome in outcomes])
            means = (totals + _SMOOTHING * usual) / (np.bincount(place, minlength=len(words) + 2) + _SMOOTHING)
            values = _log_odds(means) - _log_odds(usual) if table.classes else means
            codes.append(Code(name, words, [f"{name} evidence {n}" for n in range(len(values))], values))
        return Codes(codes)


def _log_odds(share: Floats) -> Floats:
    return np.log(share + 1e-6) - np.log(1 - share + 1e-6)


@dataclass(frozen=True)
class EncodeDate(EncodingStep[None]):
    """Turn the time into years since 2000, and its place in the day, the week and the year. Else it is not used."""

    name = "encode_date"

    def fit(self, table: Dataset) -> None:
        return None

    def apply(self, table: Dataset, state: None) -> Dataset:
        if table.times is None:
            return table
        features = {"time in years": table.times / _PERIODS["year"] - 30}
        for period, seconds in _PERIODS.items():
            angle = 2 * np.pi * table.times / seconds
            features |= {f"time of {period} sine": np.sin(angle), f"time of {period} cosine": np.cos(angle)}
        return table.extended(list(features), list(features.values()), [])

    @classmethod
    def suits(cls, table: Dataset) -> bool:
        return table.times is not None
