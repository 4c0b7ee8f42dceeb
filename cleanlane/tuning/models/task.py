"""Describes the prediction task that a pipeline is tuned for: its features, target and default estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.errors import InputError, quoted, suggest
from cleanlane.io.cells.numbers import read_numbers
from cleanlane.io.table import Cells, Table, as_list
from cleanlane.pipeline.text_repairs import read_texts
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.schema.model import Schema
from cleanlane.steps import Dataset, EncodeOrdinal, FillByDependency, FixLength
from cleanlane.steps.tabular.encoding import Codes
from cleanlane.steps.texts import MISSING, Words
from cleanlane.tuning.objectives.base import Pipeline

FEWEST_ROWS = 9  # three for each fold
_MOST_CLASSES = 20  # a numeric target with more distinct values is a quantity
_MOST_DISTINCT_WORDS = 0.9  # A text column is a feature if it has at most so many distinct words per row.
_LARGEST_FEATURE = 1e30  # estimators that work in single precision refuse what overflows it
_SPARSE_SHARE = 0.15  # of cells that are not zero, under which a sparse matrix is quicker
_ROWS_TO_JUDGE_SPARSITY = 1000


@dataclass(frozen=True)
class Constraints:
    """Facts that the user knows about a table's columns, which guide the cleaning for a predictive model.

    Every pipeline that `topk_cleaning` or `CleaningSearchCV` tries enforces the constraints before its own steps.

    Parameters
    ----------
    dependencies
        Pairs of a column and another column whose value it determines, such as ("zip", "city").
    types
        The type of some columns, by name: "number" or "text". In a column of numbers, a cell that is not a number
        counts as missing.
    lengths
        The length of the text in some columns, by name and in characters. Give one length, or a pair of the shortest
        and the longest. A text of any other length counts as missing.

    Examples
    --------
    >>> constraints = Constraints(dependencies=[("zip", "city")], types={"load": "number"}, lengths={"zip": 5})
    >>> [step.name for step in constraints.steps()]
    ['fix_length', 'fill_by_dependency']
    >>> import pandas as pd
    >>> from cleanlane.io.pandas_table import FrameTable
    >>> table = FrameTable(pd.DataFrame({"zip": [10115], "city": ["Berlin"], "load": ["7"]}))
    >>> constraints.hints(table, target=None).types
    {'zip': 'text', 'city': 'text', 'load': 'number'}
    """

    dependencies: Sequence[tuple[str, str]] = ()
    """Pairs of a column and another column whose value it determines, such as ("zip", "city")."""
    types: Mapping[str, Literal["number", "text"]] = field(default_factory=dict)
    """The type of some columns, by name. In a column of numbers, a cell that is not a number counts as missing."""
    lengths: Mapping[str, int | tuple[int, int]] = field(default_factory=dict)
    """The length of a column's text, or its shortest and longest. A text of any other length counts as missing."""

    def hints(self, table: Table, target: str | None) -> Hints:
        """Check the constraints against a table, and return the hints that tell schema inference its column types.

        A column that has a dependency or a length is read as text.

        Parameters
        ----------
        table
            The training data, as one of the library's own tables.
        target
            The name of the column to predict, or None if the table has only features.

        Raises
        ------
        InputError
            If a constraint names the target or a column that the table lacks, or gives a column an impossible type.
        """
        texts = [*(name for pair in self.dependencies for name in pair), *self.lengths]
        for name in (*texts, *self.types):
            if name not in table.names or name == target:
                raise InputError(
                    f"the constraints name {quoted(name)}, which is no feature. {suggest(name, table.names)}"
                )
            possible_types = ("text",) if name in texts else ("text", "number")
            if self.types.get(name, "text") not in possible_types:
                raise InputError(
                    f'{quoted(name)} cannot be {quoted(self.types[name])}. Use "text" or, alone, "number".'
                )
        return Hints(target=target, types={**dict.fromkeys(texts, "text"), **self.types})

    def steps(self) -> Pipeline:
        """Return the cleaning steps that enforce the declared lengths and dependencies."""
        lengths = tuple((name, n, n) if isinstance(n, int) else (name, n[0], n[1]) for name, n in self.lengths.items())
        dependencies = tuple((one, other) for one, other in self.dependencies)
        steps: Pipeline = ()
        if lengths:
            steps += (FixLength(threshold=1, declared=lengths),)
        if dependencies:
            steps += (FillByDependency(declared=dependencies),)
        return steps


@dataclass(frozen=True)
class Features:
    """Reads a table's feature columns for a model, in a way that is fixed by the training data."""

    schema: Schema
    texts: tuple[str, ...]  # the text columns in which words repeat; a model can learn nothing from the others

    @classmethod
    def of(cls, table: Table, schema: Schema) -> "Features":
        """Return the features of a training table: the schema's numbers, its time, and some of its text columns.

        A text column is a feature only if its words repeat. Raises `InputError` if the table has no feature at all.
        """
        texts = tuple(
            name
            for name, column in read_texts(table, schema).items()
            if len(column.words) <= _MOST_DISTINCT_WORDS * len(table)
        )
        if not (schema.numbers or texts or schema.time):
            raise InputError("no column but the target holds numbers, times or words that repeat. Give some features.")
        return cls(schema, texts)

    @classmethod
    def found_in(cls, table: Table, hints: Hints) -> "Features":
        """Infer a schema from a training table, and return the table's features.

        A date that could be read day first or month first is read day first. The date is only a feature, so either
        reading will do.
        """
        hints = replace(hints, is_wide=True)
        try:
            return cls.of(table, find_schema(table, hints))
        except InputError as error:
            if "date-order" not in str(error):
                raise
        return cls.of(table, find_schema(table, replace(hints, date_order="dmy")))

    def read(self, table: Table) -> Dataset:
        """Return a table's feature columns as a `Dataset`. A column that the table lacks is read as missing values."""
        readings = self.schema.read(table)
        found = read_texts(table, self.schema)
        all_missing = Words([], np.full(len(table), MISSING))
        times = np.full(len(table), np.nan) if readings.times is None and self.schema.time else readings.times
        texts = {name: found.get(name, all_missing) for name in self.texts}
        return Dataset(
            [c.name for c in self.schema.numbers], readings.values, len(self.schema.measurements), texts, times
        )


@dataclass(frozen=True)
class Target:
    """The column that a model is to predict, in numeric form.

    `known` marks the rows that have a target, and `values` has the targets of those rows. For a classification, each
    value is a position in `classes`.
    """

    known: Mask
    values: Floats
    classes: Any  # an array; None for a regression

    @classmethod
    def of(cls, cells: Cells, is_regression: bool | None = None) -> "Target":
        """Read the cells of the target column, and return them as a `Target`.

        If `is_regression` is None, a numeric column with fractions or with over 20 distinct values means a regression.
        Raises `InputError` if too few rows have a target, or if the values cannot be predicted, as when all are equal.
        """
        numbers = read_numbers(cells, ".")
        given = as_list(cells)
        is_numeric = numbers.unreadable is None or not numbers.unreadable.any()
        if is_regression is None:
            distinct = np.unique(numbers.values[~np.isnan(numbers.values)])
            is_regression = is_numeric and (len(distinct) > _MOST_CLASSES or bool((distinct % 1).any()))
        elif is_regression and not is_numeric:
            raise InputError("the estimator is a regressor, but the target is not all numbers. Give a classifier.")
        known = ~np.isnan(numbers.values) if is_numeric else ~np.fromiter(map(_is_blank, given), bool)
        rows = int(known.sum())
        if rows < FEWEST_ROWS:
            raise InputError(
                f"{rows} rows with a target (n_samples = {rows}) are too few. Give {FEWEST_ROWS} at least."
            )
        values: Floats | Ints
        if is_regression:
            classes = None
            values = numbers.values[known]
        else:
            classes, values = np.unique(np.array([given[row] for row in np.flatnonzero(known)]), return_inverse=True)
            if len(classes) > max(rows / 2, _MOST_CLASSES):
                raise InputError(f"the target has {len(classes)} classes in {rows} rows. Give one whose values repeat.")
        if np.ptp(values) == 0:
            raise InputError("the target has only one class, so there is nothing to predict. Give rows of others too.")
        return cls(known, values.astype(np.float64), classes)

    def given_to(self, features: Dataset) -> Dataset:
        """Return the rows of `features` that have a known target, with the target's values attached."""
        classes = 0 if self.classes is None else len(self.classes)
        return replace(features.take(np.flatnonzero(self.known)), target=self.values, classes=classes)


def _is_blank(cell: object) -> bool:
    is_nan = cell != cell  # of any type of float, and of a time
    return cell is None or is_nan or (isinstance(cell, str) and not cell.strip())


def labels_of(table: Dataset, classes: Any) -> Any:
    """Return a dataset's target values, with each class number turned back into the user's own class label.

    `classes` is None for a regression, whose values are returned as they are.
    """
    return table.labels if classes is None else classes[table.labels.astype(np.int64)]


def matrix(table: Dataset, leftovers: Codes) -> Floats:
    """Return a dataset's features as the numeric [row, feature] matrix that an estimator is given.

    Text that no step has encoded is numbered with the codes in `leftovers`. A missing value that no step has filled
    becomes 0.
    """
    numbers = np.nan_to_num(EncodeOrdinal().apply(table, leftovers).numbers).clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)
    return np.ascontiguousarray(numbers.T) if len(numbers) else np.zeros((len(table), 1))


def linear_model(classes: Any) -> Any:
    """Return a new default estimator: ridge regression if `classes` is None, and otherwise logistic regression.

    The ridge regression chooses its strength by leave-one-out cross-validation.
    """
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    if classes is None:
        return RidgeCV(alphas=np.logspace(-2, 4, 13))
    return make_pipeline(FunctionTransformer(_sparse_if_mostly_zero), LogisticRegression(C=0.5))


def _sparse_if_mostly_zero(cases: Floats) -> Any:
    from scipy import sparse

    first_rows = cases[:_ROWS_TO_JUDGE_SPARSITY]
    return sparse.csr_array(cases) if np.count_nonzero(first_rows) < _SPARSE_SHARE * first_rows.size else cases
