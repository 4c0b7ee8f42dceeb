"""Fits the regressions (relations) that predict each column from its sensor's other columns and from other sensors."""

from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.detectors.relations import BASELINE_MEMORY
from cleanlane.health.records import ALONE, AMONG_NEIGHBOURS, PARTNERS, Records

_FEWEST_ROWS = 300
_MOST_ROWS = 20_000
_LEAST_EXPLAINED = 0.5  # the least share of variance explained. A weaker relation cannot tell a fault from a real event
_RIDGE = 0.01
_TRIMMED = 3  # a row is left out of the fit if its error is over this many standard deviations
_TRIMMING_ROUNDS = 4
_LEFT_BY_NEIGHBOURS = 0.8  # other sensors are used only if they cut the unexplained variance to under this share
_LEAST_FILLED = 0.5  # a column can be a predictor only if at least this share of its rows has a value


def neighbours_of(standard: Floats, slots: Ints, sensor_of_row: Ints) -> Floats:
    """Return, for each cell, the other sensors' mean in the same column one interval earlier, or NaN if they had none.

    `standard` is a [column, row] matrix of standardised readings, with its rows in order of sensor and time. `slots`
    has each row's time in whole intervals.
    """
    moments, moment = np.unique(slots, return_inverse=True)
    before = np.maximum(moment - 1, 0)
    has_before = moments[before] == slots - 1
    # Whether the row before is the same sensor's, from the interval before. It is then taken out of the mean.
    own_before = np.roll((np.diff(slots, append=0) == 1) & (np.diff(sensor_of_row, append=-1) == 0), 1)
    neighbours = np.full(standard.shape, np.nan)
    for line, mean in zip(standard, neighbours, strict=True):
        total, count = (
            np.bincount(moment, figures)[before] - own_before * np.roll(figures, 1)
            for figures in (np.nan_to_num(line), ~np.isnan(line) * 1.0)
        )
        np.divide(total, count, out=mean, where=has_before & (count >= 1))
    return neighbours


def without_seasons(standard: Floats, bounds: Ints) -> Floats:
    """Return a [column, row] matrix with each sensor's slow running mean subtracted from its values.

    The mean is exponentially weighted over about 400 readings. Health removes a mean of the same length from a
    regression's error when it judges a stream. `bounds` has each sensor's first row, followed by the number of rows.
    """
    result = np.empty(standard.shape)
    for start, stop in pairwise(bounds.tolist()):
        part = standard[:, start:stop]
        known = ~np.isnan(part)
        total, weight = lfilter([1], [1, 1 / BASELINE_MEMORY - 1], [np.where(known, part, 0), known])
        result[:, start:stop] = part - total / np.maximum(weight, 1e-9)
    return result


def fit_relations(traits: Records, standard: Floats, neighbours: Floats) -> Mask:
    """Fit each column's two regressions into `traits`, and return a [column, relation] mask of the strong ones.

    The relation `ALONE` predicts a column from up to 8 of the sensor's most correlated columns. `AMONG_NEIGHBOURS` also
    uses the other sensors' mean, which `neighbours` has. A regression is strong if it explains at least half of the
    variance, and the second must also clearly beat the first. Both matrices are [column, row], and hold standardised
    readings.
    """
    is_strong = np.zeros((len(traits), 2), dtype=bool)
    every = standard.shape[1] // _MOST_ROWS + 1
    standard, neighbours = standard[:, ::every], neighbours[:, ::every]
    known = ~np.isnan(standard)
    is_usable = known.mean(axis=1) >= _LEAST_FILLED
    filled = np.nan_to_num(standard)
    lengths = np.linalg.norm(filled, axis=1) + 1e-9
    likeness = np.abs(filled @ filled.T) / np.outer(lengths, lengths)
    for column in np.flatnonzero(known.sum(axis=1) >= _FEWEST_ROWS):
        ranked = np.argsort(-likeness[column])
        partners = ranked[is_usable[ranked] & (ranked != column)][:PARTNERS]
        traits["partners"][column, : len(partners)] = partners
        traits["partner_count"][column] = len(partners)
        weights, explained = _fit(standard[column], standard[partners])
        traits["weights"][column, ALONE, : len(partners)] = weights
        is_strong[column, ALONE] = explained >= _LEAST_EXPLAINED

        weights, with_neighbours = _fit(standard[column], np.vstack([standard[partners], neighbours[column]]))
        if with_neighbours >= _LEAST_EXPLAINED and 1 - with_neighbours < _LEFT_BY_NEIGHBOURS * (1 - explained):
            traits["weights"][column, AMONG_NEIGHBOURS, : len(partners)] = weights[:-1]
            traits["neighbour_weight"][column] = weights[-1]
            is_strong[column, AMONG_NEIGHBOURS] = True
    return is_strong


def _fit(target: Floats, inputs: Floats) -> tuple[Floats, float]:
    """Return the weights of a ridge regression of `target` on `inputs`, and the share of the variance that it explains.

    The rows that fit worst are left out of the fit. The share is a robust one: 1 − (q(|error|) / q(|target|))², where q
    is the 80th percentile. With under 300 complete rows, the weights and the share are 0.
    """
    is_whole = ~np.isnan(target) & ~np.isnan(inputs).any(axis=0)
    if not len(inputs) or np.count_nonzero(is_whole) < _FEWEST_ROWS:
        return np.zeros(len(inputs)), 0.0
    target, inputs = target[is_whole], inputs[:, is_whole]
    kept = np.ones(len(target), dtype=bool)
    for _ in range(_TRIMMING_ROUNDS):
        gram = inputs[:, kept] @ inputs[:, kept].T
        weights = np.linalg.solve(gram + np.diag(_RIDGE * np.diag(gram) + 1e-9), inputs[:, kept] @ target[kept])
        error = target - weights @ inputs
        kept = np.abs(error) <= _TRIMMED * error[kept].std() + np.abs(error).min()
    unexplained = np.quantile(np.abs(error), 0.8) / max(np.quantile(np.abs(target), 0.8), 1e-9)
    return weights.astype(np.float64), float(1 - unexplained**2)
