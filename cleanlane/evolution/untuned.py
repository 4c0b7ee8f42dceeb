"""Handles readings that have no tuning yet, by guessing a schema for each batch.

The values pass through unchanged. A value is flagged only if it is impossible for its column's physical quantity.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.errors import InputError
from cleanlane.evolution.adaptation import Adaptation
from cleanlane.evolution.detection import first_version
from cleanlane.io.cells.numbers import read_numbers
from cleanlane.io.cells.times import TimeFormat
from cleanlane.io.table import Table
from cleanlane.schema.column import Column, Kind
from cleanlane.schema.column_names import of_the_envelope, sensor_column
from cleanlane.schema.inference.kinds import decimals_of
from cleanlane.schema.inference.schema_search import LARGEST_QUANTITY, is_zero_padded, spellings_in
from cleanlane.schema.inference.time_search import Spellings, find_time_columns, settle_time_format
from cleanlane.schema.model import Schema
from cleanlane.schema.quantities import NO_QUANTITY, catalogue, guess_quantity
from cleanlane.workspace.state import TunedStream, untuned_stream

_VALUES_KEPT = 200  # This many of each column's latest values are kept, to guess the column's quantity from.
_MOST_COLUMNS_KEPT = 10_000


class Untuned:
    """Guesses a schema for each batch that no tuned stream can clean yet, so that impossible values can be flagged.

    One instance serves one input, which is a topic or an HTTP route. The guess uses the batch's column names and the
    latest values of each column. It finds the time, the key, and the numeric columns with the physical limits of their
    quantities. No value is changed under such a schema.
    """

    def __init__(self, input: TunedStream) -> None:
        """Create the schema guesser for one input, which is a topic or an HTTP route.

        `input` is the stream that has the input's name. Only its name and its settings are used.
        """
        self._stream = replace(untuned_stream(input.name), settings=input.settings)
        self._latest: dict[str, Floats] = {}  # by column

    def adapt(self, table: Table) -> Adaptation:
        """Guess a schema for a batch that has no tuning, and return it in an `Adaptation` to clean the batch with.

        The adaptation's lanes have no steps, so impossible values are flagged and nothing is changed. An empty batch
        raises `InputError`. No batch with rows is refused, because a guess is no reason to lose data.
        """
        if not len(table):
            raise InputError("the batch has no rows. Send at least one reading.")
        if len(self._latest) > _MOST_COLUMNS_KEPT:
            self._latest = {}
        around = of_the_envelope(table.names)
        spellings = {name: spellings_in(table, name) for name in table.names if name not in around}
        time_columns = find_time_columns(spellings)
        key = sensor_column([name for name in spellings if name not in time_columns])
        columns = [Column(name, Kind.TIME) for name in time_columns] + ([Column(key, Kind.KEY)] if key else [])
        for name, texts in spellings.items():
            if name not in (key, *time_columns) and not is_zero_padded(texts):
                columns += self._numbers(table, name)
        time = self._time_format(table, time_columns, spellings)
        schema = Schema(tuple(columns), key=key, time=time, flag_only=True, flags=self._stream.settings.flags)
        return Adaptation(first_version(schema), replace(self._stream, schema=schema), {}, (), frozenset())

    def _time_format(self, table: Table, columns: tuple[str, ...], spellings: Spellings) -> TimeFormat | None:
        """Return the format of a batch's time `columns`, or None if the times cannot be read without guessing."""
        settings = self._stream.settings
        with suppress(InputError):
            if time := settle_time_format(columns, spellings, settings.date_order):
                time.read(table)
                return replace(time, zone=settings.timezone)
        return None

    def _numbers(self, table: Table, name: str) -> list[Column]:
        """Return a list with the schema entry for a numeric column, or an empty list if the column is not numeric.

        A column counts as numeric only if it has values and all are plain numbers of a plausible size. If its physical
        quantity can be guessed, the entry's range is that quantity's limits. The column's latest values are remembered
        for later guesses.
        """
        try:
            numbers = read_numbers(table.column(name))
        except InputError:
            return []
        known = numbers.values[~np.isnan(numbers.values)]
        is_respelled = numbers.units is not None or (numbers.unreadable is not None and numbers.unreadable.any())
        if is_respelled or not len(known) or np.abs(known).max() > LARGEST_QUANTITY:
            return []
        latest = self._latest[name] = np.concatenate([self._latest.get(name, ()), known])[-_VALUES_KEPT:]
        column = Column(name, Kind.MEASUREMENT, decimals_of(known), quantity=guess_quantity(name, table.names, latest))
        if column.quantity in (None, NO_QUANTITY):
            return [column]
        level, high = np.quantile(latest, [0.5, 0.99]).tolist()
        limits = catalogue()[str(column.quantity)].limits(level, max(high, 10 ** (1 - (column.decimals or 0))))
        low, top = (float(limit) if np.isfinite(limit) else None for limit in limits)
        return [replace(column, min=low, max=top)]
