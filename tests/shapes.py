"""Synthetic readings for the tests of shapes and formats."""

import numpy as np
import pandas as pd

QUANTITIES = {"pm25": 30, "o3": 0.05, "co": 700}  # with their levels


def wave(count, level=50, swing=10, decimals=2, seed=0):
    """A slow swing with a little noise."""
    noise = np.random.default_rng(seed).normal(0, 0.01, count)
    return (level + swing * (np.sin(np.arange(count) / 25 + seed) + noise)).round(decimals)


def long_table(times):
    """Two stations with three quantities each, in order of time."""
    parts = [
        pd.DataFrame({"utc": times, "location": location, "parameter": name, "unit": f"of {name}"}).assign(
            value=wave(len(times), level, level / 5, 5 if level < 1 else 2, seed=3 * station + number)
        )
        for station, location in enumerate(["North", "Harbour"])
        for number, (name, level) in enumerate(QUANTITIES.items())
    ]
    return pd.concat(parts).sort_values("utc", kind="stable", ignore_index=True)
