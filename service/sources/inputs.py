"""Starts and stops the inputs of all streams, each on its own thread."""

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
    """The interface to something that fetches a stream's batches on its own thread, such as a Kafka consumer."""

    trouble: str | None  # why it cannot read now, which `/readyz` then shows

    def run(self, stopping: threading.Event) -> None:
        """Fetch batches and pass them through the intake, until `stopping` is set."""
        ...


class Inputs:
    """Runs each stream's inputs, which are its journal of HTTP batches and any other source, such as a Kafka topic.

    Each input has its own thread, so that a large batch holds up no other stream and no HTTP request.
    """

    def __init__(self, parts: IntakeParts, store: ResultStore) -> None:
        """Set up the inputs, without starting any yet. `store` is the store for the results of HTTP batches."""
        self.openers: list[Callable[[str], Source]] = []  # each takes a stream's name, and returns a source for it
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
        """Start the inputs of the workspace's streams that have none running yet, such as newly added streams."""
        for stream in self._parts.config.workspace.inputs:
            self._started(stream)

    def submit(self, offer: Offer) -> Future[bool]:
        """Queue an HTTP batch for its stream's intake thread, and return a future without waiting.

        Once the batch is durable, the future gives True for a new batch and False for a repeat. If the batch is
        refused, the future raises the reason.
        """
        return self._started(offer.stream).submit(offer)

    def refusal(self) -> str | None:
        """Return the reason why no HTTP batch can be accepted now, such as a full data folder, or None if one can."""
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
        """Stop the threads of all inputs, after they have answered the HTTP batches that are waiting."""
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
