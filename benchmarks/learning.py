"""Measures how well `serve --learn` cleans when it starts from an empty folder, with no tuning.

Run it with `python -m benchmarks.learning [seasons] [burst] [kinds]`.

Each reading is a Kafka message of its own. The service has its default settings, and writes into PostgreSQL.
"""

import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd
from kafka import TopicPartition

from benchmarks.common import run_chosen, shared_file, write_two_stations
from benchmarks.postgres import LocalPostgres, connect, metrics_of, serve_into, until_settled
from benchmarks.processes import LocalBroker, LocalServe
from service.broker.clients import Broker, confirm, records_up_to

Messages = list[tuple[str, dict[str, Any]]]  # pairs of a sensor, which is the key on Kafka, and its reading

_PLACE = ["sensor", "time", "name"]
_STATION_COLUMNS = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM"]
_FREEZE = "Dongsi", "TEMP", pd.Timestamp("2013-10-10", tz="UTC"), pd.Timestamp("2013-10-14", tz="UTC")
_SHARES_OF_A_MIXED_TOPIC = 12


class Outcome(NamedTuple):
    """The readings and the fault episodes in the database after a replay, and the messages that were published."""

    readings: pd.DataFrame
    episodes: pd.DataFrame
    published: list[bytes]  # the messages on the output topic


def replay(shares: Iterable[Messages], broker: LocalBroker, postgres: LocalPostgres) -> Outcome:
    """Send groups of messages (`shares`) to a new `serve --learn`, and return what it stored and published.

    Each group is sent only when the service has finished all its work on the group before, including any tuning.
    """
    url = postgres.new_database()
    prefix = url.rpartition("/")[2]
    clients = Broker(broker.address)
    clients.create_topics({f"{prefix}-plant": (3, {})})
    with tempfile.TemporaryDirectory() as scratch, closing(clients.producer()) as producer:
        serve = serve_into(url, Path(scratch, "new"), None, {"CLEANLANE_KAFKA_PREFIX": prefix})
        serve.command += ["--learn", "--from", f"kafka://{broker.address}/{prefix}-plant"]
        with serve:
            sent = 0
            for share in shares:
                confirm([producer.send(f"{prefix}-plant", orjson.dumps(row), key.encode()) for key, row in share])
                sent += len(share)
                while _messages_on(f"{prefix}.out.readings", clients) < sent and serve.process.poll() is None:
                    time.sleep(0.2)
                _until_learned(serve)
            log = (serve.folder / "log").read_text().splitlines()
            print(*(line for line in log if "tuning" in line or "ERROR" in line), sep="\n", file=sys.stderr)
    readings, episodes = (_table(url, name) for name in ("cleanlane_readings", "cleanlane_episodes"))
    return Outcome(readings, episodes, _read(f"{prefix}.out.readings", clients))


def _until_learned(serve: LocalServe) -> None:
    until_settled(serve)
    while metrics_of(serve)["learning"]:
        until_settled(serve)


def _messages_on(topic: str, clients: Broker) -> int:
    with closing(clients.reader()) as reader:
        return sum(reader.end_offsets(_partitions(topic, reader)).values())


def _read(topic: str, clients: Broker) -> list[bytes]:
    with closing(clients.reader()) as reader:
        reader.assign(partitions := _partitions(topic, reader))
        return [record.value for record in records_up_to(reader, reader.end_offsets(partitions))]


def _partitions(topic: str, reader: Any) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for number in reader.partitions_for_topic(topic) or ()]


def _table(url: str, name: str) -> pd.DataFrame:
    with connect(url) as connection:
        cursor = connection.execute(f"SELECT * FROM {name}")
        return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description or ()])


def _as_messages(rows: pd.DataFrame, sensor: str) -> Messages:
    return list(zip(rows[sensor], rows.to_dict("records"), strict=True))


def _two_years(months_in_a_share: int, broker: LocalBroker, postgres: LocalPostgres) -> None:
    """Replay two years of the two Beijing stations to a learning service, and print how well it cleaned them.

    One thermometer is made to freeze for four days. The readings are sent `months_in_a_share` months at a time.
    """
    with tempfile.TemporaryDirectory() as scratch:
        write_two_stations(Path(scratch, "stations.csv"))
        rows = pd.read_csv(Path(scratch, "stations.csv"))
    times = pd.to_datetime(rows[["year", "month", "day", "hour"]], utc=True)
    station, column, start, end = _FREEZE
    is_frozen = (rows.station == station) & times.between(start, end)
    rows.loc[is_frozen, column] = rows.loc[is_frozen, column].iloc[0]
    months = (rows.year - 2013) * 12 + rows.month - 3
    shares = [share for _, share in rows[months < 24].groupby(months // months_in_a_share)]
    outcome = replay((_as_messages(share, "station") for share in shares), broker, postgres)

    sent = rows.assign(sensor=rows.station, time=times)[months < 24].melt(
        ["sensor", "time"], _STATION_COLUMNS, "name", "raw"
    )
    out = pd.DataFrame(map(orjson.loads, outcome.published)).rename(columns={"station": "sensor"})
    out["time"] = pd.to_datetime(out[["year", "month", "day", "hour"]], utc=True)
    published = pd.concat(
        out[["sensor", "time"]].assign(name=name, value=out[name], flag=out[f"{name}_flag"])
        for name in _STATION_COLUMNS
    )
    print(f"Two years in shares of {months_in_a_share} months: {sent.raw.count():,} values")
    for place, cells in (("database", outcome.readings.drop(columns="raw")), ("output topic", published)):
        _print_scores(place, sent.dropna().merge(cells, "left", _PLACE))


def _print_scores(place: str, cells: pd.DataFrame) -> None:
    station, column, start, end = _FREEZE
    is_planted = (cells.sensor == station) & (cells.name == column) & cells.time.between(start, end)
    is_doubted = cells.flag.isin(["suspect", "bad", "repaired"])
    is_later = cells.time >= pd.Timestamp("2013-04-01", tz="UTC")
    print(f"  In the {place}, {cells.flag.isna().sum()} are lost,", end=" ")
    print(f"and {is_doubted[is_planted].mean():.0%} of the freeze is doubted.")
    print(f"    Of the others, {is_doubted[~is_planted].mean():.2%} are doubted,", end=" ")
    print(f"and {(cells.value != cells.raw)[~is_planted].mean():.3%} are changed.")
    print(f"    After the first month, {(cells.flag == 'unchecked')[is_later].mean():.2%} are unchecked.")


def seasons(broker: LocalBroker, postgres: LocalPostgres) -> None:
    """Print how well `serve --learn` cleans two years of readings that arrive a month at a time."""
    _two_years(1, broker, postgres)


def burst(broker: LocalBroker, postgres: LocalPostgres) -> None:
    """Print how well `serve --learn` cleans two years of readings that all arrive at once."""
    _two_years(24, broker, postgres)


def _three_kinds() -> dict[str, list[Messages]]:
    """Return the messages of three kinds of device, each kind divided into twelve groups that are sent in turn.

    The kinds are room sensors, a weather station that has two of the rooms' fields, and a meter that starts halfway.
    """
    rooms = pd.read_csv(shared_file("data/faults/rooms/raw.csv.gz"))
    names = {"time": "time", "T2m": "temperature", "RH2m": "humidity", "P2m": "pressure", "Spd80mN": "wind"}
    mast = pd.read_csv(shared_file("data/faults/mast/raw.csv.gz"), nrows=12_000)
    weather = mast[list(names)].rename(columns=names).assign(key="roof")
    meter = pd.read_csv(shared_file("data/sensors/ETTh1.csv"), nrows=6_000).rename(columns={"date": "time"})

    def in_shares(rows: pd.DataFrame, first: int) -> list[Messages]:
        places = np.array_split(np.arange(len(rows)), _SHARES_OF_A_MIXED_TOPIC - first)
        return [[]] * first + [_as_messages(rows.iloc[one], "key") for one in places]

    late = _SHARES_OF_A_MIXED_TOPIC // 2
    return {
        "rooms": in_shares(rooms, 0),
        "roof": in_shares(weather, 0),
        "meter": in_shares(meter.assign(key="m"), late),
    }


def _mixed(shares: Sequence[Messages]) -> Messages:
    """Merge several lists of messages into one, in which each list keeps its order and is spread evenly."""
    places = np.concatenate([np.linspace(0, 1, len(share)) for share in shares])
    messages = [message for share in shares for message in share]
    return [messages[at] for at in np.argsort(places, kind="stable")]


def kinds(broker: LocalBroker, postgres: LocalPostgres) -> None:
    """Print how the results of `serve --learn` differ when three kinds of device share a topic and when each is alone.

    On the shared topic, the meter joins late. Each kind is then sent to a new service of its own.
    """
    by_kind = _three_kinds()
    shares = [_mixed(together) for together in zip(*by_kind.values(), strict=True)]
    mixed = replay(shares, broker, postgres)
    print(f"{len(mixed.published):,} of {sum(map(len, shares)):,} messages left, in {set(mixed.readings.stream)}")
    for kind, own_shares in by_kind.items():
        alone = replay(filter(None, own_shares), broker, postgres)
        both = alone.readings.merge(mixed.readings, "left", _PLACE, suffixes=("", "_mixed"))
        own, shared = (
            set(one[one.key.isin(both.sensor)][["key", "column", "fault", "start"]].itertuples(index=False, name=None))
            for one in (alone.episodes, mixed.episodes)
        )
        print(f"  {kind}: {len(both):,} values, {both.flag_mixed.isna().sum()} lost")
        print(f"    {(both.flag == both.flag_mixed).mean():.2%} have the same flag")
        print(f"    {len(own & shared)} episodes are the same. Only alone: {own - shared}. Only mixed: {shared - own}")


if __name__ == "__main__":
    with LocalBroker() as local_broker, LocalPostgres() as local_postgres:
        run_chosen([seasons, burst, kinds], local_broker, local_postgres)
