"""Correcting misspelt words in columns that draw on a fixed set of them."""

import re
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.texts import Texts, Words

USUAL_COUNT = 3  # a word that occurs this often is usual, and one that occurs less often is rare
MOST_WORDS = 2000  # a column with more usual words than this draws on no fixed set
_NEAR = 0.35  # the share of letters that differ: about one in three
_UNRELATED = 0.6  # a greater distance is not worked out
_LEAST_SHARE_USUAL = 0.8  # of the cells, in a column that draws on a fixed set
_NO_DIGIT = re.compile(r"\D")


def typo_distances(words: list[str], known: list[str]) -> Floats:
    """[word, known word]: the Levenshtein distance over the longer length, from 0 to 1. It is 1 if no typo explains it.

    Words that differ in a digit, such as "probe-1" and "probe-2", name different things.
    """
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    distances = cdist(words, known, scorer=Levenshtein.normalized_distance, score_cutoff=_UNRELATED, dtype=np.float64)
    for one, other in zip(*np.nonzero(distances < 1), strict=True):
        if not _has_its_digits(words[one], known[other]):
            distances[one, other] = 1
    return distances


def _has_its_digits(word: str, known: str) -> bool:
    """Whether `word` has no digit that `known` lacks. If their lengths differ, it must have exactly the same digits."""
    if len(word) == len(known):
        return not any(a != b and a.isdigit() for a, b in zip(word, known, strict=True))
    return _NO_DIGIT.sub("", word) == _NO_DIGIT.sub("", known)


@dataclass(frozen=True)
class Lexicon:
    """A column's correctly spelled words."""

    column: str
    words: list[str]


@dataclass(frozen=True)
class Lexicons:
    """What `CorrectTypos` learns."""

    columns: list[Lexicon]


@dataclass(frozen=True)
class CorrectTypos(TextStep[Lexicons]):
    """Replace an unknown word by the nearest usual word of its column, if only one is nearest.

    This is only done in columns whose rare words are mostly such near misses, and so not in names or free text.

    Parameters:
        distance: the greatest share of letters that may differ, from 0 to 1.
    """

    name = "correct_typos"
    reason = "misspelt"

    distance: float = tunable(_NEAR, low=0.1, high=0.5, milder=-1)

    def fit(self, texts: Texts) -> Lexicons:
        lexicons = (Lexicon(name, _correct_words(column)) for name, column in texts.items())
        return Lexicons([lexicon for lexicon in lexicons if lexicon.words])

    def apply(self, texts: Texts, state: Lexicons) -> Texts:
        return {
            lexicon.column: self._corrected(texts[lexicon.column], lexicon.words)
            for lexicon in state.columns
            if lexicon.column in texts
        }

    def _corrected(self, column: Words, lexicon: list[str]) -> Words:
        # An unknown word in a twentieth of the batch's rows, and in at least ten, is taken for a new one.
        frequent = max(0.05 * len(column.codes), 10)
        known = set(lexicon)
        counted = zip(column.words, column.counts(), strict=True)
        unknown = [word for word, count in counted if 0 < count < frequent and word not in known]
        corrections = {}
        for start in range(0, len(unknown), MOST_WORDS):
            chunk = unknown[start : start + MOST_WORDS]
            for word, distances in zip(chunk, typo_distances(chunk, lexicon), strict=True):
                least = distances.min()
                if least <= self.distance and np.count_nonzero(distances == least) == 1:
                    corrections[word] = lexicon[distances.argmin()]
        return column.respelled(lambda word: corrections.get(word, word))


def _correct_words(column: Words) -> list[str]:
    """The column's usual words that are no typos. Empty unless it has two typos, and half its rare words are typos."""
    counts = column.counts()
    usual = np.flatnonzero(counts >= USUAL_COUNT)
    rare = np.flatnonzero((counts > 0) & (counts < USUAL_COUNT))[:MOST_WORDS]
    if not 0 < len(usual) <= MOST_WORDS or counts[usual].sum() < _LEAST_SHARE_USUAL * counts.sum():
        return []
    seen = np.concatenate([usual, rare])
    count = counts[seen, None]
    is_near = typo_distances([column.words[code] for code in seen], [column.words[code] for code in usual]) <= _NEAR
    # The same typo can be made several times. So a usual word in under 1% of the cells can be a typo too, of one that
    # is ten times as frequent.
    is_much_rarer = (count < 0.01 * counts.sum()) & (10 * count <= counts[usual])
    is_typo = (is_near & (is_much_rarer | (count < USUAL_COUNT))).any(axis=1)
    usual_is_typo, rare_is_typo = np.split(is_typo, [len(usual)])
    if is_typo.sum() < 2 or rare_is_typo.sum() < 0.5 * len(rare):
        return []
    return [column.words[code] for code in usual[~usual_is_typo]]
