"""The records that health works on. They are NumPy records, so that compiled code can read them by name.

Workspaces and data folders store them by field name, so a field cannot be renamed.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Record: TypeAlias = Any  # one element of `Records`
Records: TypeAlias = NDArray[np.void]

MOST_COUNTED = 2**30  # counts of readings stop here, so that they never overflow
RESTS = 3  # values that a column may rest on
PARTNERS = 8  # other columns that one is predicted from
OPENING = 7  # readings, whose median a new sensor's level starts from

# A column's two relations.
ALONE = 0  # to its partners
AMONG_NEIGHBOURS = 1  # to those, and to the other sensors

TRAITS = np.dtype(
    [
        ("is_judged", "?"),  # a measurement or an angle
        ("is_angle", "?"),
        ("is_at_rest", "?"),  # most of the time, as rain is
        ("bursts", "?"),  # leaps far above its usual level and falls back, as turbidity does
        ("leaps", "?"),  # does so for single readings too, which then look like spikes
        ("is_skewed", "?"),  # moves more at high values, so it is compared on a logarithmic scale
        ("resolution", "f8"),  # the smallest step that it is written with
        ("rests", "f8", RESTS),  # values that it returns to and stays on; NaN for none
        ("rest_limit", "f8"),  # the most readings that it stays on one of those
        ("partner_count", "i8"),
        ("partners", "i8", PARTNERS),
        ("weights", "f8", (2, PARTNERS)),  # of the partners, for each relation
        ("neighbour_weight", "f8"),
        ("apart_limit", "f8", 2),  # for the running mean of each relation's error; infinite if it is too weak
        ("astray_limit", "f8", 2),  # for the running mean of that error's size
    ],
    align=True,
)
"""What holds for a column, whichever sensor it is of."""

HABITS = np.dtype(
    [
        ("is_new", "?"),  # whether the sample has too little of it, so that these are learned as it goes
        ("level", "f8"),  # the median
        ("low", "f8"),  # this and the next: the range, without outliers
        ("high", "f8"),
        ("scale", "f4"),  # the standard deviation, without outliers
        ("bend", "f4"),  # how far under its level a skewed column has its floor
        ("step", "f4"),  # the mean step from one reading to the next
        ("jump_limit", "f4"),  # the largest lasting step
        ("reversal_limit", "f4"),  # the largest usual step there and back, in standard values
        ("roughness_limit", "f4"),
        ("least_activity", "f4"),  # this and the next: the limits of the running mean step
        ("most_activity", "f4"),
        ("flat_limit", "f4"),  # the most readings of one value in a row
        ("still_limit", "f4"),  # the most readings in a row that are only noise around one value
    ],
    align=True,
)
"""How one sensor usually behaves in one column."""

STATE = np.dtype(
    [
        ("last", "f8"),  # the last reading
        ("last_time", "f8"),
        ("mean", "f8"),  # of the recent readings
        ("seen", "i4"),  # readings so far
        ("missing", "i4"),  # rows in a row without one, or with one that was passed over
        ("recent_step", "f4"),
        ("deviation", "f4"),  # of a sensor that the sample lacks: the mean distance from its level
        ("opening", "f8", OPENING),  # of such a sensor: its first readings, in order of size
        ("missing_since", "f8"),
        # Flat line
        ("flat_since", "f8"),
        ("flat_run", "i4"),
        ("usual_run", "f4"),  # the mean length of its recent runs of one value
        ("still_since", "f8"),
        ("still_low", "f8"),
        ("still_high", "f8"),
        ("still_travel", "f4"),
        ("still_run", "i4"),
        # Shift
        ("shift_since", "f8"),
        ("before_shift", "f8"),  # the last reading before it
        ("shift", "f4"),  # the jump that began it
        ("shift_left", "f4"),  # the running mean of how far the readings still are from where they were
        ("step_before_shift", "f4"),  # the mean step then
        ("accepted_shift", "f4"),  # the last that lasted until it was taken for the sensor's new level
        ("shift_run", "i4"),
        ("inward_jump", "f4"),  # the last one toward the sensor's level, which began no shift
        ("since_inward_jump", "i4"),  # readings
        ("is_far", "?"),  # outside the range
        ("is_unusual", "?"),  # its last step
        ("is_in_probe", "?"),  # whether it jumped with a column that has failed since
        # Activity
        ("activity_since", "f8"),
        ("activity", "f4"),
        ("activity_fault", "u1"),
        # Roughness
        ("rough_since", "f8"),
        ("standard", "f4"),  # the last reading as a standard value
        ("standard_step", "f4"),
        ("earlier_step", "f4"),
        ("usual_step", "f4"),  # the long-run mean of those steps
        ("roughness", "f4"),
        ("calm_share", "f4"),  # of the recent steps
        ("calm_run", "i4"),
        ("is_rough", "?"),
        # Relations
        ("apart_since", "f8"),
        ("trusted", "f4"),  # what other columns are predicted from: its standard value, or else its own prediction
        ("standard_mean", "f4"),
        ("baseline", "f4", 2),  # the long-run error of each relation
        ("compared", "i4", 2),  # the readings that each baseline is of
        ("usual_error", "f4"),  # the long-run mean distance from the baseline
        ("leeway", "f4"),  # the limit, in such errors
        ("apart", "f4"),  # the running mean of the error, over its limit
        ("astray", "f4"),  # the same for the error's size
        ("is_apart", "?"),
        ("slot", "f8"),  # the interval of time in which it last counted among the neighbours
        ("contribution", "f4"),  # what it added then
        # Verdict
        ("since", "f8"),
        ("age", "i4"),  # rows since the fault was found
        ("fault", "u1"),
        ("flag", "u1"),
    ],
    align=True,
)
"""What is carried from one reading of a sensor's column to the next."""

FLEET = np.dtype(
    [
        ("slot", "f8"),  # the present interval of time
        ("total", "f8"),  # this and the next: of the sound sensors' standard values in it
        ("count", "f8"),
        ("earlier_total", "f8"),  # this and the next: the same for the interval before
        ("earlier_count", "f8"),
    ]
)
"""What all sensors have just read in one column."""

COLUMN_NORMS = np.dtype([("leaps", "?"), ("low", "f8"), ("high", "f8"), ("scale", "f8"), ("step", "f8")])
"""What a lane needs of a column's traits and of its usual sensor's habits."""

EVIDENCE = np.dtype([("still_run", "f4"), ("activity", "f4"), ("roughness", "f4"), ("apart", "f4"), ("astray", "f4")])
"""The running statistics after one reading. Their limits are learned from these."""
