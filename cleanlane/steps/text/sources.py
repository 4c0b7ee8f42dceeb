"""Rows from several sources that describe one thing and disagree, as web sites do on a flight's times."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.scope import Category, Operator, Roles
from cleanlane.steps.texts import MISSING, Texts, Words

_FEWEST_ROWS = 3  # for each thing, and for each source, on average
_MOST_COLUMNS = 30  # of those that could be the thing or the source
_DISTINCT_SHARE = 0.95  # of the rows, which have a pair of a thing and a source that no other row has
_LEAST_AGREEMENT = 0.3  # of the rows beyond each thing's first
_OVER_CHANCE = 3  # times the share of the column's most frequent word
_FEWEST_COLUMNS = 2  # on which the sources vote
_MOST_DISAGREEMENT_OF_A_DEPENDENCY = 0.15  # with less, `fill_by_dependency` finds the column
_ROUNDS = 5


@dataclass(frozen=True)
class Poll:
    """What `VoteOfSources` learns. A table that has no sources has no `columns`."""

    thing: str
    source: str
    columns: list[str]  # that describe the thing
    sources: list[str]
    weights: Floats  # for each source, and then for one that the sample lacks


@dataclass(frozen=True)
class VoteOfSources(TextStep[Poll]):
    """Give a cell the word that its thing's sources vote for. A source weighs by how often it is on the winning side.

    The vote is among the rows of the batch.

    Parameters:
        lead: how many times the weight of the next word the winner must have.
    """

    name = "vote_of_sources"
    reason = "outvoted by the other sources"
    category = Category.MP
    for_streams = False
    for_tables = False

    lead: float = tunable(1.2, low=1, high=3, milder=1)

    def fit(self, texts: Texts) -> Poll:
        repeating = [
            name for name, column in texts.items() if 1 < len(column.words) <= len(column.codes) / _FEWEST_ROWS
        ]
        polls = [
            (_disputed_columns(texts, thing, source), thing, source)
            for thing, source in permutations(repeating[:_MOST_COLUMNS], 2)
            if _name_each_row(texts[thing], texts[source])
        ]
        columns, thing, source = max(polls, key=lambda poll: len(poll[0]), default=([], "", ""))
        if len(columns) < _FEWEST_COLUMNS:
            return Poll("", "", [], [], np.ones(1))

        sources = texts[source]
        weights = np.ones(len(sources.words) + 1)
        for _ in range(_ROUNDS):
            right = np.zeros(len(weights))
            given = np.zeros(len(weights))
            for name in columns:
                winner, _ = _winners(texts[thing].codes, texts[name].codes, weights[sources.codes])
                has_word = texts[name].codes != MISSING
                np.add.at(given, sources.codes, has_word)
                np.add.at(right, sources.codes, has_word & (texts[name].codes == winner))
            weights = -np.log(1 - (right + 1) / (given + 2))
        return Poll(thing, source, columns, sources.words, weights)

    def apply(self, texts: Texts, state: Poll) -> Texts:
        if state.thing not in texts or state.source not in texts:
            return {}
        weights = state.weights[texts[state.source].among(state.sources)]
        voted = {}
        for name in texts.keys() & set(state.columns):
            column = texts[name]
            winner, lead = _winners(texts[state.thing].codes, column.codes, weights)
            voted[name] = Words(column.words, np.where((winner != MISSING) & (lead >= self.lead), winner, column.codes))
        return voted

    def operators(self, roles: Roles, state: Poll) -> list[Operator]:
        return [Operator(self.name, self.category, (state.thing, state.source, name)) for name in state.columns]


def _name_each_row(things: Words, sources: Words) -> bool:
    pairs = things.codes * (len(sources.words) + 1) + sources.codes
    return len(np.unique(pairs)) >= _DISTINCT_SHARE * len(pairs)


def _disputed_columns(texts: Texts, thing: str, source: str) -> list[str]:
    """Those on which a thing's rows agree far more than by chance, and yet often do not."""
    things = texts[thing].codes
    found = []
    for name, column in texts.items():
        has_word = (column.codes != MISSING) & (things != MISSING)
        if name in (thing, source) or not has_word.any():
            continue
        winner, _ = _winners(things, column.codes, np.ones(len(things)))
        voters = len(np.unique(things[has_word]))
        agreement = (np.count_nonzero(has_word & (winner == column.codes)) - voters) / max(has_word.sum() - voters, 1)
        by_chance = column.counts().max() / has_word.sum()
        if max(_LEAST_AGREEMENT, _OVER_CHANCE * by_chance) <= agreement <= 1 - _MOST_DISAGREEMENT_OF_A_DEPENDENCY:
            found.append(name)
    return found


def _winners(things: Ints, words: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """For each row: the word with the most weight for its thing, and that weight over the next word's."""
    votes = (things != MISSING) & (words != MISSING)
    width = words.max(initial=0) + 1
    pairs, pair_of_vote = np.unique(things[votes] * width + words[votes], return_inverse=True)
    totals = np.bincount(pair_of_vote, weights[votes], len(pairs))
    order = np.lexsort((-totals, pairs // width))
    thing, word, total = pairs[order] // width, pairs[order] % width, totals[order]
    is_first = np.diff(thing, prepend=-1) != 0
    runner_up = np.where(np.append(is_first[1:], True)[: len(total)], 0, np.roll(total, -1))

    winner = np.full(things.max(initial=0) + 2, MISSING)  # the last entry serves the rows without a thing
    lead = np.zeros(len(winner))
    winner[thing[is_first]] = word[is_first]
    lead[thing[is_first]] = (total / np.maximum(runner_up, 1e-9))[is_first]
    return winner[things], lead[things]
