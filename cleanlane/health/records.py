"""The records that health works on. They are NumPy records, so that compiled code can read them by name.

Workspaces and data folders store them by field name, so a field cannot be renamed.
`workspace/migrations` reads older ones.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Record: TypeAlias = Any  # one element of `Records`
Records: TypeAlias = NDArray[np.void]

# Two lengths divide faults into three kinds. Both are in readings.
BRIEF = 12  # a fault that ends sooner raises no alarm, and is only in the change log
LASTING = 48  # a fault that lasts longer is never repaired; a new sensor is learned for so long

MOST_COUNTED = 2**30  # counts of readings stop here, so that they never overflow
RESTS = 3  # values that a column may rest on
PARTNERS = 8  # other columns that one is predicted from
OPENING = 7  # readings, whose median a new sensor's level starts from
CONVERSIONS = 12  # other units that a column may turn up in

# The places in a field that has one figure for each direction.
DOWN, UP = 0, 1

# A column's two relations.
ALONE = 0  # to its partners
AMONG_NEIGHBOURS = 1  # to those, and to the other sensors

# The tests that `tune` can loosen, as places in `leeway`.
FLAT, STILL, JUMP, ROUGH, RELATION = range(5)

TRAITS = np.dtype(
    [
        ("is_judged", "?"),  # a measurement or an angle
        ("is_angle", "?"),
        ("is_thin", "?"),  # whether the sample showed too little of it to prove anything by
        ("is_at_rest", "?"),  # most of the time, as rain is
        ("bursts", "?"),  # leaps far above its usual level and falls back, as turbidity does
        ("is_skewed", "?"),  # moves more at high values, so it is compared on a logarithmic scale
        ("resolution", "f8"),  # the smallest step that it is written with
        ("rests", "f8", RESTS),  # values that it returns to and stays on; NaN for none
        ("rest_limit", "f8"),  # the most readings that it stays on one of those
        ("missed_limit", "f8"),  # the most active readings that its neighbours have while it rests
        ("wraps_at", "f8"),  # a negative value shows as this much more, read as unsigned; 0 if the sample had none
        ("usual_blank", "f8"),  # the rows for which it is regularly blank, as at night; 0 if it is not
        ("leap_limit", "f8", 2),  # the largest brief excursion that is natural in each direction
        ("leeway", "f8", 5),  # by how much `tune` has loosened each test; infinite if it is off
        ("partner_count", "i8"),
        ("partners", "i8", PARTNERS),
        ("weights", "f8", (2, PARTNERS)),  # of the partners, for each relation
        ("neighbour_weight", "f8"),
        ("apart_limit", "f8", 2),  # for the running mean of each relation's error; infinite if it is too weak
        ("astray_limit", "f8", 2),  # for the running mean of that error's size
    ],
    align=True,
)
"""What the sample showed of a column, whichever sensor it is of."""

PHYSICS = np.dtype(
    [
        ("lowest", "f8"),  # this and the next: the limits of what the quantity can be
        ("highest", "f8"),
        ("declared_low", "f8"),  # this and the next: the range that the user has declared; NaN for no limit
        ("declared_high", "f8"),
        ("rests", "?"),  # this and the next five: as `quantities.toml` explains them
        ("saturates", "?"),
        ("switches", "?"),
        ("bursts", "?"),
        ("refills", "?"),
        ("regional", "?"),
        ("named_units", "i8"),  # how many of the conversions are from the quantity's own units
        ("gains", "f8", CONVERSIONS),  # this and the next: the conversions from other units; NaN for none
        ("offsets", "f8", CONVERSIONS),
    ],
    align=True,
)
"""What the catalogue and the settings say of a column. It is not stored, so that an edit takes effect at once."""

HABITS = np.dtype(
    [
        ("is_new", "?"),  # whether the sample has too little of it, so that these are learned as it goes
        ("is_odd", "?"),  # whether it was unlike its peers throughout the sample. It then has their habits
        ("level", "f8"),  # the median
        ("low", "f8"),  # this and the next: the range, without outliers
        ("high", "f8"),
        ("scale", "f4"),  # the standard deviation, without outliers
        ("bend", "f4"),  # how far under its level a skewed column has its floor
        ("step", "f4"),  # the mean step from one reading to the next
        ("jump_limits", "f4", 2),  # the largest lasting step in each direction
        ("reversal_limit", "f4"),  # the largest usual step there and back, in standard values
        ("roughness_limit", "f4"),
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
        ("missing", "i4"),  # rows in a row without one
        ("step", "f4"),  # this and the next: the step to the reading in hand, and where it began
        ("before_step", "f8"),
        ("recent_step", "f4"),
        ("deviation", "f4"),  # of a sensor that the sample lacks: the mean distance from its level
        ("opening", "f8", OPENING),  # of such a sensor: its first readings, in order of size
        ("missing_since", "f8"),
        ("is_present", "?"),  # whether the row in hand has a reading that the tests may use
        # Time
        ("is_passed_over", "?"),  # whether the row in hand is out of its time
        ("late_run", "i4"),
        ("ahead_run", "i4"),
        ("since_leap", "i4"),  # readings since its clock leapt forward
        ("time_before_leap", "f8"),
        # Limits
        ("impossible_since", "f8"),
        ("impossible_count", "i4"),  # this and the next two: of the present cluster of impossible readings
        ("impossible_span", "i4"),  # readings from its first to its last
        ("possible_run", "i4"),  # readings since its last
        ("last_impossible", "f8"),
        ("has_crept_back", "?"),  # whether it came back within the limits by an ordinary step
        ("is_impossible", "?"),
        ("is_beyond_limits", "?"),  # also where another unit would explain that
        # Peers
        ("odd_since", "f8"),
        ("odd_votes", "i4"),
        ("is_odd", "?"),
        # Flat line
        ("is_saturated", "?"),  # whether it crept up or down to the value that it stays on
        ("is_row_repeated", "?"),
        ("is_stopped_together", "?"),  # whether several columns stopped at once, one of them at zero
        ("is_stuck_together", "?"),  # whether it stopped at once with several lively columns, none of them at zero
        ("flat_since", "f8"),
        ("flat_run", "i4"),
        ("usual_run", "f4"),  # the mean length of its recent runs of one value
        ("missed", "f4"),  # the active readings that its neighbours have had during this run
        ("flat_fault", "u1"),
        ("flat_flag", "u1"),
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
        ("shift_run", "i4"),
        ("shift_outside", "i4"),  # how many of its readings were outside the sensor's range
        ("is_tentative", "?"),  # whether it began with no clear jump, and counts only if a new unit explains it
        ("conversion", "i1"),  # one more than the place of the conversion that explains it; 0 for none
        ("inward_jump", "f4"),  # the last one toward the sensor's level, which began no shift
        ("is_far", "?"),  # outside the range
        ("is_unusual", "?"),  # its last step
        ("joint_step", "f4"),  # this and the next: of the jump that it took together with other columns
        ("before_joint_step", "f8"),
        ("is_in_probe", "?"),  # whether it jumped with a column that has failed since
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
        ("clear_since", "f8"),  # no fault reaches back beyond this, so that episodes never overlap
        ("clear_run", "i4"),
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
        ("active_share", "f8"),  # of the recent readings, those that are not at rest
        ("active_time", "f8"),  # of the last such reading
        ("jump_time", "f8"),  # this and the next: of the last jumps that several sensors made at about one time
        ("jumps", "f8"),
    ]
)
"""What all sensors have just read in one column."""

COLUMN_NORMS = np.dtype(
    [
        ("is_thin", "?"),
        ("switches", "?"),
        ("twin", "i8"),  # one more than the line of the column that it moves with most closely; 0 for none
        ("low", "f8"),
        ("high", "f8"),
        ("scale", "f8"),
        ("step", "f8"),
        ("resolution", "f8"),
        ("flat_limit", "f8"),
        ("usual_blank", "f8"),
        ("wraps_at", "f8"),
        ("rests", "f8", RESTS + 1),
        ("leap_limit", "f8", 2),
    ]
)
"""What a lane needs of a column's traits, of its physics and of its usual sensor's habits."""

EVIDENCE = np.dtype([("still_run", "f4"), ("missed", "f4"), ("roughness", "f4"), ("apart", "f4"), ("astray", "f4")])
"""The running statistics after one reading. Their limits are learned from these."""
