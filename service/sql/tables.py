"""Defines the tables that cleanlane writes in the user's database, and builds SQL fragments for them.

The name of a user's sensor or column is never part of a statement's text.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class TableShape(NamedTuple):
    """The definition of one table in the user's database: its name, its columns' types and its primary key.

    The types are PostgreSQL's, and `SqliteConnection` translates them.
    """

    name: str
    columns: Mapping[str, str]  # each column's type
    key: tuple[str, ...]


TEXT = "text"
TIME = "timestamp with time zone"
NUMBER = "double precision"
WHOLE = "bigint"
TRUTH = "boolean"

# The key has the time, as TimescaleDB demands. `raw_key` stands in for the raw value, which may be null or a long text.
READINGS = TableShape(
    name="cleanlane_readings",
    columns={
        "stream": TEXT,
        "sensor": TEXT,
        "time": TIME,
        "name": TEXT,
        "raw": NUMBER,
        "value": NUMBER,
        "flag": TEXT,
        "fault": TEXT,
        "revision": WHOLE,
        "model": TEXT,
        "raw_text": TEXT,
        "value_text": TEXT,
        "source": TEXT,
        "raw_key": WHOLE,
    },
    key=("stream", "sensor", "name", "time", "raw_key"),
)
EPISODES = TableShape(
    name="cleanlane_episodes",
    columns={
        "stream": TEXT,
        "key": TEXT,
        "column": TEXT,
        "state": TEXT,
        "fault": TEXT,
        "start": TIME,
        "found": TIME,
        "end": TIME,
        "readings": WHOLE,
        "ongoing": TRUTH,
    },
    key=("stream", "key", "column", "start"),
)
WITHDRAWN = EPISODES._replace(name="cleanlane_withdrawn_episodes")
TABLES = READINGS, EPISODES, WITHDRAWN
ONGOING_INDEX = f"CREATE INDEX IF NOT EXISTS {EPISODES.name}_ongoing ON {EPISODES.name} (stream) WHERE ongoing"


def listed(columns: Iterable[str]) -> str:
    """Return column names in double quotes and separated by commas, for use in an SQL statement.

    The names are not escaped, so they must be those of cleanlane's own tables.
    """
    return ", ".join(f'"{name}"' for name in columns)


def insert_into(table: TableShape) -> str:
    """Return the SQL statement that inserts one row into a table, with a `?` for each column."""
    return f"INSERT INTO {table.name} ({listed(table.columns)}) VALUES ({', '.join('?' * len(table.columns))})"


def revising_a_reading(differs_from: str) -> str:
    """Return the SQL `ON CONFLICT` clause that decides when a new row revises a stored reading.

    A row from a back-fill has no `source`, and may revise any reading. A row from the service may revise a reading only
    if it comes from the message or batch that first brought that reading. That is because health does not judge a
    reading that is sent again. A reading that was back-filled is revised by the service's redos too. A row that would
    change nothing is ignored.

    `differs_from` is the database's inequality operator that compares nulls too, such as `IS DISTINCT FROM`.
    """
    old = READINGS.name
    return f"""
        ON CONFLICT ({listed(READINGS.key)}) DO UPDATE SET
            value = excluded.value, value_text = excluded.value_text, flag = excluded.flag, fault = excluded.fault,
            model = excluded.model,
            revision = CASE WHEN excluded.revision > {old}.revision THEN excluded.revision ELSE {old}.revision + 1 END
        WHERE (
            excluded.source IS NULL OR excluded.source = {old}.source
            OR ({old}.source IS NULL AND excluded.revision > 1)
        ) AND (excluded.value, excluded.value_text, excluded.flag, excluded.fault)
            {differs_from} ({old}.value, {old}.value_text, {old}.flag, {old}.fault)
    """
