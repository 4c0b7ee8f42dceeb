"""Repairing a column by another that determines it, as a postcode does a town."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.scope import Category, Operator, Roles
from cleanlane.steps.text.typos import slips
from cleanlane.steps.texts import MISSING, Texts, Words

_HOLDS = 0.85  # how often a dependency must hold to be believed
_PER_COLUMN = 3
_MOST_COLUMNS = 100
_SLIP = 0.5


@dataclass(frozen=True)
class Dependency:
    """For each repeated word of the determinant, the word that most often goes with it, and how often."""

    determinant: str
    dependent: str
    keys: list[str]
    words: list[str]
    shares: Floats
    strength: float
    is_telling: bool  # and does not hold merely because the dependent is nearly always one word


@dataclass(frozen=True)
class Dependencies:
    found: list[Dependency]  # strongest first


@dataclass(frozen=True)
class FillByDependency(TextStep[Dependencies]):
    """Give a cell the word that goes with another column's, where that did so in at least the share `threshold`.

    Dependencies are found in the data, and `declared` ones, as (determinant, dependent), are believed as well. An empty
    or misspelt cell is always repaired. Another word is overruled only with `overrules`: in a stream, it may be news.
    """

    name = "fill_by_dependency"
    reason = "at odds with a column that determines it"
    category = Category.MP

    threshold: float = tunable(0.7, low=0.6, high=0.95, milder=1)
    overrules: bool = True
    declared: tuple[tuple[str, str], ...] = ()

    def fit(self, texts: Texts) -> Dependencies:
        repeats = [
            name for name, column in texts.items() if (n := column.counts())[n > 2].sum() > len(column.codes) / 2
        ]
        found = [_measure(texts, *pair, is_declared=True) for pair in self.declared]
        for dependent in list(texts)[:_MOST_COLUMNS]:
            own = (_measure(texts, name, dependent) for name in repeats[:_MOST_COLUMNS] if name != dependent)
            found += sorted(filter(None, own), key=lambda one: (-one.is_telling, -one.strength))[:_PER_COLUMN]
        return Dependencies([dependency for dependency in found if dependency])

    def apply(self, texts: Texts, state: Dependencies) -> Texts:
        rules: defaultdict[str, list[Dependency]] = defaultdict(list)
        for rule in (rule for rule in state.found if rule.determinant in texts and rule.dependent in texts):
            rules[rule.dependent].append(rule)
        return {name: self._repaired(texts, texts[name], own, rules) for name, own in rules.items()}

    def operators(self, roles: Roles, state: Dependencies) -> list[Operator]:
        return [Operator(self.name, self.category, (rule.determinant, rule.dependent)) for rule in state.found]

    def _repaired(
        self, texts: Texts, column: Words, own: list[Dependency], rules: Mapping[str, list[Dependency]]
    ) -> Words:
        """Each row is settled by the strongest dependency that knows its key."""
        entries = [texts[rule.determinant].among(rule.keys) for rule in own]
        is_open, repairs = np.ones(len(column.codes), dtype=bool), {}
        for rule, entry in zip(own, entries, strict=True):
            rows = np.flatnonzero(is_open & (entry != MISSING))
            agrees = (Words(rule.words, entry[rows]).among(column.words) == column.codes[rows]) & (
                column.codes[rows] != MISSING
            )
            is_open[rows[agrees]], known = False, set(rule.words)
            is_mutual = (rule.determinant, rule.dependent) not in self.declared and any(
                reverse.determinant == rule.dependent for reverse in rules.get(rule.determinant, ())
            )
            for row in rows[~agrees & (rule.shares[entry[rows]] >= self.threshold)].tolist():
                expected, may_overrule = rule.words[entry[row]], self.overrules and rule.is_telling
                if column.codes[row] == MISSING:
                    is_wrong = rule.is_telling
                elif (word := column.words[column.codes[row]]) not in known:
                    is_wrong = may_overrule or bool(slips([word], [expected]) <= _SLIP)
                else:  # where two columns determine each other, it takes a third to say which is wrong
                    votes = sum(
                        at[row] != MISSING and one.words[at[row]] == expected
                        for one, at in zip(own, entries, strict=True)
                    )
                    is_wrong = may_overrule and (not is_mutual or votes > 1)
                if is_wrong:
                    repairs[row], is_open[row] = expected, False
        return column.replaced(np.array(list(repairs), dtype=np.int64), repairs.values())


def _measure(texts: Texts, determinant: str, dependent: str, *, is_declared: bool = False) -> Dependency | None:
    """The dependency, if it holds. An empty dependent counts as a word of its own, so that it may be the usual one."""
    keys, column = texts[determinant], texts[dependent]
    known, width = keys.codes != MISSING, len(column.words) + 1
    pairs, counts = np.unique(keys.codes[known] * width + column.codes[known] + 1, return_counts=True)
    order = np.lexsort((-counts, pairs // width))
    best = order[np.diff(pairs[order] // width, prepend=-1) != 0]
    key, word, size = pairs[best] // width, pairs[best] % width - 1, keys.counts()[pairs[best] // width]
    # The first row of each key agrees with itself, and proves nothing.
    strength = (counts[best] - 1).sum() / max((size - 1).sum(), 1)
    if strength < _HOLDS and not is_declared:
        return None
    chance = np.bincount(column.codes + 1).max() / len(column.codes)
    used = (counts[best] > 1) & (word != MISSING)
    spelled = [keys.words[code] for code in key[used]], [column.words[code] for code in word[used]]
    is_telling = is_declared or bool(1 - strength <= 0.3 * (1 - chance))
    return Dependency(determinant, dependent, *spelled, (counts[best] / size)[used], float(strength), is_telling)
