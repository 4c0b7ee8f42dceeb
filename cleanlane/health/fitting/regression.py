"""Fitting each column's relations to the sensor's other columns and to the other sensors."""

from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.detectors.relations import BASELINE_MEMORY
from cleanlane.health.records import ALONE, AMONG_NEIGHBOURS, PARTNERS, Records

_FEWEST_ROWS = 300
_MOST_ROWS = 20_000
_LEAST_EXPLAINED = 0.5  # of a column's variance; a weaker relation cannot tell a fault from a real event
_RIDGE = 0.01
_TRIMMED = 3  # standard deviations of the error
_TRIMMING_ROUNDS = 4
_LEFT_BY_NEIGHBOURS = 0.8  # of the unexplained variance; they are used only if they leave less
_LEAST_FILLED = 0.5  # of a partner's rows


def neighbours_of(standard: Floats, slots: Ints, sensor_of_row: Ints) -> Floats:
    """For each cell, the other sensors' mean in the interval before; NaN where they have none."""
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
    """Each sensor's values less their running mean, as a relation's baseline takes it out.

    `bounds` has each sensor's first row, and then the end.
    """
    result = np.empty(standard.shape)
    for start, stop in pairwise(bounds.tolist()):
        part = standard[:, start:stop]
        known = ~np.isnan(part)
        total, weight = lfilter([1], [1, 1 / BASELINE_MEMORY - 1], [np.where(known, part, 0), known])
        result[:, start:stop] = part - total / np.maximum(weight, 1e-9)
    return result


def fit_relations(traits: Records, standard: Floats, neighbours: Floats) -> Mask:
    """Write each column's partners and weights into its traits. Returns which relations are strong enough to use."""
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
    """Ridge regression without the rows that fit worst, and the share of the variance that it explains.

    That share is robust: 1 − (q(|error|) / q(|target|))², where q is the 80th percentile.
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
