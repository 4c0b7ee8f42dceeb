"""Helpers that read the database which cleanlane writes its results into, in the way that a user would."""

import sqlite3
from contextlib import closing

import pandas as pd
import psycopg

from benchmarks.postgres import BACKLOGS, PASSWORD, connect
from tests.support import metric, until

LOGIN = {"PGPASSWORD": PASSWORD}


class UsersDatabase:
    def __init__(self, url):
        self.url = url
        self.into = "--into", url

    def connect(self):
        if self.url.startswith("sqlite"):
            return closing(sqlite3.connect(self.url.removeprefix("sqlite:///"), 30, isolation_level=None))
        return connect(self.url)

    def query(self, statement):
        with self.connect() as connection:
            cursor = connection.execute(statement)
            names = [column[0] for column in cursor.description or ()]
            found = pd.DataFrame(cursor.fetchall() if names else [], columns=names)
        for name in {"time", "start", "found", "end"} & set(names):
            found[name] = pd.to_datetime(found[name], utc=True).dt.tz_localize(None)
        return found

    def readings(self, where="true"):
        return self.query(f"SELECT * FROM cleanlane_readings WHERE {where} ORDER BY time, sensor, name, raw")

    def episodes(self):
        return self.query("SELECT * FROM cleanlane_episodes ORDER BY start")

    def count(self):
        try:
            return self.query("SELECT count(*) AS n FROM cleanlane_readings").n[0]
        except (psycopg.errors.UndefinedTable, sqlite3.OperationalError):
            return 0


def until_settled(server):
    """Wait until every batch so far has had its corrections and its second pass, and the database has them all."""
    until(lambda: not any(metric(server, name) for name in (*BACKLOGS, *BACKLOGS)))
