"""Lists the unit conversions that may come with a column's rename, with a penalty for how unlikely each is."""

import re
from itertools import permutations
from typing import NamedTuple


class UnitChange(NamedTuple):
    """A linear conversion from one unit to another: new = old * factor + shift."""

    factor: float
    shift: float = 0.0


class Conversions(NamedTuple):
    """The unit conversions that could turn an old column's values into a new column's values.

    `penalties` maps each conversion to the evidence against it before any value is seen. `is_stated` is True if the two
    column names end in different units of one quantity.
    """

    penalties: dict[UnitChange, float]  # the evidence against each, before any value is seen
    is_stated: bool  # whether the two names end in different units of one quantity


class _UnitPair(NamedTuple):
    """Two units of one quantity, each with its spellings in column names, and the conversion from old to new."""

    old_spellings: list[str]
    new_spellings: list[str]
    conversion: UnitChange


# Each dict is one quantity. It maps a unit's spellings to the conversion from the quantity's first unit to that unit.
_QUANTITIES = (
    {"c celsius degc": UnitChange(1), "f fahrenheit degf": UnitChange(1.8, 32), "k kelvin": UnitChange(1, 273.15)},
    {
        "hpa mbar mb": UnitChange(1),
        "pa": UnitChange(100),
        "kpa": UnitChange(0.1),
        "bar": UnitChange(1e-3),
        "psi": UnitChange(0.0145),
        "inhg": UnitChange(0.0295),
    },
    {
        "ms mps": UnitChange(1),
        "kmh kph": UnitChange(3.6),
        "mph": UnitChange(2.237),
        "kn kt kts knots": UnitChange(1.944),
    },
    {
        "m": UnitChange(1),
        "mm": UnitChange(1000),
        "cm": UnitChange(100),
        "inch inches": UnitChange(39.37),
        "ft feet": UnitChange(3.281),
    },
    {"w": UnitChange(1), "kw": UnitChange(1e-3)},
    {"wh": UnitChange(1), "kwh": UnitChange(1e-3)},
    {"v": UnitChange(1), "mv": UnitChange(1000)},
    {"ppm": UnitChange(1), "ppb": UnitChange(1000)},
)
UNIT_SPELLINGS = {spelling for units in _QUANTITIES for unit in units for spelling in unit.split()}

# The penalty of a conversion depends on what speaks for that conversion.
_NAMED = 0.5  # either name ends in one of the conversion's units
_SUITS_THE_QUANTITY = 3.0  # the old name is that of a temperature or of a speed
_POSSIBLE = 4.0
_LIKE_A_SEASON = 6.5  # a season can double or triple a concentration, so such a factor needs much evidence

_SEASONAL_FACTORS = 0.2, 5
_UNDETECTABLE_FACTORS = 0.6, 1.7  # values alone cannot tell these from no change
_TEMPERATURE = re.compile(r"temp|dew|^o?t$", re.IGNORECASE)
_SPEED = re.compile(r"speed|wind|gust|^ws|vel", re.IGNORECASE)


def _between(old: UnitChange, new: UnitChange) -> UnitChange:
    """Return the conversion from an old unit to a new unit, given the conversions from one base unit to each."""
    return UnitChange(factor=new.factor / old.factor, shift=new.shift - old.shift * new.factor / old.factor)


def _is_within(factor: float, bounds: tuple[float, float]) -> bool:
    low, high = bounds
    return low < factor < high


_UNIT_PAIRS = [
    _UnitPair(old.split(), new.split(), _between(units[old], units[new]))
    for units in _QUANTITIES
    for old, new in permutations(units, 2)
]
_POWERS_OF_TEN = [UnitChange(10.0**power) for power in (-6, -3, -2, -1, 1, 2, 3, 6)]
_DETECTABLE = sorted(
    {
        pair.conversion
        for pair in _UNIT_PAIRS
        if pair.conversion.shift or not _is_within(pair.conversion.factor, _UNDETECTABLE_FACTORS)
    }
)


def conversions(old_name: str, old_unit: str | None, new_unit: str | None) -> Conversions:
    """Return the unit conversions that a renamed column may have undergone, each with its penalty.

    A penalty is subtracted from the evidence for the rename, and is higher for a less likely conversion. `old_unit` and
    `new_unit` are the units that the column's old and new names end in, or None. A conversion that those units suggest
    gets the lowest penalty. A conversion is also favoured if it suits `old_name`, as one with an offset suits a
    temperature.
    """
    penalties = dict.fromkeys(_POWERS_OF_TEN, _POSSIBLE)
    penalties |= {conversion: _penalty(conversion, old_name) for conversion in _DETECTABLE}
    if old_unit == new_unit:
        return Conversions(penalties, is_stated=False)
    named = [
        pair.conversion
        for pair in _UNIT_PAIRS
        if old_unit in (*pair.old_spellings, None) and new_unit in (*pair.new_spellings, None)
    ]
    return Conversions(penalties | dict.fromkeys(named, _NAMED), is_stated=bool(named and old_unit and new_unit))


def _penalty(conversion: UnitChange, old_name: str) -> float:
    quantity = _TEMPERATURE if conversion.shift else _SPEED
    if quantity.search(old_name):
        return _SUITS_THE_QUANTITY
    return _LIKE_A_SEASON if _is_within(conversion.factor, _SEASONAL_FACTORS) else _POSSIBLE
