"""The step that repairs a text column from another column that determines it, as a postcode determines a town.

Such a relation is a functional dependency. The column that decides (the postcode) is the *determinant*, and the column
that follows from it (the town) is the *dependent*.
"""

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
# A dependency is *telling* if it makes at most this share of the errors of always guessing the most frequent word.
_MOST_ERROR_LEFT = 0.3
_DETERMINANTS_PER_COLUMN = 3
_MOST_COLUMNS = 100  # the time of the search grows with the square of the number of columns
_MOST_TYPO_DISTANCE = 0.5  # a word counts as misspelt if at most this share of its letters differ


@dataclass(frozen=True)
class Dependency:
    """A learned rule by which one text column determines another, as a postcode determines a town.

    The rule lists repeated words of the deciding column, which is the `determinant`. With each, it gives the word that
    most often stands in the same row of the other column, which is the `dependent`.
    """

    determinant: str
    dependent: str
    keys: list[str]  # the determinant's words
    words: list[str]  # for each key, the dependent's word
    shares: Floats  # for each key, the share of its rows that have that word
    strength: float  # the share of all rows in which the dependency holds
    is_telling: bool  # False if it holds merely because the dependent is nearly always one word


@dataclass(frozen=True)
class Dependencies:
    """The fitted state of `FillByDependency`: the rules by which one text column determines another."""

    found: list[Dependency]  # the declared rules, and then those found for each dependent, strongest first


@dataclass(frozen=True)
class FillByDependency(TextStep[Dependencies]):
    """Repair a text cell from another column that determines it, as a postcode determines a town.

    The deciding column is the *determinant*, and the repaired one is the *dependent*. A dependency is found where it
    holds in at least 85% of the sample's rows. An empty or misspelt cell then gets the word that usually goes with its
    row's determinant. If a dependency holds merely because the dependent is nearly always the same word, it repairs
    only misspelt cells.

    Parameters
    ----------
    threshold
        The least share, from 0 to 1, of the sample's rows with a given determinant word that must agree on the
        dependent's word. Below it, that determinant word repairs nothing.
    overrules
        If true, a correctly spelled word is replaced too when it breaks the dependency. In a stream, such a word may be
        a real change. Where two columns determine each other, a third must agree before a known word is replaced.
    declared
        Further dependencies, as pairs of column names (determinant, dependent). They are used even if they hold in
        under 85% of the rows.

    Examples
    --------
    >>> import pyarrow as pa
    >>> def texts(postcodes, towns):
    ...     return {"postcode": Words.read(pa.array(postcodes)), "town": Words.read(pa.array(towns))}
    >>> step = FillByDependency()
    >>> state = step.fit(texts(["LS1", "YO1"] * 5, ["Leeds", "York"] * 5))
    >>> step.apply(texts(["LS1", "YO1", "LS1"], ["Leeds", None, "Leds"]), state)["town"].cells()
    ['Leeds', 'York', 'Leeds']
    """

    name = "fill_by_dependency"
    reason = "at odds with a column that determines it"
    category = Category.MP

    threshold: float = tunable(0.7, low=0.6, high=0.95, milder=1)
    overrules: bool = True
    declared: tuple[tuple[str, str], ...] = ()

    def fit(self, texts: Texts) -> Dependencies:
        """Return the rules by which one text column determines another: the declared ones and those found in `texts`.

        At most three are found for each dependent column. The search covers up to 100 columns on either side.
        """
        determinants = [name for name, column in texts.items() if _mostly_repeats(column)][:_MOST_COLUMNS]
        found = [_measure(texts, *pair, is_declared=True) for pair in self.declared]
        for dependent in list(texts)[:_MOST_COLUMNS]:
            measured = (_measure(texts, name, dependent) for name in determinants if name != dependent)
            ranked = sorted(filter(None, measured), key=lambda rule: (not rule.is_telling, -rule.strength))
            found += ranked[:_DETERMINANTS_PER_COLUMN]
        return Dependencies([dependency for dependency in found if dependency])

    def apply(self, texts: Texts, state: Dependencies) -> Texts:
        """Return, by name, the repaired version of each text column that another column of `texts` determines.

        A rule is skipped if `texts` lacks one of its two columns.
        """
        rules: defaultdict[str, list[Dependency]] = defaultdict(list)
        for rule in state.found:
            if rule.determinant in texts and rule.dependent in texts:
                rules[rule.dependent].append(rule)
        return {dependent: self._repaired(texts, dependent, rules) for dependent in rules}

    def operators(self, roles: Roles, state: Dependencies) -> list[Operator]:
        """Return one operator for each learned dependency, naming the two columns whose loss would break it.

        A dependency is a rule by which one column determines another, as a postcode determines a town. An operator
        names the columns that a piece of the step's work needs, which decides how a change of schema affects it.
        """
        return [Operator(self.name, self.category, (rule.determinant, rule.dependent)) for rule in state.found]

    def _repaired(self, texts: Texts, dependent: str, rules: Mapping[str, list[Dependency]]) -> Words:
        """Return the column named `dependent`, repaired from the columns that determine it.

        Each of the column's `rules` says which word goes with each word of one other column. The rules are tried in
        order, declared ones first and then the strongest. Once a rule has confirmed a row's word or replaced it, later
        rules leave that row alone.
        """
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
        """Return True if the rule's two columns determine each other, so that a conflict could be the fault of either.

        A rule that the user has declared never counts as mutual, because the user has said which column decides.
        """
        if (rule.determinant, rule.dependent) in self.declared:
            return False
        return any(reverse.determinant == rule.dependent for reverse in rules.get(rule.determinant, ()))


@dataclass(frozen=True)
class _Lookup:
    """A rule by which one column determines another, matched to the rows of one batch.

    `key_of_row` gives the index in `rule.keys` of each row's word in the deciding column. It is `MISSING` where the
    cell is empty or the rule does not know the word.
    """

    rule: Dependency
    key_of_row: Ints

    def expects(self, row: int, word: str) -> bool:
        """Return True if the rule says that the dependent column should hold `word` in this row."""
        key = self.key_of_row[row]
        return bool(key != MISSING and self.rule.words[key] == word)


def _mostly_repeats(column: Words) -> bool:
    """Return True if over half of the column's rows hold a word that occurs at least three times."""
    counts = column.counts()
    return bool(counts[counts >= 3].sum() > len(column.codes) / 2)


def _measure(texts: Texts, determinant: str, dependent: str, *, is_declared: bool = False) -> Dependency | None:
    """Return the rule by which the column `determinant` predicts the column `dependent`, or None if it is too weak.

    A rule is too weak if it holds in under 85% of the rows, unless the user has declared it. The first row with each
    word of the determinant is not counted.
    """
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
    """Find, for each word that occurs in `keys`, the word of `column` that most often stands in the same row.

    Return three arrays of equal length: the code of the word in `keys`, the code of its partner in `column`, and the
    number of rows that have both. An empty cell of `column` counts as a word of its own, so the partner may be
    `MISSING`.
    """
    has_key = keys.codes != MISSING
    width = len(column.words) + 1
    pairs, counts = np.unique(keys.codes[has_key] * width + column.codes[has_key] + 1, return_counts=True)
    key = pairs // width
    order = np.lexsort((-counts, key))
    best = order[np.diff(key[order], prepend=-1) != 0]
    return key[best], pairs[best] % width - 1, counts[best]
