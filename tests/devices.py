"""Helpers that make synthetic readings of several kinds of device, as JSON records in time order."""

import numpy as np
import pandas as pd

FIELDS = {"room": ("temp", "hum", "pir"), "weather": ("temp", "hum", "bar"), "meter": ("power", "voltage")}
_LEVELS = {"temp": 21, "hum": 45, "pir": 30, "bar": 1010, "power": 900, "voltage": 230}
_SPREADS = {"temp": 1, "hum": 4, "pir": 5, "bar": 4, "power": 120, "voltage": 1.5}


def device(name, fields, count, first=0, minutes=15, **more):
    """Return `count` synthetic records of one device, whose values follow a daily cycle and wander at random.

    The records are `minutes` apart, and start at reading number `first`. `more` adds constant fields to each record.
    """
    rng = np.random.default_rng(list(name.encode()))
    steps = np.arange(first + count)
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(minutes * steps, "min")
    table = pd.DataFrame({"time": times.strftime("%Y-%m-%dT%H:%M:%S"), "device": name, **more})
    for field in fields:
        wander = pd.Series(rng.normal(0, 2, len(steps))).ewm(alpha=0.05, adjust=False).mean().clip(-1, 1)
        day = np.sin(2 * np.pi * steps * minutes / 1440 + rng.uniform(0, 6))
        table[field] = (_LEVELS[field] + _SPREADS[field] * (day + wander + rng.normal(0, 0.03, len(steps)))).round(2)
    return table[first:].to_dict("records")


def in_time_order(*devices):
    return sorted((record for records in devices for record in records), key=lambda record: record["time"])


def plant(count, first=0, kinds=FIELDS):
    """Return the synthetic records of three room sensors, a weather station and a meter, merged in time order.

    Each device has `count` records, from reading number `first` on. `kinds` selects the kinds of device.
    """
    names = {"room": ["r1", "r2", "r3"], "weather": ["roof"], "meter": ["main"]}
    return in_time_order(*(device(name, FIELDS[kind], count, first) for kind in kinds for name in names[kind]))


def without_flags(record):
    return {field: value for field, value in record.items() if not field.endswith("_flag")}
