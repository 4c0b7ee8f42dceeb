"""Loads the catalogue of physical quantities from `quantities.toml`, and guesses which one a column measures."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats

NO_QUANTITY = "none"
# If a larger share of a sample's values is impossible for a quantity, the guess is wrong, and not the sensors.
_MOST_IMPOSSIBLE = 0.2
_NOISE_UNDER_THE_FLOOR = 0.1  # How far under 0 an instrument may read, as a share of the column's high value.
_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]*|\d+")


class Conversion(NamedTuple):
    """A linear conversion, `gain * value + offset`, of a value in another unit into the column's own unit."""

    name: str  # The name of the unit that is converted from.
    gain: float
    offset: float = 0.0


@dataclass(frozen=True)
class Unit:
    """One unit in which a physical quantity may be measured, such as °F for temperature.

    A column may be in this unit only if its median lies in the range `usual`. `limits` is the range of possible values.
    `gain * value + offset` converts a value into the first unit that is listed for the quantity.
    """

    name: str
    usual: Sequence[float]
    limits: Sequence[float]
    gain: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Quantity:
    """A catalogue entry for one physical quantity, such as air temperature.

    The entry has patterns for the names of columns that measure the quantity, its units, and flags for how its values
    may behave. The comment at the top of `quantities.toml` explains each field.
    """

    name: str
    names: str = "$^"
    sure_names: str = "$^"
    beside: str = ""
    units: tuple[Unit, ...] = ()
    floor: bool = False
    rests: bool = False
    saturates: bool = False
    switches: bool = False
    bursts: bool = False
    refills: bool = False
    regional: bool = False
    sized: bool = False

    def units_at(self, level: float) -> list[Unit]:
        """Return the quantity's units in which `level`, a column's median, is a usual value.

        There can be several: a temperature of 30 may be in °C or in °F.
        """
        return [unit for unit in self.units if unit.usual[0] <= level <= unit.usual[1]]

    def limits(self, level: float, high: float) -> tuple[float, float]:
        """Return the lowest and the highest possible value for a column that measures this quantity.

        `level` is the column's median, which suggests its unit. If several units are possible, the widest limits are
        returned. `high` is one of the column's high values. A quantity that cannot be negative may go a tenth of `high`
        below 0, to allow for noise.

        >>> catalogue()["air_pressure"].limits(level=1013, high=1030)
        (250, 1150)
        """
        units = self.units_at(level) or self.units
        lowest = min((unit.limits[0] for unit in units), default=-np.inf)
        highest = max((unit.limits[1] for unit in units), default=np.inf)
        return (-_NOISE_UNDER_THE_FLOOR * abs(high) if self.floor else lowest), highest

    def conversions(self, level: float) -> list[Conversion]:
        """Return the unit conversions that could turn a value sent in a wrong unit into a column's own unit.

        The column's own unit may be any in which its median, `level`, is a usual value. The list has a conversion from
        each other unit of the quantity into each of those.
        """
        return [
            Conversion(other.name, other.gain / own.gain, (other.offset - own.offset) / own.gain)
            for own in self.units_at(level)
            for other in self.units
            if other is not own
        ]


@cache
def catalogue() -> dict[str, Quantity]:
    """Return every known physical quantity by its name, in the order in which `guess_quantity` tries them.

    The last entry is `none`, which says nothing about a column's values.
    """
    entries = tomllib.loads(files(__package__).joinpath("quantities.toml").read_text(encoding="utf-8"))
    for entry in entries.values():
        entry["units"] = tuple(Unit(name, **fields) for name, fields in entry.get("units", {}).items())
    return {name: Quantity(name, **entry) for name, entry in entries.items()} | {NO_QUANTITY: Quantity(NO_QUANTITY)}


def guess_quantity(name: str, others: Iterable[str], values: Floats) -> str:
    """Return the name of the first quantity in the catalogue that fits a column, or "none" if no quantity fits.

    A quantity must fit the column's `name` and its `values`. Some quantities also need a related column among `others`,
    the names of the table's other columns.

    >>> guess_quantity("Temp_C", ["humidity"], np.array([19.5, 21.0, 22.5]))
    'air_temperature'
    >>> guess_quantity("Temp_C", ["humidity"], np.array([640.0, 655.0, 650.0]))
    'temperature'
    """
    known = values[~np.isnan(values)]
    words = _words(name)
    for quantity in catalogue().values():
        is_named = re.search(quantity.sure_names, words) or (
            re.search(quantity.names, words)
            and (not quantity.beside or any(re.search(quantity.beside, _words(other)) for other in others))
        )
        if is_named and len(known) and not _contradicts(known, quantity):
            return quantity.name
    return NO_QUANTITY


def _words(name: str) -> str:
    """Return a column's name as lower-case words with spaces between, such as `air temp 2 m` for `env.AirTemp_2m`.

    The path of a nested field is left out.
    """
    field = re.sub(r"^.*\.(?=[A-Za-z])", "", name[-200:])
    return " ".join(_WORD.findall(field)).lower()


def _contradicts(values: Floats, quantity: Quantity) -> bool:
    level, high = np.quantile(values, [0.5, 0.99])
    if quantity.units and not quantity.units_at(level):
        return True
    lowest, highest = quantity.limits(level, high)
    return bool(np.mean((values < lowest) | (values > highest)) > _MOST_IMPOSSIBLE)
