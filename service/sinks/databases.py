"""The sink that writes results into the users' SQL databases.

Each database has its own writer thread, so that an outage of one database holds up no other.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from service.settings.live import LiveConfig
from service.sinks.database_writer import DatabaseWriter
from service.sinks.delivery import Finished, to_its_output
from service.storage.results import ResultStore
from service.storage.unwritten import Unwritten
from service.threads import in_background


class Databases:
    """The sink that runs a writer for each SQL database that the streams name, and reports on the writers' state."""

    def __init__(self, config: LiveConfig, stores: Sequence[ResultStore]) -> None:
        """Create a writer for each configured database, and try once to connect to each.

        Raises `WorkspaceError` if a database has a problem that waiting will not fix.
        """
        self._config = config
        self._stores = stores
        self._threads = ExitStack()
        self._writers: dict[str, DatabaseWriter] = {}  # by URL
        self._started: set[str] = set()
        for writer in {self._writer_of(stream) for stream in self.streams}:
            assert writer
            writer.check()

    @property
    def streams(self) -> list[str]:
        """The names of the streams that are configured to write into a database."""
        return list(filter(self._config.database_of, self._config.workspace.streams))

    def __call__(self, finished: Finished) -> None:
        """Pass a stored result to the writer of its stream's database.

        A result from a Kafka topic is published only after the database has it. If the stream has no database, such a
        result is passed on for publishing at once.
        """
        if writer := self._writer_of(finished.job.ticket.stream):
            writer.add(finished)
        else:
            to_its_output(finished)

    def start_new(self) -> None:
        """Start a writer thread for each configured database that has none yet. Only one timer calls this method."""
        for stream in self.streams:
            self._writer_of(stream)
        for url, writer in list(self._writers.items()):
            if url not in self._started:
                self._started.add(url)
                self._threads.enter_context(in_background(f"database-{len(self._started)}", writer.run))

    def trouble(self, stream: str) -> str | None:
        """Return the reason why a stream's readings are not reaching its database.

        Return None if the database is working, or if the stream has no database.
        """
        writer = self._writer_of(stream)
        return writer.trouble if writer else None

    def is_behind(self, stream: str) -> bool:
        """Return True if a stream's database is failing, is slow to answer, or has a backlog.

        A backlog means that more results are waiting than one transaction takes.
        """
        writer = self._writer_of(stream)
        return bool(writer and (writer.has_backlog or writer.trouble))

    def backlog(self, stream: str) -> int:
        """Return the number of a stream's batches whose latest revision is not in the stream's database yet."""
        return sum(Unwritten(store.database).count(stream) for store in self._stores)

    def close(self) -> None:
        """Stop the writer threads, after they have written as much of their backlog as time and their databases allow.

        The remaining results are written after the next start.
        """
        self._threads.close()

    def _writer_of(self, stream: str) -> DatabaseWriter | None:
        url = self._config.database_of(stream)
        if url is None:
            return None
        return self._writers.get(url) or self._writers.setdefault(url, DatabaseWriter(url, self._config, self._stores))
