"""What two column names say of each other: whether they name the same thing, and in which units."""

import re
from functools import lru_cache
from itertools import permutations
from typing import TypeAlias

from cleanlane.tables.profile import TIME_PARTS

Conversion: TypeAlias = tuple[float, float]  # new = old * factor + shift

SAME, CONTAINED, HINTED = 1.0, 0.7, 0.3
# Of each quantity, how its first unit converts to each.
_QUANTITIES: tuple[dict[str, Conversion], ...] = (
    {"c celsius degc": (1, 0), "f fahrenheit degf": (1.8, 32), "k kelvin": (1, 273.15)},
    {"hpa mbar mb": (1, 0), "pa": (100, 0), "kpa": (0.1, 0), "bar": (1e-3, 0), "psi": (0.0145, 0), "inhg": (0.0295, 0)},
    {"ms mps": (1, 0), "kmh kph": (3.6, 0), "mph": (2.237, 0), "kn kt kts knots": (1.944, 0)},
    {"m": (1, 0), "mm": (1000, 0), "cm": (100, 0), "inch inches": (39.37, 0), "ft feet": (3.281, 0)},
    {"w": (1, 0), "kw": (1e-3, 0)},
    {"wh": (1, 0), "kwh": (1e-3, 0)},
    {"v": (1, 0), "mv": (1000, 0)},
    {"ppm": (1, 0), "ppb": (1000, 0)},
)
_BETWEEN = [
    (
        old.split(),
        new.split(),
        (units[new][0] / units[old][0], units[new][1] - units[old][1] * units[new][0] / units[old][0]),
    )
    for units in _QUANTITIES
    for old, new in permutations(units, 2)
]
_UNITS = {spelling for units in _QUANTITIES for unit in units for spelling in unit.split()}
_POWERS_OF_TEN = [(10.0**power, 0.0) for power in (-6, -3, -2, -1, 1, 2, 3, 6)]
_OTHERS = sorted({(factor, shift) for _, _, (factor, shift) in _BETWEEN if shift or not 0.6 < factor < 1.7})
_OF_HEAT = re.compile(r"temp|dew|^o?t$", re.IGNORECASE)
_OF_SPEED = re.compile(r"speed|wind|gust|^ws|vel", re.IGNORECASE)


def likeness(old: str, new: str) -> float:
    """`SAME` but for spelling, abbreviation or unit; `CONTAINED` in the other; `HINTED` at by initials; or 0.

    One letter or digit tells NO2 from SO2 and PM1 from PM10, so names that are merely close count for nothing.
    """
    if any({old.lstrip("#").lower(), new.lstrip("#").lower()} <= set(spellings) for spellings in TIME_PARTS):
        return SAME
    fewer, more = sorted((_split(old)[0], _split(new)[0]), key=len)
    if not fewer:
        return 0.0
    if "".join(fewer) == "".join(more):
        return SAME
    if all(any(_abbreviates(*sorted((word, other), key=len)) for other in more) for word in fewer):
        return SAME if len(fewer) == len(more) else CONTAINED
    return HINTED * ("".join(word[0] for word in more) == fewer[0] or more[0] == fewer[0][0])


def conversions(old: str, new: str) -> tuple[dict[Conversion, float], bool]:
    """The changes of unit that could lie between the names, each with the odds against it; and whether they say so.

    A season can double or triple a concentration, so such a factor needs much evidence, unless it is a speed.
    """
    odds = dict.fromkeys(_POWERS_OF_TEN, 4.0)
    for factor, shift in _OTHERS:
        is_apt = (_OF_HEAT if shift else _OF_SPEED).search(old)
        odds[factor, shift] = 3.0 if is_apt else 4.0 if not 0.2 < factor < 5 else 6.5
    was, now = _split(old)[1], _split(new)[1]
    named = [one for olds, news, one in _BETWEEN if was != now and was in (*olds, None) and now in (*news, None)]
    return odds | dict.fromkeys(named, 0.5), bool(named and was and now)


@lru_cache(maxsize=8192)
def _split(name: str) -> tuple[list[str], str | None]:
    """Its words, and the unit that it ends in."""
    words = [word.lower() for word in re.findall(r"[A-Z]{2,}(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+", name)]
    tail = re.split(r"[\s_.(\[°]+", name.rstrip(")] "))[1:]
    if tail and (unit := tail[-1].lower().replace("/", "")) in _UNITS:
        return _split(name[: name.rindex(tail[-1])])[0], unit
    return words, None


def _abbreviates(short: str, long: str) -> bool:
    if short == long or len(short) < 3 or len(long) < len(short) + 1 + (len(short) > 3) or not short.isalpha():
        return short == long
    letters = iter(long)
    return short[0] == long[0] and all(letter in letters for letter in short)
