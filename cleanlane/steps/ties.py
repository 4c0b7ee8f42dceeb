"""Rows that share a time and have lost their key: a fleet's sensors, or one sensor whose clock is stuck?

A fleet's rows must not be compared with each other. One sensor's rows follow each other in the order given.
"""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask

_MOST_TIED_SHARE = 0.2  # of the rows; so few ties are taken for repeats of one sensor
_LEAST_RUNNING_SHARE = 0.2  # of the rows; so many show how many sensors there are while the clocks run
_TIMES_THE_USUAL_ROWS = 4  # an instant with more rows than this may be a stuck clock
_FEWEST_READINGS = 10  # fewer cannot pass the test of order
_SIGNIFICANCE = 3  # standard deviations; one random order in several hundred passes
_LONGEST_LAG = 16  # rows; up to this many interleaved sensors are recognised
_LAG_SLACK = 1.5  # in a slow and noisy series, chance decides which of the first lags is the nearest


def rows_on_their_own(times: Floats, values: Floats) -> Mask | None:
    """The rows that do not follow the row before them; None if all rows are one sensor's. `times` is sorted.

    An *instant* is the rows of one time. It is *crowded* if it has far more rows than the other instants have.

    1. If few rows share a time, the rows are one sensor's.
    2. They are also one sensor's if that holds outside the crowded instants, and enough rows lie there.
    3. Otherwise they are a fleet's, and each is on its own. The exception is a crowded instant whose values are
       in the order of one series: that is a sensor with a stuck clock.
    """
    is_tied = np.diff(times) == 0
    if np.count_nonzero(is_tied) <= _MOST_TIED_SHARE * len(times):
        return None
    first = np.append(0, np.flatnonzero(~is_tied) + 1)
    sizes = np.diff(first, append=len(times))
    sensors = _usual_size(sizes)
    is_crowded = sizes > _TIMES_THE_USUAL_ROWS * sensors

    running_rows = sizes[~is_crowded].sum()
    running_ties = running_rows - np.count_nonzero(~is_crowded)
    if running_rows >= _LEAST_RUNNING_SHARE * len(times) and running_ties <= _MOST_TIED_SHARE * running_rows:
        return None

    is_on_its_own = np.ones(len(times), dtype=bool)
    # The other sensors' rows of that instant lie at one end or the other. `sensors` may not count the stuck one.
    margin = sensors + 1 if sensors > 1 else 0
    for start, size in zip(first[is_crowded].tolist(), sizes[is_crowded].tolist(), strict=True):
        start, stop = start + margin, start + size - margin
        if _is_one_series(values[:, start:stop]):
            is_on_its_own[start + 1 : stop] = False
    return is_on_its_own


def _usual_size(sizes: Ints) -> int:
    """The median number of rows of an instant, without the largest instant; 1 if there is no other."""
    others = np.sort(sizes)[:-1]
    return int(others[len(others) // 2]) if len(others) else 1


def _is_one_series(values: Floats) -> bool:
    """Whether each row is like the row before it, by von Neumann's ratio on ranks, which a spike hardly moves.

    In random order the ratio is 1, with a standard deviation of 1 / √rows. Among n interleaved sensors, it is far
    lower at lag n than at lag 1.
    """
    known = (line[~np.isnan(line)] for line in values)
    varying = [line for line in known if len(line) >= _FEWEST_READINGS and line.min() < line.max()]
    if not varying:
        return False
    rows = min(len(line) for line in varying)
    lags = range(1, min(_LONGEST_LAG, rows // 2) + 1)
    ratios = np.mean([_von_neumann_ratios(line, lags) for line in varying], axis=0)
    return bool(ratios[0] < 1 - _SIGNIFICANCE / np.sqrt(rows) and ratios[0] <= _LAG_SLACK * ratios.min())


def _von_neumann_ratios(line: Floats, lags: range) -> list[float]:
    """For each lag, the mean square difference of the ranks that lie so far apart, over twice their variance."""
    ranks = np.sort(line).searchsorted(line)
    return [float(np.mean((ranks[lag:] - ranks[:-lag]) ** 2) / (2 * ranks.var())) for lag in lags]
