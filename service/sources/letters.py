"""Dead letters, and sending them again."""

from dataclasses import dataclass
from typing import Protocol

from service.jobs.outcomes import DeadLetter


@dataclass(frozen=True)
class Replay:
    """What came of sending dead letters again."""

    replayed: int
    left: list[DeadLetter]  # each with the reason why it could not be sent


class DeadLetters(Protocol):
    """What could not be cleaned, and has not been sent again since."""

    def letters(self) -> list[DeadLetter]:
        """One for each identity, oldest first."""
        ...

    def replay(self) -> Replay:
        """Send each again, once, under its old identity. One that fails again is a new dead letter."""
        ...
