"""The step that settles by a vote what several sources say about the same thing, when they disagree.

An example is a table in which several web sites each give the times of the same flights. A flight is then a *thing*,
and a web site is a *source*.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.scope import Category, Operator, Roles
from cleanlane.steps.texts import MISSING, Texts, Words

_FEWEST_ROWS = 3  # each thing, and each source, must have this many rows on average
_MOST_COLUMNS = 30  # at most this many columns are tried as the thing or the source
_DISTINCT_SHARE = 0.95  # the least number of distinct pairs of a thing and a source, as a share of the rows
_LEAST_AGREEMENT = 0.3  # the least share of rows, beyond each thing's first, that must have the winning word
_OVER_CHANCE = 3  # the agreement must also be this many times the share of the column's most frequent word
_FEWEST_COLUMNS = 2  # no vote is held unless the sources dispute this many columns
_MOST_DISAGREEMENT_OF_A_DEPENDENCY = 0.15  # a column with less disagreement is left to `fill_by_dependency`
_ROUNDS = 5  # how many times the votes and the sources' weights are worked out from each other


@dataclass(frozen=True)
class Poll:
    """The fitted state of `VoteOfSources`: which columns are put to a vote, and how much each source's vote weighs.

    `thing` names the column that says what a row is about, such as a flight. `source` names the column that says who
    reported it, such as a web site. If the sample has no such pair of columns, `columns` is empty and no vote is held.
    """

    thing: str
    source: str
    columns: list[str]  # the columns that describe the thing, and are voted on
    sources: list[str]
    weights: Floats  # one for each of `sources`, and a last one for any source that the sample lacks


@dataclass(frozen=True)
class VoteOfSources(TextStep[Poll]):
    """Where several sources report on the same thing and disagree, give each cell the text that wins their vote.

    An example is a table in which several web sites (the sources) each give the times of the same flights (the things).
    The step finds in the sample which column names the thing and which the source. It does nothing unless the sources
    dispute at least two other columns. The more often a source was on the winning side in the sample, the more its vote
    weighs. The vote is held among the rows of one batch, and it fills empty cells too.

    Parameters
    ----------
    lead
        The least ratio of the winning word's weight to the runner-up's. A closer vote changes nothing.

    Examples
    --------
    Three sites report on eight flights. Site "c" is always five minutes off, and is outvoted.

    >>> import pyarrow as pa
    >>> rows = [(hour, site, "05" if site == "c" else "00") for hour in range(10, 18) for site in "abc"]
    >>> cells = {
    ...     "flight": [f"LH{hour}" for hour, _, _ in rows],
    ...     "site": [site for _, site, _ in rows],
    ...     "departs": [f"{hour}:{minute}" for hour, _, minute in rows],
    ...     "arrives": [f"{hour + 2}:{minute}" for hour, _, minute in rows],
    ... }
    >>> texts = {name: Words.read(pa.array(column)) for name, column in cells.items()}
    >>> texts["departs"].cells()[:3]
    ['10:00', '10:00', '10:05']
    >>> step = VoteOfSources()
    >>> step.apply(texts, step.fit(texts))["departs"].cells()[:3]
    ['10:00', '10:00', '10:00']
    """

    name = "vote_of_sources"
    reason = "outvoted by the other sources"
    category = Category.MP
    for_streams = False
    for_tables = False

    lead: float = tunable(1.2, low=1, high=3, milder=1)

    def fit(self, texts: Texts) -> Poll:
        """Find the columns that name each row's thing and its source, and return them with each source's weight.

        A thing is what a row is about, such as a flight, and a source is who reported it, such as a web site. The pair
        is chosen for which the sources disagree in the most other columns. A source's weight is −ln of the smoothed
        share of its votes that lose. The votes and the weights are worked out from each other five times.
        """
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
        """Return, by name, the disputed text columns, with each cell set to the clear winner of its sources' vote.

        A column is disputed if the sample's sources, such as web sites, disagreed in it about the same thing, such as a
        flight. A winner is clear if it has at least `lead` times the runner-up's weight. No column is returned if
        `texts` lacks the column that names the things or the one that names the sources.
        """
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
        """Return one operator for each column that is voted on, which names the three columns that its vote needs.

        The other two say what a row is about, such as a flight, and who reported it, such as a web site. The operators
        decide how a change of schema affects the step.
        """
        return [Operator(self.name, self.category, (state.thing, state.source, name)) for name in state.columns]


def _name_each_row(things: Words, sources: Words) -> bool:
    """Return True if the two columns together nearly identify a row, as a flight and the site that reports it do.

    The number of distinct pairs of their words must be at least 95% of the number of rows.
    """
    pairs = things.codes * (len(sources.words) + 1) + sources.codes
    return len(np.unique(pairs)) >= _DISTINCT_SHARE * len(pairs)


def _disputed_columns(texts: Texts, thing: str, source: str) -> list[str]:
    """Return the names of the columns on which rows about the same thing agree well above chance, but not always.

    The column `thing` says what each row is about, such as a flight. Agreement is the share of rows that have their
    thing's most frequent word, not counting one row for each thing. It must be from 30% to 85%, and at least three
    times the share of the column's most frequent word. The columns `thing` and `source` are never returned.
    """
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
    """Hold a weighted vote among the rows about each thing, and return each row's winning word and that word's lead.

    The arguments give, for each row, the code of the thing that it is about, the code of the word that it votes for,
    and its weight. The lead is the winner's total weight divided by the runner-up's, and is huge if there is no rival.
    A row that has no thing, or whose thing got no vote, gets `MISSING` and a lead of 0.
    """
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
