"""The sink for the users' databases. Each database has a writer of its own, so that one outage holds up no other."""

from collections.abc import Sequence
from contextlib import ExitStack

from service.settings.live import LiveConfig
from service.sinks.database_writer import DatabaseWriter
from service.sinks.delivery import Finished, to_its_output
from service.storage.results import ResultStore
from service.storage.unwritten import Unwritten
from service.threads import in_background


class Databases:
    """Starts a writer for each database that the streams name, and says how the writers are doing."""

    def __init__(self, config: LiveConfig, stores: Sequence[ResultStore]) -> None:
        """Raises `WorkspaceError` if a database has a fault that waiting will not mend."""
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
        """The streams that have a database."""
        return list(filter(self._config.database_of, self._config.workspace.streams))

    def __call__(self, finished: Finished) -> None:
        """Take a stored result. A topic's result goes on to its output once the database has it, if there is one."""
        if writer := self._writer_of(finished.job.ticket.stream):
            writer.add(finished)
        else:
            to_its_output(finished)

    def start_new(self) -> None:
        """Start the writers of the databases that have none running. One timer calls this."""
        for stream in self.streams:
            self._writer_of(stream)
        for url, writer in list(self._writers.items()):
            if url not in self._started:
                self._started.add(url)
                self._threads.enter_context(in_background(f"database-{len(self._started)}", writer.run))

    def trouble(self, stream: str) -> str | None:
        """Return why a stream's readings are not reaching its database, or None if they are or it has none."""
        writer = self._writer_of(stream)
        return writer.trouble if writer else None

    def is_behind(self, stream: str) -> bool:
        """Return whether a stream's database has more to write than it can take at once."""
        writer = self._writer_of(stream)
        return bool(writer and (writer.has_backlog or writer.trouble))

    def backlog(self, stream: str) -> int:
        """Return how many of a stream's batches its database lacks, in their latest revision."""
        return sum(Unwritten(store.database).count(stream) for store in self._stores)

    def close(self) -> None:
        """Let the writers finish, as far as their databases allow. What is left is written at the next start."""
        self._threads.close()

    def _writer_of(self, stream: str) -> DatabaseWriter | None:
        url = self._config.database_of(stream)
        if url is None:
            return None
        return self._writers.get(url) or self._writers.setdefault(url, DatabaseWriter(url, self._config, self._stores))
