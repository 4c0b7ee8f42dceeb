"""The real data, the tuned workspace and the small helpers that the benchmarks share."""

import csv
import importlib.util
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

from cleanlane.io.formats import read_file
from cleanlane.schema.inference.schema_search import Hints, find_schema
from cleanlane.tuning.options import Options
from cleanlane.workspace.folder import open_workspace
from service.cli.tune import tune_into
from service.loadtest.traffic import SpoiledBatch, spoiled_batches

SHARED = Path(os.environ.get("CLEANLANE_SHARED") or Path(__file__).resolve().parents[2] / "shared")
BATCH_ROWS = 500  # the default of `tune`
SAMPLE_SHARE = 0.6
_TWO_STATION_BATCHES = 168  # three passes over the readings after the sample, each with other faults


def shared_file(name: str) -> Path:
    """Return the path of a file in the shared folder of real data, or exit if the file is absent.

    The exit skips the benchmark. Its status is 0, except under CI, where a skip is a failure.
    """
    path = SHARED / name
    if not path.exists():
        print(f"skipped: {path} is absent. docs/benchmarks.md says where it is published.", file=sys.stderr)
        sys.exit(1 if os.environ.get("CI") == "true" else 0)
    return path


def import_shared_script(name: str) -> ModuleType:
    """Import the script `bench/<name>.py` that comes with the real data, and return it as a module.

    The module is put into `sys.modules`, so that the other scripts there can import it by its name.
    """
    spec = importlib.util.spec_from_file_location(name, shared_file(f"bench/{name}.py"))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module


def sensor_file(name: str) -> Path:
    """Return the path of a file of real sensor readings, or skip the benchmark if the file is absent."""
    return shared_file(f"data/sensors/{name}")


def write_two_stations(path: Path) -> None:
    """Write the readings of two Beijing air-quality stations to `path`, as one CSV file in time order.

    The cells are copied exactly as they were published.
    """
    files = (sensor_file(f"PRSA_Data_{station}_20130301-20170228.csv") for station in ("Changping", "Dongsi"))
    first, second = (list(csv.reader(file.read_text().splitlines())) for file in files)
    with path.open("w", newline="") as out:
        rows = (row for pair in zip(first[1:], second[1:], strict=True) for row in pair)
        csv.writer(out, lineterminator="\n").writerows([first[0], *rows])


@contextmanager
def kept(name: str) -> Iterator[Path]:
    """Yield the path for the benchmark workspace called `name`, by default in a temporary folder.

    Set CLEANLANE_BENCH_WORKSPACES to a folder to keep the workspaces from one run to the next.
    """
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(os.environ.get("CLEANLANE_BENCH_WORKSPACES") or scratch, name)


@contextmanager
def two_stations() -> Iterator[tuple[Path, list[SpoiledBatch]]]:
    """Yield a workspace tuned on the first 60% of the two Beijing stations' readings, and batches of the rest.

    The batches have planted faults. The stream writes flag columns, as a new stream does by default. The programs that
    cleanlane is compared with write none.
    """
    with tempfile.TemporaryDirectory() as scratch, kept("two-stations") as workspace:
        write_two_stations(Path(scratch, "data.csv"))
        table = read_file(Path(scratch, "data.csv"))
        sample_rows = int(SAMPLE_SHARE * len(table))
        sample = table.take(np.arange(sample_rows))
        rest = table.take(np.arange(sample_rows, len(table)))
        if not workspace.exists():
            tune_into(workspace, sample, find_schema(sample, Hints()), Options(flags=True))
        yield workspace, spoiled_batches(rest, open_workspace(workspace).stream(), _TWO_STATION_BATCHES, seed=2024)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """Return the median and the range of the values as text, such as "1.20 (1.10 to 1.50)"."""
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def routing_settings(**settings: str) -> dict[str, str]:
    """Return the environment variables that set these keys of the `[routing]` settings. Give each value as TOML."""
    return {f"CLEANLANE_ROUTING_{key.upper()}": value for key, value in settings.items()}


def run_chosen(parts: Sequence[Callable[..., None]], *arguments: object) -> None:
    """Call each function in `parts` that the command line names, or all if it names none, with the `arguments`."""
    chosen = sys.argv[1:]
    names = [part.__name__ for part in parts]
    if unknown := set(chosen) - set(names):
        sys.exit(f"there is no part {unknown.pop()}. Choose from {', '.join(names)}.")
    for part in parts:
        if not chosen or part.__name__ in chosen:
            part(*arguments)
