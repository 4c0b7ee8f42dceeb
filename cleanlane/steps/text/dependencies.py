"""Functional dependencies: repairing a column by another that determines it, as a postcode determines a town."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.scope import Category, Operator, Roles
from cleanlane.steps.text.typos import typo_distances
from cleanlane.steps.texts import MISSING, Texts, Words

_LEAST_STRENGTH = 0.85  # the share of rows in which a dependency must hold
_MOST_ERROR_LEFT = 0.3  # of the error of always guessing the dependent's most frequent word
_DETERMINANTS_PER_COLUMN = 3
_MOST_COLUMNS = 100  # the search takes time in the square of this
_MOST_TYPO_DISTANCE = 0.5  # the share of letters that differ


@dataclass(frozen=True)
class Dependency:
    """For each repeated word of the determinant, the word of the dependent that most often goes with it."""

    determinant: str
    dependent: str
    keys: list[str]  # the determinant's words
    words: list[str]  # for each key, the dependent's word
    shares: Floats  # for each key, the share of its rows that have that word
    strength: float  # the share of all rows in which the dependency holds
    is_telling: bool  # False if it holds merely because the dependent is nearly always one word


@dataclass(frozen=True)
class Dependencies:
    """What `FillByDependency` learns."""

    found: list[Dependency]  # the declared ones, and then each dependent's, strongest first


@dataclass(frozen=True)
class FillByDependency(TextStep[Dependencies]):
    """Give a cell the word that usually goes with the row's word in a column that determines it.

    A dependency is found where it holds in at least 85% of the sample's rows. Empty and misspelt cells are repaired.

    Parameters:
        threshold: the least share of a determinant word's rows that must have had the same dependent word.
        overrules: whether to replace a well-spelled word too. In a stream, such a word may be a real change.
        declared: more dependencies, as (determinant, dependent), which are used however often they hold.
    """

    name = "fill_by_dependency"
    reason = "at odds with a column that determines it"
    category = Category.MP

    threshold: float = tunable(0.7, low=0.6, high=0.95, milder=1)
    overrules: bool = True
    declared: tuple[tuple[str, str], ...] = ()

    def fit(self, texts: Texts) -> Dependencies:
        determinants = [name for name, column in texts.items() if _mostly_repeats(column)][:_MOST_COLUMNS]
        found = [_measure(texts, *pair, is_declared=True) for pair in self.declared]
        for dependent in list(texts)[:_MOST_COLUMNS]:
            measured = (_measure(texts, name, dependent) for name in determinants if name != dependent)
            ranked = sorted(filter(None, measured), key=lambda rule: (not rule.is_telling, -rule.strength))
            found += ranked[:_DETERMINANTS_PER_COLUMN]
        return Dependencies([dependency for dependency in found if dependency])

    def apply(self, texts: Texts, state: Dependencies) -> Texts:
        rules: defaultdict[str, list[Dependency]] = defaultdict(list)
        for rule in state.found:
            if rule.determinant in texts and rule.dependent in texts:
                rules[rule.dependent].append(rule)
        return {dependent: self._repaired(texts, dependent, rules) for dependent in rules}

    def operators(self, roles: Roles, state: Dependencies) -> list[Operator]:
        return [Operator(self.name, self.category, (rule.determinant, rule.dependent)) for rule in state.found]

    def _repaired(self, texts: Texts, dependent: str, rules: Mapping[str, list[Dependency]]) -> Words:
        """The dependent column. Each row is settled by the strongest of its rules that confirms it or repairs it."""
        column = texts[dependent]
        lookups = [_Lookup(rule, texts[rule.determinant].among(rule.keys)) for rule in rules[dependent]]
        is_unsettled = np.ones(len(column.codes), dtype=bool)
        repairs = {}
        for lookup in lookups:
            rule = lookup.rule
            rows = np.flatnonzero(is_unsettled & (lookup.key_of_row != MISSING))
            keys = lookup.key_of_row[rows]
            codes = column.codes[rows]
            agrees = (Words(rule.words, keys).among(column.words) == codes) & (codes != MISSING)
            is_unsettled[rows[agrees]] = False

            known = set(rule.words)
            may_overrule = self.overrules and rule.is_telling
            is_mutual = self._is_mutual(rule, rules)
            for row in rows[~agrees & (rule.shares[keys] >= self.threshold)].tolist():
                expected = rule.words[lookup.key_of_row[row]]
                word = None if column.codes[row] == MISSING else column.words[column.codes[row]]
                if word is None:
                    is_wrong = rule.is_telling
                elif word not in known:
                    is_wrong = may_overrule or bool(typo_distances([word], [expected]) <= _MOST_TYPO_DISTANCE)
                else:  # where two columns determine each other, it takes a third to say which is wrong
                    votes = sum(other.expects(row, expected) for other in lookups)
                    is_wrong = may_overrule and (not is_mutual or votes > 1)
                if is_wrong:
                    repairs[row] = expected
                    is_unsettled[row] = False
        return column.replaced(np.array(list(repairs), dtype=np.int64), repairs.values())

    def _is_mutual(self, rule: Dependency, rules: Mapping[str, list[Dependency]]) -> bool:
        """Whether the reverse rule holds too, and the user has not declared this one."""
        if (rule.determinant, rule.dependent) in self.declared:
            return False
        return any(reverse.determinant == rule.dependent for reverse in rules.get(rule.determinant, ()))


@dataclass(frozen=True)
class _Lookup:
    """A rule, with each row's index into its keys."""

    rule: Dependency
    key_of_row: Ints

    def expects(self, row: int, word: str) -> bool:
        key = self.key_of_row[row]
        return bool(key != MISSING and self.rule.words[key] == word)


def _mostly_repeats(column: Words) -> bool:
    """Whether over half the rows hold a word that occurs at least three times."""
    counts = column.counts()
    return bool(counts[counts >= 3].sum() > len(column.codes) / 2)


def _measure(texts: Texts, determinant: str, dependent: str, *, is_declared: bool = False) -> Dependency | None:
    """The dependency between two columns; None if it is neither strong nor declared."""
    keys = texts[determinant]
    column = texts[dependent]
    key, word, agreeing = _most_frequent_pairs(keys, column)
    rows_of_key = keys.counts()[key]
    # The first row of each key agrees with itself, and proves nothing.
    strength = (agreeing - 1).sum() / max((rows_of_key - 1).sum(), 1)
    if strength < _LEAST_STRENGTH and not is_declared:
        return None
    share_of_mode = np.bincount(column.codes + 1).max() / len(column.codes)
    is_used = (agreeing > 1) & (word != MISSING)
    return Dependency(
        determinant=determinant,
        dependent=dependent,
        keys=[keys.words[code] for code in key[is_used]],
        words=[column.words[code] for code in word[is_used]],
        shares=(agreeing / rows_of_key)[is_used],
        strength=float(strength),
        is_telling=is_declared or bool(1 - strength <= _MOST_ERROR_LEFT * (1 - share_of_mode)),
    )


def _most_frequent_pairs(keys: Words, column: Words) -> tuple[Ints, Ints, Ints]:
    """The code of each key that occurs, the code in `column` that most often goes with it, and how often it does.

    An empty cell of `column` counts as a word of its own, so that it may be the most frequent one.
    """
    has_key = keys.codes != MISSING
    width = len(column.words) + 1
    pairs, counts = np.unique(keys.codes[has_key] * width + column.codes[has_key] + 1, return_counts=True)
    key = pairs // width
    order = np.lexsort((-counts, key))
    best = order[np.diff(key[order], prepend=-1) != 0]
    return key[best], pairs[best] % width - 1, counts[best]
