"""The kinds of source that fetch batches, and their threads."""

from collections.abc import Callable
from contextlib import ExitStack

from service.sources import Source, SourceParts
from service.sources.topic import open_topic
from service.threads import in_background

# Each gets a stream's name, and gives its source of that kind, or None if it has none.
FACTORIES: list[Callable[[str, SourceParts], Source | None]] = [
    open_topic,
]


class Sources:
    """The running sources of all streams."""

    def __init__(self, parts: SourceParts) -> None:
        self._parts = parts
        self._threads = ExitStack()
        self._streams: set[str] = set()
        self._sources: list[Source] = []

    def start_new(self) -> None:
        """Start those of the streams that have none yet."""
        for stream in set(self._parts.config.workspace.streams) - self._streams:
            self._streams.add(stream)
            for factory in FACTORIES:
                if source := factory(stream, self._parts):
                    self._threads.enter_context(in_background(f"source-{stream}", source.run))
                    self._sources.append(source)

    def trouble(self) -> str | None:
        """That of the first source which has any."""
        return next((source.trouble for source in self._sources if source.trouble), None)

    def close(self) -> None:
        """Stop them all."""
        self._threads.close()
