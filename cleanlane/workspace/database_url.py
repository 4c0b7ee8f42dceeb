"""Checks and resolves the URL of the database that a stream's readings are written into."""

import re
from pathlib import Path

SQLITE = "sqlite:///"
_POSTGRESQL = ("postgresql://", "postgres://")
_PASSWORD = re.compile(r"://[^/@]*:.*@|password=", re.IGNORECASE | re.DOTALL)


def check_database_url(url: str) -> str:
    """Return the URL unchanged if it names an SQLite file, or a PostgreSQL database without a password.

    Otherwise raise `ValueError`. The error's message never repeats the URL, which may hold a password.
    """
    if url.startswith(SQLITE):
        if url.removeprefix(SQLITE) in ("", ":memory:"):
            raise ValueError("the URL names no file. Write it as sqlite:///readings.db.")
    elif not url.startswith(_POSTGRESQL):
        raise ValueError("the URL names no known database. Write sqlite:///PATH or postgresql://USER@HOST/DATABASE.")
    elif _PASSWORD.search(url):
        raise ValueError("a password has no place in the URL. Remove it, and set the variable PGPASSWORD.")
    return url


def anchored(url: str, folder: Path) -> str:
    """Return a database URL with its SQLite file as an absolute path.

    A relative path is resolved against `folder`. A PostgreSQL URL is returned unchanged.
    """
    if not url.startswith(SQLITE):
        return url
    return SQLITE + str((folder / Path(url.removeprefix(SQLITE)).expanduser()).absolute())
