"""Compares the sensors of a column with each other, to learn what is normal for all of them.

What many sensors do is normal for every sensor. What one sensor alone does is not.
"""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.health.detectors.peers import ODD_STEPS
from cleanlane.health.fitting.behaviour import jump_limits, lasting_jumps
from cleanlane.health.records import Records

_FEWEST_PEERS = 5
_MOST_ODD = 0.2  # the largest share of odd sensors. More would be a second kind of sensor, and not broken ones
_SPREADS_APART = 6  # how far an odd sensor lies from its peers, in their median absolute deviations
_SHARED = 0.8  # the quantile of the peers' figures that each sensor may reach too


def odd_sensors(lines: Sequence[Floats], resolution: float) -> Mask:
    """Return a mask of the sensors that lie far from the range that the others share, or that are far noisier.

    `lines` has each sensor's values in time order, without NaN, and `resolution` is in the column's unit. No sensor is
    marked if there are fewer than five, or if over a fifth of them would be. If the sensors' levels differ widely
    anyway, none is marked for its level.
    """
    if len(lines) < _FEWEST_PEERS:
        return np.zeros(len(lines), dtype=bool)
    low, high = np.array([np.quantile(line, [0.1, 0.9]) for line in lines]).T
    width = max(np.median(high - low), resolution)
    is_odd = _are_apart(low, np.median(high), width) | _are_apart(-high, -np.median(low), width)
    if low.min() > 0:  # sizes that differ by factors, as those of meters do, are spread evenly on this scale
        log_low, log_high = np.log([low, high])
        is_odd &= _are_apart(log_low, np.median(log_high), 0) | _are_apart(-log_high, -np.median(log_low), 0)

    # Noise is in a good part of the readings. A busy sensor has larger steps only now and then.
    steps = np.array([np.quantile(np.abs(np.diff(line)), 0.75) for line in lines])
    usual_step = max(np.quantile([np.abs(np.diff(line)).mean() for line in lines], _SHARED), width / 10, resolution)
    has_the_usual_level = (low <= np.median(high)) & (high >= np.median(low))
    is_odd |= has_the_usual_level & (steps > 2 * ODD_STEPS * usual_step)
    return is_odd if is_odd.mean() <= _MOST_ODD else np.zeros(len(lines), dtype=bool)


def _are_apart(floors: Floats, usual_top: float, width: float) -> Mask:
    """Return a mask of the sensors whose readings all lie far above those of the other sensors.

    `floors` has a low quantile of each sensor's values, and `usual_top` is a high quantile of a typical sensor's. A
    sensor is marked if its floor is far above `usual_top`, and also far above every floor that is not. Far means over 6
    median absolute deviations of `floors`, plus twice `width`.
    """
    spread = np.median(np.abs(floors - np.median(floors)))
    distance = _SPREADS_APART * spread + 2 * width
    is_far = floors > usual_top + distance
    return is_far & (floors > floors[~is_far].max() + distance)


def share_behaviour(habits: Records, lines: Sequence[Floats]) -> None:
    """Raise each sensor's jump limits in `habits`, so that the sensor may jump as far as it and its peers usually do.

    The jump limits are the largest lasting changes, down and up, that are not taken for a fault. A sensor's peers are
    the sensors in whose range its own median lies. `habits` has one record for each sensor, and is changed in place.
    `lines` has the same sensors' values in time order, without NaN.
    """
    jumps = [lasting_jumps(line) for line in lines]
    is_peer = (habits["low"] <= habits["level"][:, None]) & (habits["level"][:, None] <= habits["high"])
    for sensor, own_peers in enumerate(is_peer):
        peers = np.flatnonzero(own_peers)
        limits = np.array([jump_limits(jumps[peer]) for peer in peers])
        shared = np.quantile(limits, _SHARED, axis=0, method="lower")
        # In a large fleet, a jump that many sensors have made once each recurs too.
        largest = np.array([[-jumps[peer].min(initial=0), jumps[peer].max(initial=0)] for peer in peers])
        once_each = np.quantile(largest, _SHARED, axis=0, method="lower") * (len(peers) >= 2 * _FEWEST_PEERS)
        own = habits["jump_limits"][sensor]
        habits["jump_limits"][sensor] = np.max([own, jump_limits(jumps[sensor]), shared, 2 * once_each], axis=0)
