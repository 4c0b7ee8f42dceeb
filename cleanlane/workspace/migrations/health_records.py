"""Converts the NumPy records that the health tests store from their older layouts into the current ones.

The older layouts were used up to format 3 of a tuned stream, format 4 of the data folder, and wire format 6. The wire
format is that of the jobs and replies that pass between the service and its workers.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cleanlane.faults import Fault
from cleanlane.health.profile import Profile
from cleanlane.health.records import BRIEF, COLUMN_NORMS, FLEET, HABITS, STATE, TRAITS, UP, Records
from cleanlane.slots import Saved

_OLD_NORMS = np.dtype([("leaps", "?"), ("low", "f8"), ("high", "f8"), ("scale", "f8"), ("step", "f8")])
_WIDER_RELATIONS = 2  # the current margin for the limits on relations, divided by the old margin


def converted(records: Records, dtype: np.dtype[np.void]) -> Records:
    """Return a copy of a structured array in the layout `dtype`, with its fields matched by name.

    A field that the stored records lack is 0. A field that `dtype` lacks is dropped.
    """
    result = np.zeros(records.shape, dtype)
    for name in set(dtype.names or ()).intersection(records.dtype.names or ()):
        result[name] = records[name]
    return result


def current_profile(stored: Profile) -> Profile:
    """Return a stored health profile in the current layout of records.

    A profile records the normal behaviour of a stream's sensors, against which the health tests judge readings. Limits
    that an older profile never learned get neutral values, such as an infinite limit.
    """
    if stored.traits.dtype == TRAITS:
        return stored
    traits = converted(stored.traits, TRAITS)
    traits["leeway"] = 1
    traits["missed_limit"] = np.inf
    traits["leap_limit"][:, UP] = np.where(stored.traits["leaps"], np.inf, 0)
    traits["apart_limit"] *= _WIDER_RELATIONS
    traits["astray_limit"] *= _WIDER_RELATIONS
    return replace(stored, traits=traits, habits=current_habits(stored.habits))


def current_health(saved: Saved) -> Saved:
    """Return a copy of the arrays that a health `Monitor` saved, in the current layout of records.

    A monitor keeps the state of the health tests for each sensor of a stream.
    """
    converters: dict[str, Callable[[Records], Records]]
    converters = {"habits": current_habits, "states": current_states, "fleet": partial(converted, dtype=FLEET)}
    return {name: converters.get(name, np.asarray)(saved[name]) for name in saved}


def current_habits(stored: Records) -> Records:
    """Return a copy of stored `HABITS` records in the current layout.

    Each such record says how one sensor usually behaves in one column.
    """
    habits = converted(stored, HABITS)
    if "jump_limit" in (stored.dtype.names or ()):
        habits["jump_limits"] = stored["jump_limit"][..., None]
    return habits


def current_states(stored: Records) -> Records:
    """Return a copy of stored `STATE` records in the current layout, with their ongoing faults kept.

    Each such record is what the health tests carry from one reading of a sensor's column to the next.
    """
    states = converted(stored, STATE)
    if "flat_fault" not in (stored.dtype.names or ()):
        is_flat = np.isin(stored["fault"], (Fault.FROZEN, Fault.DEAD)) & (stored["flat_run"] > BRIEF)
        states["flat_fault"] = np.where(is_flat, stored["fault"], Fault.NONE)
        states["flat_flag"] = np.where(is_flat, stored["flag"], 0)
        states["clear_run"] = 2
    return states


def current_norms(stored: Records) -> Records:
    """Return the column norms of a job from before wire format 7, as current `COLUMN_NORMS` records.

    The wire format is the layout of a job's bytes. The norms are what a lane needs to know of each column's normal
    behaviour. `stored` holds the old records as an array of raw bytes.
    """
    old = stored.view(_OLD_NORMS)
    norms = converted(old, COLUMN_NORMS)
    norms["flat_limit"] = BRIEF
    norms["rests"] = np.nan
    norms["leap_limit"][:, UP] = np.where(old["leaps"], np.inf, 0)
    return norms
