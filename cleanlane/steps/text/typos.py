"""The step that corrects misspelt words in text columns that draw on a fixed set of words, such as names of sites."""

import re
from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.steps.base import TextStep, tunable
from cleanlane.steps.texts import Texts, Words

USUAL_COUNT = 3  # a word that occurs this often is usual, and one that occurs less often is rare
MOST_WORDS = 2000  # a column with more usual words than this draws on no fixed set
_NEAR = 0.35  # two words are near if at most this share of their letters differ, which is about one in three
_UNRELATED = 0.6  # a distance greater than this is not worked out, and counts as 1
_LEAST_SHARE_USUAL = 0.8  # usual words fill at least this share of a column that draws on a fixed set
_NO_DIGIT = re.compile(r"\D")


def typo_distances(words: list[str], known: list[str]) -> Floats:
    """Return how far each of `words` is from each of the `known` words, as an array [word, known word].

    The distance is the Levenshtein distance divided by the length of the longer word, so it runs from 0 to 1. It is set
    to 1 where no typo explains the difference. That is so if it is over 0.6, or if the words differ in a digit, because
    "pump-1" and "pump-2" name different things.
    """
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    distances = cdist(words, known, scorer=Levenshtein.normalized_distance, score_cutoff=_UNRELATED, dtype=np.float64)
    for one, other in zip(*np.nonzero(distances < 1), strict=True):
        if not _has_its_digits(words[one], known[other]):
            distances[one, other] = 1
    return distances


def _has_its_digits(word: str, known: str) -> bool:
    """Return True if the digits in `word` allow it to be a misspelling of `known`.

    If the two are equally long, each digit of `word` must stand at the same place in `known`. If their lengths differ,
    they must have exactly the same digits in the same order.
    """
    if len(word) == len(known):
        return not any(a != b and a.isdigit() for a, b in zip(word, known, strict=True))
    return _NO_DIGIT.sub("", word) == _NO_DIGIT.sub("", known)


@dataclass(frozen=True)
class Lexicon:
    """The correctly spelled words of one text column, to which its misspelt words are corrected."""

    column: str
    words: list[str]


@dataclass(frozen=True)
class Lexicons:
    """The fitted state of `CorrectTypos`: the correctly spelled words of each column whose sample had typos."""

    columns: list[Lexicon]


@dataclass(frozen=True)
class CorrectTypos(TextStep[Lexicons]):
    """Replace a misspelt word by the most similar of its column's usual words, unless several are equally similar.

    A word is usual if the sample has it at least three times, and it is not itself a typo of a far more frequent word.
    A column is corrected only if at least half of its rare words in the sample are near misses of usual ones. So
    personal names and free text are left alone. Words that differ in a digit are different words. An unknown word that
    fills 5% of a batch's rows, and at least ten rows, is taken for a new word and stays.

    Parameters
    ----------
    distance
        The greatest share of letters that may differ, from 0 to 1. It is the Levenshtein distance divided by the length
        of the longer word.

    Examples
    --------
    >>> import pyarrow as pa
    >>> sample = {"site": Words.read(pa.array(["cellar", "garden"] * 5 + ["celar", "gardn"]))}
    >>> batch = {"site": Words.read(pa.array(["garden", "cellat", "roof"]))}
    >>> step = CorrectTypos()
    >>> step.apply(batch, step.fit(sample))["site"].cells()
    ['garden', 'cellar', 'roof']
    """

    name = "correct_typos"
    reason = "misspelt"

    distance: float = tunable(_NEAR, low=0.1, high=0.5, milder=-1)

    def fit(self, texts: Texts) -> Lexicons:
        """Return the correctly spelled words of each text column that draws on a fixed set of words and shows typos."""
        lexicons = (Lexicon(name, _correct_words(column)) for name, column in texts.items())
        return Lexicons([lexicon for lexicon in lexicons if lexicon.words])

    def apply(self, texts: Texts, state: Lexicons) -> Texts:
        """Return, by name, the text columns whose correct words `state` lists, with their misspelt words corrected."""
        return {
            lexicon.column: self._corrected(texts[lexicon.column], lexicon.words)
            for lexicon in state.columns
            if lexicon.column in texts
        }

    def _corrected(self, column: Words, lexicon: list[str]) -> Words:
        # An unknown word in a twentieth of the batch's rows, and in at least ten, is taken for a new word and stays.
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
    """Return the column's correctly spelled words, or an empty list if its typos should not be corrected.

    The correct words are the *usual* ones, which occur at least three times, without those that are typos of a far more
    frequent word. The list is empty unless the column has at most 2,000 usual words, and they fill 80% of its non-empty
    cells. The column must also show at least two typos, and at least half of its rare words must be typos.
    """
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
