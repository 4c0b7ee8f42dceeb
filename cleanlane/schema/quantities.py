"""The catalogue of quantities in `quantities.toml`, and guessing which of them a column measures."""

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
_MOST_IMPOSSIBLE = 0.2  # of a sample's values. With more, the guess is wrong, and not the sensors
_NOISE_UNDER_THE_FLOOR = 0.1  # of a high value: how far under 0 an instrument may read
_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]*|\d+")


class Conversion(NamedTuple):
    """Turns a value that was sent in another unit into the column's own: `gain * value + offset`."""

    name: str  # of the other unit
    gain: float
    offset: float = 0.0


@dataclass(frozen=True)
class Unit:
    """One unit of a quantity. `quantities.toml` explains the fields."""

    name: str
    usual: Sequence[float]
    limits: Sequence[float]
    gain: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Quantity:
    """What one physical quantity can do. `quantities.toml` explains the fields."""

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
        """The units in which this is a usual value. There can be several: 30 may be in °C or in °F."""
        return [unit for unit in self.units if unit.usual[0] <= level <= unit.usual[1]]

    def limits(self, level: float, high: float) -> tuple[float, float]:
        """The lowest and the highest possible value, for a column with this median and these high values.

        Where the unit is uncertain, the limits are the widest of all the units that it may be.

        >>> catalogue()["air_pressure"].limits(level=1013, high=1030)
        (250, 1150)
        """
        units = self.units_at(level) or self.units
        lowest = min((unit.limits[0] for unit in units), default=-np.inf)
        highest = max((unit.limits[1] for unit in units), default=np.inf)
        return (-_NOISE_UNDER_THE_FLOOR * abs(high) if self.floor else lowest), highest

    def conversions(self, level: float) -> list[Conversion]:
        """The conversions from each other unit into each unit that a column with this median may be in."""
        return [
            Conversion(other.name, other.gain / own.gain, (other.offset - own.offset) / own.gain)
            for own in self.units_at(level)
            for other in self.units
            if other is not own
        ]


@cache
def catalogue() -> dict[str, Quantity]:
    """Every known quantity by its name, in the order of guessing. The last is `none`, which claims nothing."""
    entries = tomllib.loads(files(__package__).joinpath("quantities.toml").read_text(encoding="utf-8"))
    for entry in entries.values():
        entry["units"] = tuple(Unit(name, **fields) for name, fields in entry.get("units", {}).items())
    return {name: Quantity(name, **entry) for name, entry in entries.items()} | {NO_QUANTITY: Quantity(NO_QUANTITY)}


def guess_quantity(name: str, others: Iterable[str], values: Floats) -> str:
    """The first quantity that fits a column's name, the names of the `others`, and its values; or else `none`.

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
    """A name such as `env.AirTemp_2m` as `air temp 2 m`. The path of a nested field is left out."""
    field = re.sub(r"^.*\.(?=[A-Za-z])", "", name[-200:])
    return " ".join(_WORD.findall(field)).lower()


def _contradicts(values: Floats, quantity: Quantity) -> bool:
    level, high = np.quantile(values, [0.5, 0.99])
    if quantity.units and not quantity.units_at(level):
        return True
    lowest, highest = quantity.limits(level, high)
    return bool(np.mean((values < lowest) | (values > highest)) > _MOST_IMPOSSIBLE)
