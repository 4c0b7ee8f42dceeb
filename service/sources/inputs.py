"""The inputs of all streams, and the threads that own them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Protocol

from cleanlane.stream_names import input_of
from service.intake.offers import Offer
from service.intake.owner import IntakeParts
from service.sources.journaled import JournaledInput
from service.storage.journal import streams_with_queued_batches
from service.storage.results import ResultStore
from service.threads import in_background


class Source(Protocol):
    """Fetches a stream's batches from elsewhere, on a thread of its own."""

    trouble: str | None  # why it cannot read now, which `/readyz` then shows

    def run(self, stopping: threading.Event) -> None:
        """Take in batches until told to stop."""
        ...


class Inputs:
    """Each input has its own thread, so that a large batch holds up no other stream and no request."""

    def __init__(self, parts: IntakeParts, store: ResultStore) -> None:
        """`store` is that of the HTTP batches."""
        self.openers: list[Callable[[str], Source]] = []  # each gives one more source for a stream
        self._parts = parts
        self._store = store
        self._lock = threading.Lock()
        self._threads = ExitStack()
        self._journaled: dict[str, JournaledInput] = {}
        self._sources: list[Source] = []

    def start(self) -> None:
        """Start the inputs of all streams, and of any removed stream whose journal has unfinished batches."""
        for stream in streams_with_queued_batches(self._store.database):
            self._started(input_of(stream))
        self.start_new()

    def start_new(self) -> None:
        """Start the inputs of the streams that have been added to the workspace."""
        for stream in self._parts.config.workspace.inputs:
            self._started(stream)

    def submit(self, offer: Offer) -> Future[bool]:
        """Hand in an HTTP batch, and return at once. `JournaledInput.submit` says what the answer means."""
        return self._started(offer.stream).submit(offer)

    def refusal(self) -> str | None:
        """Return why no HTTP batch can be taken now, or None if one can."""
        if self._store.is_full:
            return (
                "dead letters, or results that wait for the database, fill the data folder. "
                "Replay the letters, let the database catch up, or raise service.max_result_bytes."
            )
        return self._store.database.trouble

    def trouble(self) -> str | None:
        """Return the first problem that any source reports, or None if all are healthy."""
        return next((source.trouble for source in self._sources if source.trouble), None)

    def close(self) -> None:
        """Answer the batches that wait, and stop all inputs."""
        self._threads.close()

    def _started(self, stream: str) -> JournaledInput:
        with self._lock:
            if stream not in self._journaled:
                journaled = self._journaled[stream] = JournaledInput(stream, self._parts, self._store)
                self._threads.enter_context(in_background(f"journal-{stream}", lambda _: journaled.run()))
                self._threads.callback(journaled.stop)
                for open_source in self.openers if stream in self._parts.config.workspace.streams else ():
                    self._sources.append(source := open_source(stream))
                    self._threads.enter_context(in_background(f"source-{stream}", source.run))
            return self._journaled[stream]
