"""Times `inspect`, `tune` and `clean` on every file format and table shape, with small and large inputs.

Run it with `python -m benchmarks.interfaces [CASE ...]`.

Each case holds the same synthetic readings, so its time is compared with that of the wide CSV file, or of the wide
DataFrame. `tune` does a fixed amount of work, which includes training trees, and `clean` runs `thorough` with flags. A
command's time includes its start-up.
"""

import gzip
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import cleanlane
from benchmarks.commands import cost
from cleanlane.machine_code import load_for_lanes
from cleanlane.schema.inference.schema_search import Hints, find_schema
from service.demo.fleet import synthetic_fleet
from service.loadtest.traffic import spoil

HOURS = {"small": 250, "large": 25_000}  # the hours of readings from each of four sensors
SEED = 2027  # no constant of the product was chosen on these readings
BUDGET = 10  # seconds. With a number of evaluations, it only sets how much data the trees learn from
_PLACE = ["time", "sensor"]
_OPTIONS = "--date-order", "dmy"  # the small European file has no day past the twelfth to show it


def readings(hours: int) -> pd.DataFrame:
    """Return `hours` hourly readings from each of four synthetic sensors, with planted faults."""
    fleet = synthetic_fleet(hours, seed=SEED)
    return spoil(fleet, find_schema(fleet, Hints()), np.random.default_rng(SEED)).table.to_arrow().to_pandas()


def long(wide: pd.DataFrame) -> pd.DataFrame:
    """Return the readings as a long table, with one row for each value and its column's name under `parameter`."""
    return wide.melt(_PLACE, var_name="parameter", ignore_index=False).sort_index(kind="stable").reset_index(drop=True)


def many_sensors(wide: pd.DataFrame) -> pd.DataFrame:
    """Return the same rows, divided among many more sensors so that each sensor has at most 100 readings."""
    turn = wide.groupby("sensor").cumcount()
    return wide.assign(sensor=wide.sensor + "-" + (turn // 100).astype(str), time=wide.time.unique()[turn % 100])


def with_text(wide: pd.DataFrame) -> pd.DataFrame:
    """Return the readings with an added text column `site`, in which about one cell in a hundred is misspelt."""
    return wide.assign(site=(wide.sensor + " harbour").mask(wide.index % 97 == 0, wide.sensor + " harbur"))


def _seconds_since_1970(wide: pd.DataFrame) -> list[int]:
    return pd.to_datetime(wide.time).to_numpy("datetime64[s]").astype(np.int64).tolist()


def _values(wide: pd.DataFrame) -> list[dict[str, float]]:
    rows = wide.drop(columns=_PLACE).to_dict("records")
    return [{name: value for name, value in row.items() if not pd.isna(value)} for row in rows]


def _write_nested(wide: pd.DataFrame, file: Path) -> None:
    rows = zip(wide.time, wide.sensor, _values(wide), strict=True)
    file.write_text(
        "".join(json.dumps({"time": at, "device": {"id": key}, "data": own}) + "\n" for at, key, own in rows)
    )


def _write_line_protocol(wide: pd.DataFrame, file: Path) -> None:
    fields = (",".join(f"{name}={value}" for name, value in own.items()) for own in _values(wide))
    rows = zip(wide.sensor, fields, _seconds_since_1970(wide), strict=True)
    file.write_text("".join(f"air,sensor={key} {own} {at * 10**9}\n" for key, own, at in rows if own))


def _write_senml(wide: pd.DataFrame, file: Path) -> None:
    pack = []
    for key, own, at in zip(wide.sensor, _values(wide), _seconds_since_1970(wide), strict=True):
        records = [{"n": name, "v": value} for name, value in own.items()]
        pack += [{"bn": f"{key}/", "bt": at} | record for record in records[:1]] + records[1:]
    file.write_text(json.dumps(pack))


def _write_european(wide: pd.DataFrame, file: Path) -> None:
    wide.assign(time=pd.to_datetime(wide.time).dt.strftime("%d.%m.%Y %H:%M")).to_csv(
        file, sep=";", decimal=",", index=False
    )


# Each file is named for its case.
FILES: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "wide.csv": lambda wide, file: wide.to_csv(file, index=False),
    "wide.csv.gz": lambda wide, file: file.write_bytes(gzip.compress(wide.to_csv(index=False).encode(), 1)),
    "european.csv": _write_european,
    "wide.json": lambda wide, file: wide.to_json(file, orient="records"),
    "wide.jsonl": lambda wide, file: wide.to_json(file, orient="records", lines=True),
    "nested.jsonl": _write_nested,
    "wide.parquet": lambda wide, file: wide.assign(time=pd.to_datetime(wide.time)).to_parquet(file),
    "wide.xlsx": lambda wide, file: wide.to_excel(file, index=False),
    "wide.lp": _write_line_protocol,
    "long.senml": _write_senml,
    "long.csv": lambda wide, file: long(wide).to_csv(file, index=False),
    "many-sensors.csv": lambda wide, file: many_sensors(wide).to_csv(file, index=False),
    "with-text.csv": lambda wide, file: with_text(wide).to_csv(file, index=False),
}
FRAMES: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "wide": lambda wide: wide,
    "time-index": lambda wide: wide.assign(time=pd.to_datetime(wide.time)).set_index("time"),
    "long": long,
    "many-sensors": many_sensors,
    "with-text": with_text,
}


def by_command(name: str, wide: pd.DataFrame, scratch: Path) -> dict[str, float]:
    """Write the readings in the file format `name`, and return the seconds of `inspect`, `tune` and `clean` on it.

    The output of `clean` has the input's format, if cleanlane can write that format.
    """
    file, workspace = scratch / name, scratch / f"{name}-{len(wide)}"
    FILES[name](wide, file)
    out = scratch / f"out-{name.removesuffix('.gz').replace('.xlsx', '.csv')}"
    return {
        "inspect": cost("inspect", file, *_OPTIONS).seconds,
        "tune": cost("tune", file, *_OPTIONS, "--out", workspace, "--budget", BUDGET, "--evaluations", 1).seconds,
        "clean": cost("clean", file, "--using", workspace, "--out", out).seconds,
    }


def from_python(name: str, wide: pd.DataFrame) -> dict[str, float]:
    """Return the seconds that `tune` and `clean` take through the Python API, on a DataFrame of the shape `name`.

    The Python API has no `inspect`.
    """
    frame = FRAMES[name](wide)
    started = time.monotonic()
    cleaner = cleanlane.tune(frame, budget=BUDGET, evaluations=1)
    tuned = time.monotonic()
    cleaner.clean(frame, flags=True)
    return {"tune": tuned - started, "clean": time.monotonic() - tuned}


def main() -> None:
    """Print the seconds for each format and shape, and in brackets their ratio to the first file's or DataFrame's."""
    warnings.simplefilter("ignore", cleanlane.TuningWarning)
    load_for_lanes()
    with tempfile.TemporaryDirectory() as scratch:
        for size, hours in HOURS.items():
            wide = readings(hours)
            for names in (FILES, FRAMES):
                first: dict[str, float] = {}
                for name in (name for name in names if name in (sys.argv[1:] or names)):
                    seconds = by_command(name, wide, Path(scratch)) if names is FILES else from_python(name, wide)
                    first = first or seconds
                    figures = (f"{call} {own:6.2f} s ({own / first[call]:3.1f})" for call, own in seconds.items())
                    print(f"{size} {name:17}", *figures, sep="  ", flush=True)


if __name__ == "__main__":
    main()
