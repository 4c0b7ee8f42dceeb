"""Measures how many values a second `serve` and `clean` write into a database.

Run it with `python -m benchmarks.database_rate [serve] [clean]`.

The readings are the river data set's year, repeated with later dates so that each reading is new. PostgreSQL has its
default settings, and runs on the same machine.
"""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.commands import cost
from benchmarks.common import BATCH_ROWS, kept, run_chosen, spread
from benchmarks.database_kills import river_readings
from benchmarks.files import tune_on_the_river
from benchmarks.http_rate import FAST_LANE
from benchmarks.postgres import PASSWORD, LocalPostgres, connect, metrics_of, serve_into
from benchmarks.processes import LocalServe
from cleanlane.io.formats import Format
from service.errors import QueuesFullError

ROUNDS = 5
YEARS = 3
_POLL_SECONDS = 0.05


def _years() -> pd.DataFrame:
    year = river_readings()
    return pd.concat(year.assign(time=year.time.str.replace("2019-", f"{2019 + later}-")) for later in range(YEARS))


def _post(service: LocalServe, bodies: Sequence[bytes]) -> None:
    """Post the CSV batches to the service in order, and retry each one for as long as the queues are full."""
    for body in bodies:
        while True:
            try:
                service.client.post("readings", body, Format.CSV)
                break
            except QueuesFullError:
                time.sleep(_POLL_SECONDS)


def _seconds_without_database(workspace: Path, bodies: Sequence[bytes]) -> float:
    with LocalServe(workspace, None, FAST_LANE) as service:
        started = time.monotonic()
        _post(service, bodies)
        while metrics_of(service)["queued_jobs"]:
            time.sleep(_POLL_SECONDS)
        return time.monotonic() - started


def _seconds_into(url: str, workspace: Path, bodies: Sequence[bytes], rows: pd.DataFrame) -> float:
    """Post the batches to a new service, and return the seconds until its database has the last reading.

    Batches are written in order, so the table then has all the readings.
    """
    last = rows.iloc[-1]
    has_it = "SELECT 1 FROM cleanlane_readings WHERE stream = 'readings' AND sensor = %s AND name = %s AND time = %s"
    with serve_into(url, workspace, None, FAST_LANE) as service, connect(url) as connection:
        started = time.monotonic()
        _post(service, bodies)
        while not connection.execute(has_it, (last.key, rows.columns[-1], f"{last.time}Z")).fetchall():
            time.sleep(_POLL_SECONDS)
        seconds = time.monotonic() - started
        assert connection.execute("SELECT count(*) FROM cleanlane_readings").fetchall() == [(_values_in(rows),)]
        return seconds


def _seconds_of_copy(url: str, *, has_key: bool) -> float:
    """Return the seconds that one PostgreSQL `COPY` takes to load the stored readings into an empty table.

    The rows are sent as CSV from memory. The new table has the same columns, and with `has_key` also the same key.
    """
    with connect(url) as connection, connection.cursor() as cursor:
        with cursor.copy("COPY cleanlane_readings TO STDOUT (FORMAT csv)") as copy:
            text = b"".join(copy)
        connection.execute(f"CREATE TABLE plain (LIKE cleanlane_readings {'INCLUDING ALL' * has_key})")
        connection.execute("CHECKPOINT")
        started = time.monotonic()
        with cursor.copy("COPY plain FROM STDIN (FORMAT csv)") as copy:
            copy.write(text)
        seconds = time.monotonic() - started
        connection.execute("DROP TABLE plain")
        connection.execute("CHECKPOINT")
        return seconds


def _values_in(rows: pd.DataFrame) -> int:
    return len(rows) * (rows.shape[1] - 2)


def serve(workspace: Path, postgres: LocalPostgres) -> None:
    """Print how many values a second `serve` writes into PostgreSQL, from HTTP batches cleaned on the `fast` lane.

    The rate is compared with that of a plain `COPY`, and with that of the service without a database.
    """
    rows = _years()
    bodies = [rows[at : at + BATCH_ROWS].to_csv(index=False).encode() for at in range(0, len(rows), BATCH_ROWS)]
    rounds = []
    for _ in range(ROUNDS):
        url = postgres.new_database()
        into = _seconds_into(url, workspace, bodies, rows)
        copies = _seconds_of_copy(url, has_key=True), _seconds_of_copy(url, has_key=False)
        rounds.append((into, *copies, _seconds_without_database(workspace, bodies)))
    print("serve into PostgreSQL, values/s:", spread([_values_in(rows) / into for into, *_ in rounds], 0))
    for position, name in enumerate(("COPY", "COPY into a table without the key", "no database"), 1):
        print(f"  over {name}:", spread([times[position] / times[0] for times in rounds]), flush=True)


def clean(workspace: Path, postgres: LocalPostgres) -> None:
    """Print how fast the whole command `clean --into` fills PostgreSQL and SQLite, compared with `clean --out`.

    Each database is timed twice: with new readings, and with the same readings again.
    """
    os.environ["PGPASSWORD"] = PASSWORD
    rows = _years()
    with tempfile.TemporaryDirectory() as scratch:
        rows.to_csv(file := Path(scratch, "years.csv"), index=False)
        command = "clean", file, "--using", workspace
        to_a_file = cost(*command, "--flags", "--out", Path(scratch, "out.csv")).seconds
        for name, url in {"PostgreSQL": postgres.new_database(), "SQLite": f"sqlite:///{scratch}/readings.db"}.items():
            new, again = (cost(*command, "--into", url).seconds for _ in range(2))
            print(f"clean into {name}: {_values_in(rows) / new:,.0f} values/s, {new / to_a_file:.1f} times as long")
            print(f"  as into a file; and {again / to_a_file:.1f} times when the table has them already", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, kept("river-sample") as tuned, LocalPostgres() as server:
        tune_on_the_river(tuned, Path(folder))
        run_chosen([serve, clean], tuned, server)
