"""Defines `FrameTable`, which presents a pandas DataFrame as a `Table` for the Python API."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from cleanlane.arrays import Floats, Ints
from cleanlane.errors import InputError, quoted
from cleanlane.io.table import Cells, Patch, ShortDecimals, Table, as_list, companion_name


class FrameTable(Table):
    """A `Table` that wraps a pandas DataFrame.

    The table has the frame's columns. The frame's index also counts as a column, if it is named or holds times.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"expected a pandas DataFrame, not {type(frame).__name__}. Pass pandas.DataFrame(data).")
        labels = frame.columns.tolist()
        self.frame = frame
        self._labels = {str(label): label for label in labels}  # a frame's labels need not be text
        if len(self._labels) < len(labels):
            twice = Counter(map(str, labels)).most_common(1)[0][0]
            raise InputError(f"two columns are named {quoted(twice)}. Rename or drop one.")
        default_name = "index" if isinstance(frame.index, pd.DatetimeIndex) else None
        levels = [default_name if name is None else str(name) for name in frame.index.names]
        self._levels = {name: level for level, name in enumerate(levels) if name and name not in self._labels}
        self.names = [*self._levels, *self._labels]
        self._cells: dict[str, Cells] = {}  # A cache, since taking a column out of a frame costs more than cleaning it.

    @classmethod
    def of_a_copy(cls, frame: pd.DataFrame) -> Self:
        """Return a table over a copy of the frame, so that later edits of the frame do not change the table.

        The copy is also quicker to read and to patch.
        """
        return cls(frame.copy() if isinstance(frame, pd.DataFrame) else frame)

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> Cells:
        if name not in self._cells:
            self._cells[name] = self._read(name)
        return self._cells[name]

    def has_plain_numbers(self, names: Collection[str]) -> bool:
        return all(name in self._lines for name in names)

    def short_decimals(self, names: Sequence[str]) -> ShortDecimals | None:
        if not self.has_plain_numbers(names):
            return None
        values = self._numbers[[self._lines[name] for name in names]]
        values[np.isinf(values)] = np.nan
        return ShortDecimals(values, np.empty(0, np.int64), None)

    @cached_property
    def _dtypes(self) -> dict[str, Any]:
        return dict(zip(self._labels, self.frame.dtypes.tolist(), strict=True))

    @cached_property
    def _lines(self) -> dict[str, int]:
        """A mapping from the name of each column with a numeric NumPy dtype to its position among those columns.

        The position is the column's index in the matrix `_numbers`.
        """
        names = (name for name, dtype in self._dtypes.items() if isinstance(dtype, np.dtype) and dtype.kind in "fiu")
        return {name: line for line, name in enumerate(names)}

    @cached_property
    def _numbers(self) -> Floats:
        """The frame's columns with a numeric NumPy dtype, as one float array indexed [column, row].

        Taking the columns together costs a third of taking them one by one.
        """
        positions = [position for position, name in enumerate(self._labels) if name in self._lines]
        return self.frame.take(positions, axis=1).to_numpy(np.float64).T

    def _read(self, name: str) -> Cells:
        if name in self._levels:
            cells = self.frame.index.get_level_values(self._levels[name])
        else:
            cells = self.frame[self._labels[name]]
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiu":
            return cells.to_numpy()
        if cells.dtype == object or isinstance(cells.dtype, pd.CategoricalDtype):
            pairs = zip(cells.tolist(), cells.isna().tolist(), strict=True)
            return [None if is_missing else cell for cell, is_missing in pairs]
        array = pa.array(cells)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        return array.cast(pa.string()) if pa.types.is_large_string(array.type) else array

    def take(self, rows: Ints) -> Self:
        return type(self)(self.frame.iloc[rows])

    def renamed(self, names: Mapping[str, str]) -> Self:
        frame = self.frame.rename(columns={self._labels[old]: new for old, new in names.items() if old in self._labels})
        return type(self)(frame.rename_axis([names.get(name, name) for name in frame.index.names]))

    def with_companions(self, suffix: str, companions: Mapping[str, pa.Array]) -> Self:
        frame = self.frame.copy(deep=False)
        for place, name in reversed(list(enumerate(self._labels))):
            if name in companions:
                frame.insert(
                    place + 1, companion_name(name, suffix, self.names), companions[name].to_numpy(zero_copy_only=False)
                )
        return type(self)(frame)

    def patched(self, patches: Mapping[str, Patch]) -> Self:
        frame = self.frame.copy()
        floats = {}  # The patched float64 columns, by position. Setting them together costs a quarter of setting each.
        for position, (name, dtype) in enumerate(self._dtypes.items()):
            if name in patches and dtype == np.float64:
                floats[position] = self._numbers[self._lines[name]].copy()
                floats[position][patches[name].rows] = patches[name].values
            elif name in patches:
                frame.isetitem(position, self._patched_column(name, dtype, patches[name]))
        if floats:
            frame.iloc[:, list(floats)] = np.array(list(floats.values())).T
        return type(self)(frame)

    def with_cells(self, name: str, cells: pa.Array) -> Self:
        if name in self._levels:
            levels = self.frame.index.to_frame(index=False).set_axis(range(self.frame.index.nlevels), axis=1)
            levels = FrameTable(levels).with_cells(str(self._levels[name]), cells).frame
            index = pd.MultiIndex.from_frame(levels, names=self.frame.index.names)
            return type(self)(self.frame.set_axis(index if index.nlevels > 1 else index.get_level_values(0)))
        frame = self.frame.copy()
        new = cells.to_pylist()
        old = frame[self._labels[name]]
        mixed = old.astype(object).mask([cell is not None for cell in new], np.array(new, dtype=object))
        with suppress(TypeError, ValueError):
            mixed = mixed.astype("category" if old.dtype == "category" else old.dtype)
        frame[self._labels[name]] = mixed
        return type(self)(frame)

    def _patched_column(self, name: str, dtype: Any, patch: Patch) -> object:
        """Return the named column with the patch's numbers written into it.

        The column keeps its dtype if that dtype can hold the new numbers.
        """
        cells = self.column(name)
        if dtype.kind not in "fiu":
            mixed = np.fromiter(as_list(cells), dtype=object)
            mixed[patch.rows] = patch.values
            return pd.Series(mixed, index=self.frame.index).infer_objects()
        values = np.array(cells if isinstance(cells, np.ndarray) else as_list(cells), dtype=np.float64)
        values[patch.rows] = patch.values
        fits_integers = patch.values == np.round(patch.values)
        if not isinstance(dtype, np.dtype):  # pandas' own integers can hold a gap
            fits_integers |= np.isnan(patch.values)
        return pd.array(values, dtype=dtype) if dtype.kind == "f" or fits_integers.all() else values
