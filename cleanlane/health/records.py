"""Defines the NumPy record types that health works on, whose fields compiled code can read by name.

Workspaces and data folders store the records by field name, so a field cannot be renamed. `workspace/migrations` reads
older records.

A *standard value* is a reading's distance from its sensor's level, in the sensor's scale. A *relation* is a regression
that predicts a column from its *partners*, which are other columns of the same sensor.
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
RESTS = 3  # the most resting values that a column can have
PARTNERS = 8  # the most other columns that a column is predicted from
OPENING = 7  # a new sensor's level starts from the median of this many readings
CONVERSIONS = 12  # the most other units that a column may turn up in

# The indexes into a field that has one figure for each direction.
DOWN, UP = 0, 1

# The indexes of a column's two relations.
ALONE = 0  # predicts the column from its partners
AMONG_NEIGHBOURS = 1  # predicts it from its partners and from the other sensors

# The tests that `tune` can loosen, as indexes into the field `leeway` of `TRAITS`.
FLAT, STILL, JUMP, ROUGH, RELATION = range(5)

TRAITS = np.dtype(
    [
        ("is_judged", "?"),  # whether the column is a measurement or an angle
        ("is_angle", "?"),
        ("is_thin", "?"),  # whether the sample showed too little of the column to prove anything by
        ("is_at_rest", "?"),  # whether the column is on a resting value most of the time, as rain is
        ("bursts", "?"),  # whether it leaps far above its usual level and falls back, as turbidity does
        ("is_skewed", "?"),  # whether it moves more at high values, and so is compared on a logarithmic scale
        ("resolution", "f8"),  # the smallest step that it is written with
        ("rests", "f8", RESTS),  # the resting values, which it returns to and stays on; NaN for none
        ("rest_limit", "f8"),  # the most readings for which it may stay on a resting value
        ("missed_limit", "f8"),  # the most active readings that the other sensors may have while one sensor rests
        ("wraps_at", "f8"),  # a negative value shows as this much more, read as unsigned; 0 if the sample had none
        ("usual_blank", "f8"),  # the rows for which it is regularly blank, as at night; 0 if it is not
        ("leap_limit", "f8", 2),  # the largest brief excursion that is natural in each direction
        ("leeway", "f8", 5),  # by how much `tune` has loosened each test; infinite if it is off
        ("partner_count", "i8"),
        ("partners", "i8", PARTNERS),
        ("weights", "f8", (2, PARTNERS)),  # the partners' regression weights, for each relation
        ("neighbour_weight", "f8"),  # the regression weight of the other sensors' mean
        ("apart_limit", "f8", 2),  # the limit of each relation's running mean error; infinite for a weak relation
        ("astray_limit", "f8", 2),  # the limit of the running mean of that error's size
    ],
    align=True,
)
"""The record of what the sample showed of one column, which holds for all its sensors."""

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
"""The record of what the catalogue of quantities and the user's settings say of one column.

The record is not stored, so that an edit takes effect at once.
"""

HABITS = np.dtype(
    [
        ("is_new", "?"),  # whether the sample has too little of the sensor, so its habits are learned as it reports
        ("is_odd", "?"),  # whether the sensor was unlike its peers throughout the sample. It then has their habits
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
"""The record of how one sensor usually behaves in one column: its level, its range and its limits."""

STATE = np.dtype(
    [
        ("last", "f8"),  # the last reading
        ("last_time", "f8"),
        ("mean", "f8"),  # the mean of the recent readings
        ("seen", "i4"),  # the number of readings so far
        ("missing", "i4"),  # the number of consecutive rows without a reading
        ("step", "f4"),  # the step to the current reading
        ("before_step", "f8"),  # the value that this step began from
        ("recent_step", "f4"),  # the mean size of the recent steps
        ("deviation", "f4"),  # the mean distance from the level, kept only for a sensor that the sample lacks
        ("opening", "f8", OPENING),  # such a sensor's first readings, in order of size
        ("missing_since", "f8"),
        ("is_present", "?"),  # whether the current row has a reading that the tests may use
        # Time
        ("is_passed_over", "?"),  # whether the current row is skipped for being out of time order
        ("late_run", "i4"),  # the number of consecutive late readings
        ("ahead_run", "i4"),  # the number of consecutive readings whose time lies far ahead
        ("since_leap", "i4"),  # the number of readings since the sensor's clock leapt forward
        ("time_before_leap", "f8"),
        # Limits
        ("impossible_since", "f8"),
        ("impossible_count", "i4"),  # the number of impossible readings in the current cluster of them
        ("impossible_span", "i4"),  # the number of readings from the cluster's first impossible one to its last
        ("possible_run", "i4"),  # the number of readings since the last impossible one
        ("last_impossible", "f8"),
        ("has_crept_back", "?"),  # whether the value came back within the limits by an ordinary step
        ("is_impossible", "?"),
        ("is_beyond_limits", "?"),  # whether the reading is beyond the limits, even if another unit explains it
        # Peers
        ("odd_since", "f8"),
        ("odd_votes", "i4"),
        ("is_odd", "?"),
        # Flat line
        ("is_saturated", "?"),  # whether the value crept to an end of its range before it went flat
        ("is_row_repeated", "?"),
        ("is_stopped_together", "?"),  # whether several columns stopped at once, one of them at zero
        ("is_stuck_together", "?"),  # whether it stopped at once with several lively columns, none of them at zero
        ("flat_since", "f8"),
        ("flat_run", "i4"),
        ("usual_run", "f4"),  # the mean length of its recent runs of one value
        ("missed", "f4"),  # the active readings that the other sensors have had during this flat line
        ("flat_fault", "u1"),
        ("flat_flag", "u1"),
        ("still_since", "f8"),
        ("still_low", "f8"),
        ("still_high", "f8"),
        ("still_travel", "f4"),
        ("still_run", "i4"),
        # Shift
        ("shift_since", "f8"),
        ("before_shift", "f8"),  # the level before the shift
        ("shift", "f4"),  # the jump that began the shift
        ("shift_left", "f4"),  # the running mean of the share of that jump that is left
        ("shift_run", "i4"),  # the shift's length in readings; 0 if there is no shift
        ("shift_outside", "i4"),  # how many of the shift's readings were outside the sensor's range
        ("is_tentative", "?"),  # whether the shift began with no clear jump, and counts only if a new unit explains it
        ("conversion", "i1"),  # the number of the conversion that explains the shift, counted from 1; 0 for none
        ("inward_jump", "f4"),  # the last jump toward the sensor's level, which began no shift
        ("is_far", "?"),  # whether the reading is far outside the sensor's range, or beyond the quantity's limits
        ("is_unusual", "?"),  # whether the last step was unusually large, or began a cluster of impossible readings
        ("joint_step", "f4"),  # the jump that the column took together with other columns
        ("before_joint_step", "f8"),  # the value before that jump
        ("is_in_probe", "?"),  # whether the column jumped together with a column that has failed since
        # Roughness
        ("rough_since", "f8"),
        ("standard", "f4"),  # the last reading as a standard value
        ("standard_step", "f4"),  # the last step, in standard values
        ("earlier_step", "f4"),  # the step before that one
        ("usual_step", "f4"),  # the long-run mean size of such steps
        ("roughness", "f4"),
        ("calm_share", "f4"),  # the share of the recent steps that were calm
        ("calm_run", "i4"),
        ("is_rough", "?"),
        # Relations
        ("apart_since", "f8"),
        ("trusted", "f4"),  # the standard value that predicts other columns, or its own prediction if it is unsound
        ("standard_mean", "f4"),
        ("baseline", "f4", 2),  # the long-run error of each relation
        ("compared", "i4", 2),  # the number of readings that each baseline is the mean of
        ("usual_error", "f4"),  # the long-run mean distance from the baseline
        ("leeway", "f4"),  # the limit of the error's size, in usual errors
        ("apart", "f4"),  # the running mean of the error, divided by its limit
        ("astray", "f4"),  # the running mean of the error's size, divided by its limit
        ("is_apart", "?"),
        ("slot", "f8"),  # the time, in whole intervals, at which the sensor was last added to the fleet's total
        ("contribution", "f4"),  # the standard value that it added then
        # Judgement
        ("since", "f8"),
        ("clear_since", "f8"),  # no fault reaches back beyond this, so that episodes never overlap
        ("clear_run", "i4"),
        ("age", "i4"),  # rows since the fault was found
        ("fault", "u1"),
        ("flag", "u1"),
    ],
    align=True,
)
"""The record of running state that health carries from one reading of a sensor's column to the next."""

FLEET = np.dtype(
    [
        ("slot", "f8"),  # the current time slot, which is the time in whole intervals
        ("total", "f8"),  # the sum of the sound sensors' standard values in that slot
        ("count", "f8"),  # the number of those sensors
        ("earlier_total", "f8"),  # this and the next: the sum and the number for the slot before
        ("earlier_count", "f8"),
        ("active_share", "f8"),  # the share of the recent readings that are not at rest
        ("active_time", "f8"),  # the time of the last reading that was not at rest
        ("jump_time", "f8"),  # the time at which the latest group of nearly simultaneous jumps began
        ("jumps", "f8"),  # the number of jumps in that group
    ]
)
"""The record of what all sensors together have lately read in one column."""

COLUMN_NORMS = np.dtype(
    [
        ("is_thin", "?"),
        ("switches", "?"),
        ("twin", "i8"),  # one more than the index of the column that this one moves with most closely; 0 for none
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
"""The record of a column's normal behaviour that a lane needs, taken from `TRAITS`, `PHYSICS` and `HABITS`."""

EVIDENCE = np.dtype([("still_run", "f4"), ("missed", "f4"), ("roughness", "f4"), ("apart", "f4"), ("astray", "f4")])
"""The record of the tests' running statistics after one reading. The tests' limits are learned from such records."""
