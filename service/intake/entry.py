"""Where sources hand in their batches."""

import threading
from concurrent.futures import Future

from service.intake.offers import Offer
from service.intake.stream import IntakeParts, StreamIntake


class Intake:
    """Gives each offer to its stream's thread, so that a large batch holds up no other stream and no request."""

    def __init__(self, parts: IntakeParts) -> None:
        self._parts = parts
        self._lock = threading.Lock()
        self._streams: dict[str, StreamIntake] = {}

    def start(self) -> None:
        """Start the streams' threads, which first load their sensors' state."""
        for name in self._parts.config.workspace.streams:
            self._stream(name)

    def submit(self, offer: Offer) -> Future[bool]:
        """Returns at once. The answer is an `InputError` or a `QueuesFullError` if the batch was not taken."""
        self._stream(offer.stream).submit(offer)
        return offer.answer

    def refusal(self) -> str | None:
        """Why no batch can be taken now, if that is so."""
        if not self._parts.dispatcher.has_heard_from_queue:
            return "the queue does not answer. Check the broker, or the disk of the data folder."
        if self._parts.store.is_full:
            return "dead letters fill the data folder. Replay them, or raise service.max_result_bytes."
        return self._parts.store.database.trouble

    def close(self) -> None:
        """Answer the offers that wait, then stop."""
        for stream in self._streams.values():
            stream.close()

    def _stream(self, name: str) -> StreamIntake:
        with self._lock:
            if name not in self._streams:
                self._streams[name] = StreamIntake(name, self._parts)
            return self._streams[name]
