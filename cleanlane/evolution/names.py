"""Judges from two column names alone how likely the columns are to hold the same quantity."""

import re
from functools import lru_cache
from typing import NamedTuple

from cleanlane.evolution.units import UNIT_SPELLINGS
from cleanlane.io.cells.time_parts import PARTS

# The degrees of likeness.
SAME = 1.0  # The names are the same, apart from spelling, abbreviation or unit.
CONTAINED = 0.7  # the words of one are among those of the other
HINTED = 0.3  # one is the initials of the other
UNRELATED = 0.0

_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")  # an acronym, a part of camelCase, or a number
_BEFORE_A_UNIT = re.compile(r"[\s_.(\[°]+")
_SHORTEST_ABBREVIATION = 3  # letters


class ParsedName(NamedTuple):
    """A column's name split into lower-case words, and the unit that the name ends in, if any.

    For example, "Wind speed (km/h)" has the words "wind" and "speed", and the unit "kmh".
    """

    words: list[str]
    unit: str | None


def likeness(old: str, new: str) -> float:
    """Return how alike two column names are by their words: `SAME`, `CONTAINED`, `HINTED` or `UNRELATED`.

    `SAME` (1) allows for another spelling, abbreviation or unit. `CONTAINED` (0.7) means that one name's words are all
    among the other's. `HINTED` (0.3) means that one name starts with the initials, or the first letter, of the other as
    a word of its own. One letter or digit tells NO2 from SO2 and PM1 from PM10, so names that are merely close are
    `UNRELATED` (0).
    """
    both = {old.lstrip("#").lower(), new.lstrip("#").lower()}
    if any(both <= set(part.names) for part in PARTS.values()):
        return SAME
    fewer, more = sorted((parse_name(old).words, parse_name(new).words), key=len)
    if not fewer:
        return UNRELATED
    if "".join(fewer) == "".join(more):
        return SAME
    if all(any(_is_same_word(word, other) for other in more) for word in fewer):
        return SAME if len(fewer) == len(more) else CONTAINED
    initials = "".join(word[0] for word in more)
    return HINTED if initials == fewer[0] or more[0] == fewer[0][0] else UNRELATED


@lru_cache(maxsize=8192)
def parse_name(name: str) -> ParsedName:
    """Split a column's name into lower-case words and the unit that the name ends in, which may be None."""
    *before, ending = _BEFORE_A_UNIT.split(name.rstrip(")] "))
    unit = ending.lower().replace("/", "")
    if before and unit in UNIT_SPELLINGS:
        return ParsedName(parse_name(name[: name.rindex(ending)]).words, unit)
    return ParsedName([word.lower() for word in _WORD.findall(name)], unit=None)


def _is_same_word(one: str, other: str) -> bool:
    """Return whether two words are equal, or the shorter word is an abbreviation of the longer word.

    An abbreviation has at least three letters and starts with the same letter. Its other letters appear in the longer
    word in the same order. An abbreviation of more than three letters must drop at least two letters.
    """
    if one == other:
        return True
    short, long = sorted((one, other), key=len)
    fewest_dropped = 1 if len(short) == _SHORTEST_ABBREVIATION else 2
    if len(short) < _SHORTEST_ABBREVIATION or len(long) - len(short) < fewest_dropped or not short.isalpha():
        return False
    remaining = iter(long)  # each `in` consumes the letters up to its match
    return short[0] == long[0] and all(letter in remaining for letter in short)
