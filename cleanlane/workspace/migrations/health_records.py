"""Reading the records that health stored up to tuned stream 3, data folder 4 and wire format 6."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cleanlane.faults import Fault
from cleanlane.health.profile import Profile
from cleanlane.health.records import BRIEF, COLUMN_NORMS, FLEET, HABITS, STATE, TRAITS, UP, Records
from cleanlane.slots import Saved

_OLD_NORMS = np.dtype([("leaps", "?"), ("low", "f8"), ("high", "f8"), ("scale", "f8"), ("step", "f8")])
_WIDER_RELATIONS = 2  # today's margin over the old one


def converted(records: Records, dtype: np.dtype[np.void]) -> Records:
    """A copy of stored records in today's layout. A field that they lack is 0, and one that is gone is dropped."""
    result = np.zeros(records.shape, dtype)
    for name in set(dtype.names or ()).intersection(records.dtype.names or ()):
        result[name] = records[name]
    return result


def current_profile(stored: Profile) -> Profile:
    """A stored profile in today's layout. What an older one never learned is left so that it claims nothing."""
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
    """A copy of what a `Monitor` saved, in today's layout."""
    converters: dict[str, Callable[[Records], Records]]
    converters = {"habits": current_habits, "states": current_states, "fleet": partial(converted, dtype=FLEET)}
    return {name: converters.get(name, np.asarray)(saved[name]) for name in saved}


def current_habits(stored: Records) -> Records:
    """A copy of stored habits in today's layout."""
    habits = converted(stored, HABITS)
    if "jump_limit" in (stored.dtype.names or ()):
        habits["jump_limits"] = stored["jump_limit"][..., None]
    return habits


def current_states(stored: Records) -> Records:
    """A copy of stored states in today's layout, with their open faults."""
    states = converted(stored, STATE)
    if "flat_fault" not in (stored.dtype.names or ()):
        is_flat = np.isin(stored["fault"], (Fault.FROZEN, Fault.DEAD)) & (stored["flat_run"] > BRIEF)
        states["flat_fault"] = np.where(is_flat, stored["fault"], Fault.NONE)
        states["flat_flag"] = np.where(is_flat, stored["flag"], 0)
        states["clear_run"] = 2
    return states


def current_norms(stored: Records) -> Records:
    """The norms of a job from before wire format 7, which are given as bytes, in today's layout."""
    old = stored.view(_OLD_NORMS)
    norms = converted(old, COLUMN_NORMS)
    norms["flat_limit"] = BRIEF
    norms["rests"] = np.nan
    norms["leap_limit"][:, UP] = np.where(old["leaps"], np.inf, 0)
    return norms
