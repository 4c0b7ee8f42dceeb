"""Defines the task that `serve` gives a learning process, and the answer it gets back. Both travel as JSON."""

from dataclasses import dataclass, field

READINGS_TO_LEARN_FROM = 300  # how many readings of each sensor a first tuning waits for


@dataclass(frozen=True)
class Task:
    """A request for a learning process to examine a stream's retained readings, and to tune on them if that is due."""

    stream: str
    is_of_new_kinds: bool  # True if the task is about this input's untuned readings, and not about its tuning
    stale: list[str] = field(default_factory=list)  # the columns in which the fleet has left its sample's range


@dataclass(frozen=True)
class Answer:
    """The outcome of a background tuning task: the tuning that it made, or why it made none.

    If there is no new tuning, `wanted` is the number of further rows after which another try is worthwhile, and
    `question` describes any problem that the user must solve first.
    """

    rows: int = 0  # how many rows there were to learn from, unless a new tuning has taken them
    wanted: int = 0  # how many more rows make another look worthwhile
    news: str = ""  # what the task has tuned, or why it has kept the tuning in force
    question: str = ""  # what the user must settle first
    version: str = ""  # the version of the tuning that the task has put in force, if any
