"""Defines the tables of `dashboard.sqlite`, the dashboard's database in the data folder."""

from service.storage.database import DatabaseLayout

DASHBOARD = DatabaseLayout(
    "dashboard.sqlite",
    "dashboard.lock",
    (
        """
        -- What was counted under a name, in the `step` seconds from a time on.
        CREATE TABLE totals (
            step INTEGER, time INTEGER, name TEXT, value REAL NOT NULL, PRIMARY KEY (step, time, name)
        ) WITHOUT ROWID;
        CREATE TABLE repairs (
            stream TEXT, "column" TEXT, cells INTEGER NOT NULL, PRIMARY KEY (stream, "column")
        ) WITHOUT ROWID;
        -- The readings of the sensors whose keys hash to one bucket, and their log's entries. Both are Arrow streams.
        CREATE TABLE segments (
            number INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT NOT NULL, bucket INTEGER NOT NULL,
            time REAL NOT NULL, size INTEGER NOT NULL, readings BLOB NOT NULL, marks BLOB NOT NULL
        );
        CREATE INDEX segments_of_a_bucket ON segments (stream, bucket, number, size);
        """,
        """
        -- How far each log of results has been read. `topic` names the log and the stream, as in the fleet's file.
        CREATE TABLE positions (topic TEXT, part INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, part));
        """,
    ),
    "Delete its dashboard.sqlite. Only the history of the charts is lost.",
)
