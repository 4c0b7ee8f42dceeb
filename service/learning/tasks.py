"""What `serve` asks of a learning process, and what that answers. Both travel as JSON."""

from dataclasses import dataclass, field

READINGS_TO_LEARN_FROM = 300  # of each sensor


@dataclass(frozen=True)
class Task:
    """A request to look at some retained readings, and to tune on them if that is due."""

    stream: str
    is_of_new_kinds: bool  # then it is about the untuned readings of this input, and not about its tuning
    stale: list[str] = field(default_factory=list)  # the columns in which the fleet has left its sample's range


@dataclass(frozen=True)
class Answer:
    """What came of a task."""

    rows: int = 0  # that there were to learn from, and that no new tuning has taken
    wanted: int = 0  # how many more rows make another look worthwhile
    news: str = ""  # what it has tuned, or why it has kept the tuning in force
    question: str = ""  # what the user must settle first
    version: str = ""  # of the tuning that it has put in force
