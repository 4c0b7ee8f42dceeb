"""Turns the catalogue of quantities and the user's settings into the records that health's tests read."""

from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.faults import FAULT_WORDS
from cleanlane.health.profile import Profile
from cleanlane.health.records import CONVERSIONS, PHYSICS, Records
from cleanlane.schema.batch_reader import sensor_columns
from cleanlane.schema.column import Column, SensorColumn
from cleanlane.schema.model import Schema
from cleanlane.schema.quantities import NO_QUANTITY, Conversion, Quantity, catalogue
from cleanlane.schema.readings import Readings

_POWERS_OF_TEN = [Conversion(f"values {10**power:,} times as large", 10.0**-power) for power in (1, 2, 3)] + [
    Conversion(f"values {10**power:,} times as small", 10.0**power) for power in (1, 2, 3)
]


class HealthSettings(NamedTuple):
    """The per-column records that health derives from a stream's settings and from what tuning has learned."""

    physics: Records  # a `PHYSICS` record for each column
    norms: Records  # a `COLUMN_NORMS` record for each column
    has_declared_range: bool  # whether any column or sensor has a `min` or a `max`


class SettingsCache:
    """Computes the `HealthSettings` of a schema under one profile, and caches the last result.

    The profile holds what tuning has learned is normal. It must not change while the cache is in use.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._last: tuple[object, HealthSettings] | None = None

    def of(self, schema: Schema) -> HealthSettings:
        """Return the `HealthSettings` for a schema, from the cache if its column and sensor settings are unchanged."""
        asked = schema.numbers, schema.sensors
        last = self._last
        if last is None or last[0] != asked:
            physics = physics_of(schema, self._profile.usual, self._profile.traits)
            limited: tuple[Column | SensorColumn, ...] = (*schema.numbers, *schema.sensors)
            has_declared_range = any((one.min, one.max) != (None, None) for one in limited)
            last = self._last = asked, HealthSettings(physics, self._profile.norms(physics), has_declared_range)
        return last[1]


def quantity_of(column: Column) -> Quantity:
    """Return the catalogue's entry for the quantity that a column measures, or the entry for `none` if it has none."""
    return catalogue()[column.quantity or NO_QUANTITY]


def conversions_of(column: Column, level: float) -> list[Conversion]:
    """Return up to 12 conversions from other units in which a column's readings may turn up.

    The other units of the column's quantity come first, and then powers of ten. `level` is the column's median, which
    shows which unit the column is in.
    """
    return [*quantity_of(column).conversions(level), *_POWERS_OF_TEN][:CONVERSIONS]


def physics_of(schema: Schema, usual: Records, traits: Records) -> Records:
    """Return a `PHYSICS` record for each numeric column, with its quantity's limits, behaviour and other units.

    `usual` has the habits of each column's typical sensor, whose level shows the column's unit. A limit that the user
    has declared replaces the catalogue's limit.
    """
    physics = np.zeros(len(schema.numbers), PHYSICS)
    physics["gains"] = np.nan
    for line, column in enumerate(schema.numbers):
        own = physics[line]
        quantity = quantity_of(column)
        level = float(usual["level"][line])
        lowest, highest = quantity.limits(level, max(usual["high"][line], 10 * traits["resolution"][line]))
        has_own_limits = any(one.column == column.name and (one.min, one.max) != (None, None) for one in schema.sensors)
        own["lowest"] = lowest if column.min is None and not has_own_limits else -np.inf
        own["highest"] = highest if column.max is None and not has_own_limits else np.inf
        own["declared_low"] = np.nan if column.min is None else column.min
        own["declared_high"] = np.nan if column.max is None else column.max
        for name in ("rests", "saturates", "switches", "bursts", "refills", "regional"):
            own[name] = getattr(quantity, name)
        own["named_units"] = len(quantity.conversions(level))
        for place, conversion in enumerate(conversions_of(column, level)):
            own["gains"][place] = conversion.gain
            own["offsets"][place] = conversion.offset
    return physics


def ignored_faults(schema: Schema, keys: list[str]) -> Ints:
    """Return a [key, column] matrix of the faults that the user has turned off, with one bit for each `Fault`."""
    ignored = np.empty((len(keys), len(schema.numbers)), dtype=np.int64)
    ignored[:] = [_bits(column.ignore) if column.ignore else 0 for column in schema.numbers]
    if schema.sensors:
        for position, key in enumerate(keys):
            for own in schema.sensors_by_key.get(key, ()):
                if own.ignore and own.column in schema.lines:
                    ignored[position, schema.lines[own.column]] |= _bits(own.ignore)
    return ignored


def _bits(faults: tuple[str, ...]) -> int:
    return sum(1 << FAULT_WORDS.index(word) for word in set(faults))


def outside_declared_range(readings: Readings, schema: Schema) -> Mask:
    """Return a [column, row] mask of the numbers that the user's `min` or `max` rules out.

    The limits of single sensors count too. Missing-value codes are not marked.
    """
    sent = readings.as_sent
    _, low, high, _ = schema.rules
    is_outside = (sent < low[:, None]) | (sent > high[:, None])
    for line, rows, own in sensor_columns(readings, schema):
        if own.min is not None:
            is_outside[line, rows] |= sent[line, rows] < own.min
        if own.max is not None:
            is_outside[line, rows] |= sent[line, rows] > own.max
        is_outside[line, rows] &= ~np.isin(sent[line, rows], own.missing)
    for line in np.flatnonzero(is_outside.any(axis=1)).tolist():
        is_outside[line] &= ~np.isin(sent[line], schema.numbers[line].missing)
    return is_outside
