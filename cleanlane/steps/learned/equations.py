"""The linear algebra of the autoregression: applying its equations `A z = noise`, and solving them for missing cells.

z holds the standardised readings, and A the model's weights (see `autoregression.py`). Let M be the columns of A that
belong to the missing cells, and let z be zero in those cells. Their most likely values x then solve `M'M x = −M'A z`.

The solvers take `A z` as [row, equation], and the missing cells in time order. `M'M` is then a banded matrix, so the
time to solve grows linearly with the number of missing cells.
"""

import math
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import compiled, inlined, inlined_sum

# The root mean square of the band's width, in missing cells, above which a sparse solver is faster and smaller.
_WIDEST_BAND = 150


class Equations(NamedTuple):
    """The autoregression's equations for the rows of one series: a compact form of the matrix A in `A z = noise`."""

    lags: Ints
    weights: Floats  # [model, lag, column, equation]
    model: Ints  # the model that each row uses, which is its number of lags besides lag 0
    first: Ints  # for each row, the first row of its stretch


def noise_of(equations: Equations, values: Floats) -> Floats:
    """Return the autoregression's prediction errors `A z`, as [equation, row].

    z is `values`, the standardised readings as [column, row], and A is the matrix of the model's equations.
    """
    noise = np.zeros(values.shape)
    _multiply(equations, values, noise, False)
    return noise


def pull_of(equations: Equations, noise: Floats) -> Floats:
    """Return each cell's pull `A' noise` as [column, row], given the autoregression's prediction errors `noise`.

    A is the matrix of the model's equations. A cell's pull measures how much it disagrees with all other cells.
    """
    pull = np.zeros(noise.shape)
    _multiply(equations, pull, noise, True)
    return pull


@compiled
def _multiply(equations: Equations, cells: Floats, noise: Floats, is_transposed: bool) -> None:
    """Multiply by the matrix A of the autoregression's equations, or by its transpose, and add the product in place.

    The function adds `A cells` to `noise`. If `is_transposed`, it adds `A' noise` to `cells` instead. Rows that use the
    same model are taken together, so that the inner loop is long and can be vectorised.
    """
    columns, rows = cells.shape
    first = 0
    while first < rows:
        model = equations.model[first]
        stop = first + 1
        while stop < rows and equations.model[stop] == model:
            stop += 1
        for term in range(model + 1):
            for column in range(columns):
                lagged = cells[column, first - equations.lags[term] :]
                for equation in range(columns):
                    weight = equations.weights[model, term, column, equation]
                    own = noise[equation, first:]
                    source, target = (own, lagged) if is_transposed else (lagged, own)
                    for row in range(stop - first if weight else 0):
                        target[row] += weight * source[row]
        first = stop


def solve(equations: Equations, noise: Floats, row: Ints, column: Ints) -> Floats:
    """Return the most likely standard value of each missing cell under the autoregression.

    `row` and `column` list the missing cells in time order. `noise` holds the model's prediction errors as [row,
    equation], computed with zeros in those cells. A narrow banded system is solved by Cholesky's method, and a wide one
    by `solve_sparse`.
    """
    first_coupled = row.searchsorted(np.maximum(row - equations.lags[-1], equations.first[row]))
    widths = np.arange(1, len(row) + 1) - first_coupled
    if widths @ widths > _WIDEST_BAND**2 * len(widths):
        return solve_sparse(equations, noise, row, column)
    ends = widths.cumsum()
    band = _Band(entries=np.zeros(ends[-1]), first=first_coupled, offset=ends - widths - first_coupled)
    solution = np.empty(len(row))
    _set_up(equations, noise, row, column, band, solution)
    _solve_by_cholesky(band, solution)
    return solution


def solve_sparse(equations: Equations, noise: Floats, row: Ints, column: Ints) -> Floats:
    """Return the most likely standard value of each missing cell, as `solve` does, but by SciPy's sparse solver.

    This solver does not store the zeros inside the band of the matrix. A wide band has many zeros, since a column that
    is seldom known predicts no other column.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    rows, columns = noise.shape
    lags = equations.lags
    # `effect` is M'. A missing cell enters every equation of the rows that lie one of the lags after it.
    later = np.minimum(row[:, None] + lags, rows - 1)
    entries = equations.weights[equations.model[later], np.arange(len(lags)), column[:, None]]
    entries[row[:, None] + lags >= rows] = 0
    entered = later[:, :, None] * columns + np.arange(columns)
    starts = np.arange(len(row) + 1) * entries[0].size
    effect = sparse.csr_array((entries.ravel(), entered.ravel(), starts), shape=(len(row), rows * columns))
    effect.eliminate_zeros()
    return -spsolve(sparse.csc_array(effect @ effect.T), effect @ noise.ravel(), permc_spec="NATURAL")


class _Band(NamedTuple):
    """The lower half of a symmetric banded matrix, stored row after row in one flat array.

    Entry (i, j) is at `entries[offset[i] + j]`, for j from `first[i]` to i. The entries left of those are zero.
    """

    entries: Floats
    first: Ints
    offset: Ints


@inlined_sum
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for place in range(len(left)):
        total += left[place] * right[place]
    return total


@inlined
def _pull_on(equations: Equations, noise: Floats, row: int, column: int) -> float:
    """Return how much one cell disagrees with all others under the autoregression, which is its entry of `A' noise`.

    A is the matrix of the model's equations, and `noise` holds their prediction errors. The result is the weighted sum
    of the errors of all the equations in which the cell appears.

    A row with little history has no weights for the earlier rows that it lacks. So the sum never reaches into the next
    sensor's rows, or across a long silence.
    """
    total = 0.0
    for term in range(len(equations.lags)):
        later = row + equations.lags[term]
        if later < len(noise):
            total += _dot(equations.weights[equations.model[later], term, column], noise[later])
    return total


@compiled
def _set_up(equations: Equations, noise: Floats, row: Ints, column: Ints, band: _Band, right_side: Floats) -> None:
    """Write the linear system for the missing cells: its matrix into `band`, and its right side into `right_side`.

    The matrix entry for two missing cells is a sum over the rows whose equations contain both cells.
    """
    lags = equations.lags
    for cell in range(len(row)):
        right_side[cell] = -_pull_on(equations, noise, row[cell], column[cell])
        for term in range(len(lags)):
            later = row[cell] + lags[term]
            if later >= len(noise):
                break
            weights = equations.weights[equations.model[later]]
            other = cell
            for other_term in range(term, equations.model[later] + 1):
                other_row = later - lags[other_term]
                while other >= band.first[cell] and row[other] >= other_row:
                    if row[other] == other_row:
                        product = _dot(weights[term, column[cell]], weights[other_term, column[other]])
                        band.entries[band.offset[cell] + other] += product
                    other -= 1


@compiled
def _solve_by_cholesky(band: _Band, vector: Floats) -> None:
    """Solve a symmetric banded linear system in place, by Cholesky's method.

    `band` is overwritten with the matrix's factor L. `vector` holds the right side at first, and the solution after.
    """
    entries = band.entries
    for i in range(len(vector)):
        first = band.first[i]
        own = band.offset[i]
        for j in range(first, i + 1):
            other = band.offset[j]
            rest = entries[own + j] - _dot(entries[own + first : own + j], entries[other + first : other + j])
            entries[own + j] = math.sqrt(rest) if j == i else rest / entries[other + j]
        vector[i] = (vector[i] - _dot(entries[own + first : own + i], vector[first:i])) / entries[own + i]
    for i in range(len(vector) - 1, -1, -1):
        own = band.offset[i]
        vector[i] /= entries[own + i]
        for j in range(band.first[i], i):
            vector[j] -= entries[own + j] * vector[i]
