"""Lists and replays the dead letters of a service without Kafka, which are the failed batches in its store."""

import threading
import time
from dataclasses import replace

from cleanlane.errors import CleanlaneError, InputError
from cleanlane.stream_names import input_of
from service.errors import QueuesFullError
from service.intake.offers import Offer
from service.jobs.outcomes import DeadLetter
from service.settings.live import LiveConfig
from service.sources.entries import content_of
from service.sources.inputs import Inputs
from service.sources.letters import Replay
from service.storage.results import ResultStore

_PATIENCE = 60  # seconds to wait for room in the queues, in all


class StoredLetters:
    """Lists and replays the failed HTTP batches in the result store, for a service that runs without Kafka.

    A replayed batch goes through the intake like a new batch, so the current settings and tuning apply to it.
    """

    def __init__(self, store: ResultStore, inputs: Inputs, config: LiveConfig) -> None:
        self._store = store
        self._inputs = inputs
        self._config = config
        self._replaying = threading.Lock()

    def letters(self) -> list[DeadLetter]:
        return self._store.failed()

    def replay(self) -> Replay:
        with self._replaying:
            letters = self.letters()
            left = []
            deadline = time.monotonic() + _PATIENCE
            for letter in letters:
                try:
                    self._offer(letter, deadline)
                except CleanlaneError as error:
                    left.append(replace(letter, reason=str(error)))
            return Replay(len(letters) - len(left), left)

    def _offer(self, letter: DeadLetter, deadline: float) -> None:
        input = self._config.workspace.stream(input_of(letter.stream)).name
        if (result := self._store.result(letter.source)) is None:
            raise InputError("its rows are no longer kept. Send the batch again.")
        content = content_of(result.job)
        ticket = result.job.ticket
        offer = Offer(
            letter.source,
            input,
            content,
            time.time(),
            is_replay=True,
            places=tuple(ticket.places),
            whole_rows=ticket.whole_rows,
        )
        while True:
            try:
                self._inputs.submit(offer).result()
                return
            except QueuesFullError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
