"""Plants faults such as typos in text columns, so that the steps for text can be scored."""

import random
from string import ascii_lowercase

from cleanlane.steps.faults import FAULTY_SHARE
from cleanlane.steps.texts import Texts, Words

_WEIGHTS_OF_FAULTS = {"typo": 6, "empty": 2, "other row": 1, "swap": 1}


def with_planted_faults(texts: Texts, rng: random.Random) -> Texts:
    """Return a copy of the text columns with faults planted in a share `FAULTY_SHARE` of the cells.

    A faulty cell is misspelt, is emptied, gets a word from another row, or is swapped with a cell of another column.
    """
    cells = {name: column.cells() for name, column in texts.items()}
    for name, column in cells.items():
        for row in rng.sample(range(len(column)), round(FAULTY_SHARE * len(column))):
            (fault,) = rng.choices(list(_WEIGHTS_OF_FAULTS), list(_WEIGHTS_OF_FAULTS.values()))
            other_column = cells[rng.choice(list(cells))]
            word = column[row]
            if fault == "swap":
                column[row], other_column[row] = other_column[row], word
            elif word:
                spoiled = {"typo": _misspelt(word, rng), "empty": None, "other row": rng.choice(texts[name].words)}
                column[row] = spoiled[fault]
    return {name: Words.read(column) for name, column in cells.items()}


def _misspelt(word: str, rng: random.Random) -> str:
    """Return the word with one random typo: a letter is replaced, deleted, inserted or swapped with the next."""
    at = rng.randrange(len(word))
    letter = rng.choice(ascii_lowercase)
    head, tail = word[:at], word[at + 1 :]
    replaced = head + letter + tail
    deleted = head + tail
    inserted = head + word[at] + letter + tail
    transposed = head + tail[:1] + word[at] + tail[1:]
    return rng.choice((replaced, deleted, inserted, transposed))
