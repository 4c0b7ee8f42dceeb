"""Decides whether rows that share a time, and have lost their key, come from many sensors or from one.

Such rows may be a fleet's, or those of one sensor whose clock is stuck. A fleet's rows must not be compared with each
other. One sensor's rows follow each other in the order given.
"""

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask

_MOST_TIED_SHARE = 0.2  # if at most this share of rows repeat a time, they are taken for one sensor's repeats
_LEAST_RUNNING_SHARE = 0.2  # this share of rows is enough to show how many sensors there are while the clocks run
_TIMES_THE_USUAL_ROWS = 4  # a time with over this many times the usual number of rows may be a stuck clock
_FEWEST_READINGS = 10  # a column with fewer readings cannot pass the test in `_is_one_series`
_SIGNIFICANCE = 3  # standard deviations; one random order in several hundred passes
_LONGEST_LAG = 16  # rows; up to this many interleaved sensors are recognised
_LAG_SLACK = 1.5  # in a slow and noisy series, chance decides which of the first lags is the nearest


def rows_on_their_own(times: Floats, values: Floats) -> Mask | None:
    """Return a mask of the rows that may come from another sensor than the row before, in a batch that has no key.

    Return None if all rows are taken to be one sensor's. `times` must be sorted, and `values` is a matrix [column,
    row]. An *instant* is the set of rows that have one time. It is *crowded* if it has over four times as many rows as
    the other instants usually have.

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
    """Return the median number of rows that share one time, given that number for each distinct time.

    The largest number is left out, since it may come from a stuck clock. If there is no other, the result is 1.
    """
    others = np.sort(sizes)[:-1]
    return int(others[len(others) // 2]) if len(others) else 1


def _is_one_series(values: Floats) -> bool:
    """Return whether the rows of a matrix [column, row] look like consecutive readings of a single sensor.

    They do if each row is like the row before it. The test is von Neumann's ratio on ranks, which a spike hardly moves.
    In random order the ratio is 1, with a standard deviation of 1 / √rows. If n sensors are interleaved, the ratio is
    far lower at lag n than at lag 1, and the rows fail the test.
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
    """Return von Neumann's ratio on the ranks of one column's values, for each lag in `lags`.

    The ratio is the mean square difference of the ranks that lie `lag` rows apart, divided by twice the variance of the
    ranks. It is near 0 if such rows are alike, and near 1 if the order is random.
    """
    ranks = np.sort(line).searchsorted(line)
    return [float(np.mean((ranks[lag:] - ranks[:-lag]) ** 2) / (2 * ranks.var())) for lag in lags]
