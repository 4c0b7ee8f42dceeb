"""The interface for listing and replaying dead letters, which are inputs that could not be cleaned."""

from dataclasses import dataclass
from typing import Protocol

from service.jobs.outcomes import DeadLetter


@dataclass(frozen=True)
class Replay:
    """The result of replaying dead letters: how many were sent again, and which could not be sent."""

    replayed: int
    left: list[DeadLetter]  # each with the reason why it could not be sent


class DeadLetters(Protocol):
    """The interface to the dead letters: the inputs that could not be cleaned, and have not been replayed since."""

    def letters(self) -> list[DeadLetter]:
        """Return the dead letters that await a replay, oldest first, with each batch or message listed once."""
        ...

    def replay(self) -> Replay:
        """Send each dead letter to be cleaned again, once and under its old identity, and return a summary.

        An input that fails again becomes a new dead letter.
        """
        ...
