"""Checks that a year of river readings reaches PostgreSQL intact while processes are killed.

Run it with `python -m benchmarks.database_kills [KILLS SEED]`.

Each reading is a Kafka message of its own, and a share of the readings is sent before each kill. The service has its
default settings. Its table is then compared with the file that `clean --lane thorough` writes from the same readings.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import pandas as pd
import psutil

from benchmarks.commands import cost
from benchmarks.common import kept
from benchmarks.files import river_rows, tune_on_the_river
from benchmarks.postgres import LocalPostgres, connect, serve_into, until_settled
from benchmarks.processes import LocalBroker, LocalServe
from service.broker.clients import Broker, confirm

VICTIMS = "serve", "worker", "postgres"
_PLACE = ["sensor", "time", "name"]
_DOUBTS = ["suspect", "bad", "repaired"]
_LONGEST_PAUSE_SECONDS = 0.5  # between sending a share of the readings and the next kill
_QUIET_SECONDS = 180  # if the table has not grown for this long, the missing rows count as lost


class Comparison(NamedTuple):
    """The counts that compare the service's database table with the file that `clean` wrote from the same readings.

    A cell is one value of one reading. A cell is doubted if its flag is "suspect", "bad" or "repaired".
    """

    cells: int  # the cells that were sent
    lost: int  # the cells that the table lacks
    surplus: int  # the table's rows that repeat a cell, or that hold a cell which was never sent
    doubted: int  # the cells that the table or the file doubts
    agreed: int  # the doubted cells that have the same flag in the table and in the file
    opening: int  # the doubted cells that are among the first ten of a run of doubted cells
    opening_agreed: int  # the opening cells that have the same flag in the table and in the file


def replay(workspace: Path, rows: pd.DataFrame, victims: Sequence[str], seed: int) -> pd.DataFrame:
    """Send readings through Kafka into PostgreSQL while killing processes, and return the database table's rows.

    `rows` must have the columns `key` and `time`. `victims` lists what to kill, in turn: "serve", "worker" or
    "postgres".
    """
    rng = random.Random(seed)
    messages = [(record["key"].encode(), orjson.dumps(record)) for record in rows.to_dict("records")]
    shares = np.array_split(np.arange(len(messages)), len(victims) + 1)
    with ExitStack() as stack:
        broker, postgres = stack.enter_context(LocalBroker()), stack.enter_context(LocalPostgres())
        url = postgres.new_database()
        serve = stack.enter_context(serve_into(url, workspace, broker))
        producer = stack.enter_context(closing(Broker(broker.address).producer()))
        for share, victim in zip(shares, [*victims, None], strict=True):
            _wait_for_rows(url, share[0] * (rows.shape[1] - 2) // 2)  # so that late kills still interrupt work
            sends = [producer.send("cleanlane.in.readings", messages[at][1], messages[at][0]) for at in share]
            if victim:
                time.sleep(rng.uniform(0, _LONGEST_PAUSE_SECONDS))
                _kill(victim, serve, postgres, rng)
            confirm(sends)
        _wait_for_rows(url, len(rows) * (rows.shape[1] - 2))
        until_settled(serve)
        with connect(url) as connection:
            stored = connection.execute("SELECT sensor, time, name, raw, flag FROM cleanlane_readings").fetchall()
    table = pd.DataFrame(stored, columns=[*_PLACE, "raw", "flag"])
    return table.assign(time=pd.to_datetime(table.time, utc=True))


def compare(table: pd.DataFrame, workspace: Path, rows: pd.DataFrame) -> Comparison:
    """Clean `rows` as one file, and return counts of how the database's `table` differs from that file."""
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "in.csv"), Path(scratch, "out.csv")
        rows.to_csv(file, index=False)
        cost("clean", file, "--using", workspace, "--lane", "thorough", "--flags", "--out", out)
        cleaned = pd.read_csv(out)
    places = {"sensor": rows.key.to_numpy(), "time": pd.to_datetime(rows.time.to_numpy(), utc=True)}
    expected = pd.concat(
        pd.DataFrame(places | {"name": name, "raw": rows[name].to_numpy(), "flag": cleaned[f"{name}_flag"]})
        for name in rows.columns.drop(["key", "time"])
    )
    expected = expected.drop_duplicates([*_PLACE, "raw"])
    both = expected.merge(table, "left", [*_PLACE, "raw"], suffixes=("", "_stored"))
    both = both.sort_values(["sensor", "name", "time"]).drop_duplicates([*_PLACE, "raw"])
    is_doubted = both.flag.isin(_DOUBTS) | both.flag_stored.isin(_DOUBTS)
    is_opening = is_doubted & (is_doubted.groupby((~is_doubted).cumsum()).cumsum() <= 10)
    agrees = both.flag == both.flag_stored
    return Comparison(
        cells=len(expected),
        lost=both.flag_stored.isna().sum(),
        surplus=len(table) - both.flag_stored.notna().sum(),
        doubted=is_doubted.sum(),
        agreed=(is_doubted & agrees).sum(),
        opening=is_opening.sum(),
        opening_agreed=(is_opening & agrees).sum(),
    )


def _kill(victim: str, serve: LocalServe, postgres: LocalPostgres, rng: random.Random) -> None:
    if victim == "postgres":
        postgres.crash()
        postgres.start()
    elif victim == "serve":
        serve.kill(*serve.children())
        serve.start()
    else:
        while not (workers := serve.children()):
            time.sleep(0.05)
        with suppress(psutil.NoSuchProcess):
            rng.choice(workers).kill()
    print(f"{time.strftime('%X')} killed {victim}", file=sys.stderr, flush=True)


def _wait_for_rows(url: str, count: int) -> None:
    """Wait until the database's table of readings has `count` rows, or has not grown for three minutes."""
    found, deadline = 0, time.monotonic() + _QUIET_SECONDS
    with connect(url) as connection:
        while found < count and time.monotonic() < deadline:
            time.sleep(0.5)
            before, [(found,)] = found, connection.execute("SELECT count(*) FROM cleanlane_readings").fetchall()
            if found > before:
                deadline = time.monotonic() + _QUIET_SECONDS


def river_readings() -> pd.DataFrame:
    """Return the readings of the river data set in time order, with the measurements parsed as numbers."""
    rows = river_rows().sort_values("time", kind="stable", ignore_index=True)
    return rows.assign(**{name: pd.to_numeric(rows[name]) for name in rows.columns.drop(["key", "time"])})


def main() -> None:
    """Send river readings into PostgreSQL while killing processes, and print how they differ from a cleaned file."""
    kills, seed = map(int, sys.argv[1:] or (20, 0))
    victims = random.Random(seed).choices(VICTIMS, k=kills)
    rows = river_readings()
    with tempfile.TemporaryDirectory() as scratch, kept("river-sample") as workspace:
        tune_on_the_river(workspace, Path(scratch))
        found = compare(replay(workspace, rows, victims, seed), workspace, rows)
    print(f"{found.cells:,} values and {dict(Counter(victims))} kills: {found.lost} lost, {found.surplus} too many")
    print(f"  {found.doubted:,} are doubted, and {found.agreed / found.doubted:.2%} of these have the same flag")
    print(f"  {found.opening:,} open a run of them, and {found.opening_agreed / found.opening:.2%} of these have")


if __name__ == "__main__":
    main()
