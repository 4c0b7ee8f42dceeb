"""Writes the readings and the lasting faults from `cleanlane clean --into` into a database."""

from collections.abc import Iterable, Iterator

import numpy as np

from cleanlane.health.episodes import Episode
from service.cli.files.parts import CleanedPart
from service.sql.connection import Connection
from service.sql.episodes import add_past_episodes, follow_revised_readings


class BackFill:
    """Writes the cleaned readings of files into a database, and then the episodes (lasting faults) found in them.

    Each part (a run of consecutive rows) of a file gets a transaction of its own, so that a service which uses the same
    database is not held up for long.
    """

    def __init__(self, connection: Connection) -> None:
        self.values = 0  # how many values have been written
        self._connection = connection
        self._period = np.inf, -np.inf

    def passing_on(self, parts: Iterable[CleanedPart | None]) -> Iterator[CleanedPart | None]:
        """Write the readings of each cleaned part of a file into the database, and then yield the part unchanged."""
        for part in parts:
            if part and part.database_rows:
                with self._connection.transaction():
                    self._connection.write_readings(part.database_rows)
                self.values += sum(map(len, part.database_rows))
                self._period = min(self._period[0], part.period[0]), max(self._period[1], part.period[1])
            yield part

    def finish(self, stream: str, episodes: Iterable[Episode]) -> None:
        """Add the episodes (lasting faults) that were found in a stream's files to the database.

        Episodes that were stored earlier for the period that the files cover are checked against the new flags. One
        whose readings are no longer doubted moves to the table `cleanlane_withdrawn_episodes`, and one whose readings
        are doubted again moves back.
        """
        with self._connection.transaction():
            add_past_episodes(self._connection, stream, episodes)
            follow_revised_readings(self._connection, stream, *self._period)
