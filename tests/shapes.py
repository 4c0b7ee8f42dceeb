"""Helpers that make synthetic readings for the tests of table shapes and data formats."""

import numpy as np
import pandas as pd

QUANTITIES = {"pm25": 30, "o3": 0.05, "co": 700}  # with their levels


def wave(count, level=50, swing=10, decimals=2, seed=0):
    """Return `count` values of a slow sine wave around `level`, with the amplitude `swing` and a little noise."""
    noise = np.random.default_rng(seed).normal(0, 0.01, count)
    return (level + swing * (np.sin(np.arange(count) / 25 + seed) + noise)).round(decimals)


def long_table(times):
    """Return a table with one row for each value of two stations that measure three quantities each, in time order."""
    parts = [
        pd.DataFrame({"utc": times, "location": location, "parameter": name, "unit": f"of {name}"}).assign(
            value=wave(len(times), level, level / 5, 5 if level < 1 else 2, seed=3 * station + number)
        )
        for station, location in enumerate(["North", "Harbour"])
        for number, (name, level) in enumerate(QUANTITIES.items())
    ]
    return pd.concat(parts).sort_values("utc", kind="stable", ignore_index=True)


def with_spikes(values):
    """Return a copy of the values with a spike at every fiftieth position of the last third, and those positions."""
    places = list(range(2 * len(values) // 3 + 25, len(values), 50))
    spoiled = values.copy()
    spoiled[places] += 200
    return spoiled, places


def line_protocol(temperatures):
    """Return one line of InfluxDB's line protocol for each temperature. The lines alternate between two rooms."""
    rooms = ["lab", r"main\ hall"]
    return [
        f'climate,host=edge,room={rooms[number % 2]} temp={value},co2={600 + number // 9 % 50}i,note="a, b" '
        f"{(1_709_251_200 + number // 2 * 600) * 10**9}\n"
        for number, value in enumerate(temperatures)
    ]
