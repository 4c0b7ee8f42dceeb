"""Opens the user's SQLite or PostgreSQL database from its URL."""

from cleanlane.errors import WorkspaceError
from cleanlane.workspace.database_url import SQLITE
from service.sql.connection import Connection
from service.sql.sqlite import SqliteConnection


def open_database(url: str) -> Connection:
    """Connect to the user's database at this URL, create any missing tables, and return the connection.

    Raises `UnavailableError` if the database cannot be used now, and `WorkspaceError` if waiting would not help.
    """
    connection = SqliteConnection(url) if url.startswith(SQLITE) else _postgres_connection(url)
    try:
        connection.prepare_tables()
    except BaseException:
        connection.close()
        raise
    return connection


def _postgres_connection(url: str) -> Connection:
    try:
        from service.sql.postgres import PostgresConnection
    except ImportError:
        raise WorkspaceError("PostgreSQL needs psycopg. Install it with: pip install 'cleanlane[postgres]'") from None
    return PostgresConnection(url)
