"""Measures the memory that the sensors' history and health take in `serve`, and its recovery after a kill.

Run it with `python -m benchmarks.sensor_state`.

The sensors of a synthetic fleet report in turn, and the resident memory of `serve` is compared with what it was before.
`serve` is then killed, and started again on the same data folder.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from prometheus_client.parser import text_string_to_metric_families
from urllib3 import request

import cleanlane
from benchmarks.processes import LocalServe
from cleanlane.io.formats import Format

FLEETS = [(100_000, 10, 5000), (15_000, 100, 5000)]  # sensors, columns, and rows in a batch
ROUNDS = 3
SENSORS_AFTER_RESTART = 100  # few enough for their history to fit `max_history_bytes`
SAMPLE_SENSORS = 4
SAMPLE_HOURS = 1000
START = pd.Timestamp("2025-01-01")


def readings(sensors: range, hours: range, columns: int) -> pd.DataFrame:
    """Return a synthetic reading for each sensor and hour, in which every column follows a daily cycle with noise."""
    hour = np.repeat(hours, len(sensors))
    noise = np.random.default_rng([sensors.start, hours.start]).normal(0, 0.3, (len(hour), columns))
    values = 20 + 5 * np.sin(hour[:, None] * 2 * np.pi / 24 + np.arange(columns)) + noise
    table = pd.DataFrame(values.round(1)).add_prefix("value_")
    names = [f"sensor-{number}" for number in sensors]
    return table.assign(time=START + pd.to_timedelta(hour, "h"), sensor=np.tile(names, len(hours)))


def send_round(serve: LocalServe, sensors: int, columns: int, rows: int, hour: int) -> None:
    """Post one reading of every sensor for the given hour, in batches of `rows` rows, and wait for each result."""
    for first in range(0, sensors, rows):
        batch = readings(range(first, first + rows), range(hour, hour + 1), columns)
        id = serve.client.post("readings", batch.to_csv(index=False).encode(), Format.CSV)["id"]
        assert serve.client.finished(id)["status"] == "cleaned"


def counter(serve: LocalServe, name: str) -> int:
    """Return the service's Prometheus counter `cleanlane_<name>`, summed over its labels."""
    families = text_string_to_metric_families(request("GET", f"{serve.client.url}/metrics").data.decode())
    return int(sum(one.value for family in families for one in family.samples if one.name == f"cleanlane_{name}"))


def measure(workspace: Path, sensors: int, columns: int, rows: int) -> None:
    """Print how much the memory of `serve` grows for a fleet of `sensors` sensors, and how it recovers from a kill."""
    with LocalServe(workspace, None, {"CLEANLANE_ROUTING_LANES": '["fast"]'}) as serve:
        process = psutil.Process(serve.process.pid)
        before = process.memory_info().rss
        for hour in range(ROUNDS):
            send_round(serve, sensors, columns, rows, SAMPLE_HOURS + hour)
        after = process.memory_info().rss
        forgotten = counter(serve, "forgotten_keys_total") // ROUNDS
        print(
            f"{sensors:,} sensors of {columns} columns: serve grew by {(after - before) / 1e6:,.0f} MB "
            f"to {after / before:.1f} times its idle size, and had no room for {forgotten:,} of them"
        )
        serve.kill()
        started = time.monotonic()
        serve.start()
        send_round(serve, SENSORS_AFTER_RESTART, columns, SENSORS_AFTER_RESTART, SAMPLE_HOURS + ROUNDS)
        seconds = time.monotonic() - started
        cold = counter(serve, "cold_starts_total")
        print(f"  {seconds:.0f} s after kill -9 the next batch was cleaned, with {cold:,} cold starts", flush=True)


def main() -> None:
    """Tune a workspace for each synthetic fleet, and print the memory that the fleet's state takes in `serve`."""
    for sensors, columns, rows in FLEETS:
        with tempfile.TemporaryDirectory() as workspace:
            sample = readings(range(SAMPLE_SENSORS), range(SAMPLE_HOURS), columns)
            cleanlane.tune(sample, key="sensor", time="time", budget=10, flags=False).save(workspace)
            measure(Path(workspace), sensors, columns, rows)


if __name__ == "__main__":
    main()
