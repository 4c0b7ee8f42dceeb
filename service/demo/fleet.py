"""Generates readings for a synthetic fleet of air-quality stations. No figure comes from a real sensor."""

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

from cleanlane.arrays import Floats
from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.csv.delimited import write_delimited
from cleanlane.io.table import Patch
from cleanlane.schema.inference.schema_search import Hints, find_schema
from service.loadtest.traffic import spoil

_START = np.datetime64("2025-01-01T00:00:00")
SENSORS = 4
_FEWEST_ROWS = 1000  # At least this many rows are generated, to infer a schema from and to scale the faults by.
_ROWS_FOR_SCHEMA = 10_000


def dirty_sample(rows: int, skip: int) -> bytes:
    """Return `rows` rows of the synthetic air-quality fleet as CSV, with planted faults.

    The first `skip` rows of the fleet's data are left out.
    """
    fleet = synthetic_fleet(max(skip + rows, _FEWEST_ROWS) // SENSORS + 1)
    schema = find_schema(fleet.take(np.arange(min(len(fleet), _ROWS_FOR_SCHEMA))), Hints())
    dirty = spoil(fleet, schema, np.random.default_rng(0)).dirty.round(6)  # A planted slip of unit has stray digits.
    every_row = np.arange(len(fleet))
    patches = {column.name: Patch(every_row, values) for column, values in zip(schema.measurements, dirty, strict=True)}
    return write_delimited(fleet.patched(patches).take(np.arange(skip, skip + rows)))


def synthetic_fleet(steps: int, sensors: int = SENSORS, seed: int = 0, minutes: int = 60) -> ColumnTable:
    """Return a table of synthetic air-quality data with `steps` readings of each sensor, `minutes` minutes apart.

    The rows are in time order, and have no faults.
    """
    rng = np.random.default_rng(seed)
    hour = np.arange(steps)[:, None] * minutes / 60

    def drift(memory: float, shared: bool = False) -> Floats:
        """Return a slowly wandering random series for each sensor, or one series for all sensors if `shared`.

        The series is an AR(1) process of variance 1: x[t] = memory · x[t − 1] + noise.
        """
        noise = rng.normal(0, np.sqrt(1 - memory**2), (steps, 1 if shared else sensors))
        return lfilter([1], [1, -memory], noise, axis=0)

    def jitter(size: float) -> Floats:
        return rng.normal(0, size, (steps, sensors))

    sun = np.sin(2 * np.pi * (hour - 9) / 24)  # highest at 15:00
    traffic = np.cos(4 * np.pi * (hour - 8) / 24)  # highest at 08:00 and 20:00
    front = drift(0.98, shared=True)
    gusts = drift(0.85)
    local = drift(0.9)
    temperature = 12 + np.linspace(-2, 2, sensors) + 5 * sun + 4 * front + 1.5 * local + jitter(0.15)
    smog = 0.45 * drift(0.92) + 0.3 * traffic - 0.25 * gusts
    columns = {
        "temperature": temperature.round(1),
        "humidity": np.clip(62 - 2.2 * (temperature - 12) + 4 * drift(0.97) + jitter(0.6), 3, 100).round(),
        "pressure": (1012 - 7 * front + 1.2 * drift(0.97) + jitter(0.1)).round(1),
        "wind": np.exp(1 + 0.4 * gusts + 0.15 * sun + jitter(0.05)).round(1),
        "pm25": np.exp(3 + smog + jitter(0.04)).round(1),
        "pm10": np.exp(3.6 + 0.85 * smog + 0.1 * gusts + jitter(0.05)).round(1),
        "no2": np.exp(3.3 + 0.7 * smog + 0.2 * traffic + jitter(0.05)).round(1),
        "ozone": np.exp(3.9 - 0.5 * smog + 0.03 * (temperature - 12) + 0.2 * sun + jitter(0.04)).round(1),
    }
    times = np.repeat(_START + (minutes * np.arange(steps)).astype("timedelta64[m]"), sensors).astype(str)
    labels = {"time": pa.array(times), "sensor": pa.array([f"station-{n + 1}" for n in range(sensors)] * steps)}
    return ColumnTable(labels | {name: pa.array(values.ravel()) for name, values in columns.items()})
