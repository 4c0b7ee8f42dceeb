"""Correcting misspelt words in columns that draw on a fixed set of them."""

import re
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.texts import Texts, Words

_USUAL = 3  # times that a word occurs before it is believed
_MOST_WORDS = 2000
_NEAR = 0.35
_NO_DIGIT = re.compile(r"\D")


def slips(words: list[str], known: list[str]) -> Floats:
    """For each word and each known one, the share of letters that differ; 1 if it could be no slip of the finger.

    Words that differ in a digit, such as "probe-1" and "probe-2", name different things.
    """
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    distances = cdist(words, known, scorer=Levenshtein.normalized_distance, score_cutoff=0.6, dtype=np.float64)
    for one, other in zip(*np.nonzero(distances < 1), strict=True):
        if not _has_its_digits(words[one], known[other]):
            distances[one, other] = 1
    return distances


def _has_its_digits(word: str, known: str) -> bool:
    if len(word) == len(known):
        return not any(a != b and a.isdigit() for a, b in zip(word, known, strict=True))
    return _NO_DIGIT.sub("", word) == _NO_DIGIT.sub("", known)


@dataclass(frozen=True)
class Lexicon:
    column: str
    words: list[str]


@dataclass(frozen=True)
class Lexicons:
    columns: list[Lexicon]


@dataclass(frozen=True)
class CorrectTypos(TextStep[Lexicons]):
    """Replace a rare word by the one usual word that it differs from in at most the share `distance` of its letters.

    This is only done in columns whose rare words are mostly such near misses, and so not in names or free text.
    """

    name = "correct_typos"
    reason = "misspelt"

    distance: float = tunable(_NEAR, low=0.1, high=0.5, milder=-1)

    def fit(self, texts: Texts) -> Lexicons:
        return Lexicons([Lexicon(name, words) for name, column in texts.items() if (words := _lexicon(column))])

    def apply(self, texts: Texts, state: Lexicons) -> Texts:
        return {c.column: self._corrected(texts[c.column], c.words) for c in state.columns if c.column in texts}

    def _corrected(self, column: Words, lexicon: list[str]) -> Words:
        # A word that has become frequent since is taken for a new one.
        often, known = max(0.05 * len(column.codes), 10), set(lexicon)
        odd = [
            word for word, n in zip(column.words, column.counts(), strict=True) if 0 < n < often and word not in known
        ]
        corrections = {}
        for start in range(0, len(odd), _MOST_WORDS):
            part = odd[start : start + _MOST_WORDS]
            for word, distances in zip(part, slips(part, lexicon), strict=True):
                if distances.min() <= self.distance and np.count_nonzero(distances == distances.min()) == 1:
                    corrections[word] = lexicon[distances.argmin()]
        return column.respelled(lambda word: corrections.get(word, word))


def _lexicon(column: Words) -> list[str]:
    """The column's true words; none unless it shows typos."""
    counts = column.counts()
    usual, rare = np.flatnonzero(counts >= _USUAL), np.flatnonzero((counts > 0) & (counts < _USUAL))[:_MOST_WORDS]
    if not 0 < len(usual) <= _MOST_WORDS or counts[usual].sum() < 0.8 * counts.sum():
        return []
    seen = np.concatenate([usual, rare])
    is_near = slips([column.words[code] for code in seen], [column.words[code] for code in usual]) <= _NEAR
    # The same slip can be made several times, so a usual word is doubted beside one that is far more usual.
    is_dwarfed = (counts[seen, None] < 0.01 * counts.sum()) & (10 * counts[seen, None] <= counts[usual])
    is_typo = (is_near & (is_dwarfed | (counts[seen, None] < _USUAL))).any(axis=1)
    if is_typo.sum() < 2 or is_typo[len(usual) :].sum() < 0.5 * len(rare):
        return []
    return [column.words[code] for code in usual[~is_typo[: len(usual)]]]
