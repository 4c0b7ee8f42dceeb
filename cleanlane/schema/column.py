"""What is known of one column."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    """What a column holds, which decides what may be done to it."""

    # Cleaned by the lanes.
    MEASUREMENT = "measurement"
    # Not searched for faults, but gaps in their numbers are filled. A category in words counts as text.
    COUNTER = "counter"
    ANGLE = "angle"
    FLAG = "flag"
    CATEGORY = "category"
    CONSTANT = "constant"
    # Only read, in a table whose rows are no series.
    NUMBER = "number"
    # Cleaned by the steps for text.
    IDENTIFIER = "identifier"
    TEXT = "text"
    # Of a long table. Each of its quantities has a kind of its own.
    VALUES = "values"
    # Passed through.
    KEY = "key"
    TIME = "time"
    TARGET = "target"
    OTHER = "other"  # such as the end of an interval


@dataclass(frozen=True)
class Quality:
    """A column in which the source rates its own readings, and what its codes mean."""

    column: str
    good: tuple[str, ...] = ()  # if there are any, every other code makes a reading suspect
    bad: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    """One column: what the sample showed, then what the user may set."""

    name: str
    kind: Kind
    decimals: int | None = None  # the precision that the sensor writes; None for text
    unit: str | None = None  # if its cells have one
    missing: tuple[float, ...] = ()  # codes that stand for no reading
    on_change: bool = False  # whether it is reported when it changes, so that a value holds until the next
    min: float | None = None
    max: float | None = None
    max_fill: int | None = None
    clean: bool = True
    flag_only: bool | None = None
    allowed: tuple[str, ...] = ()  # its only values, as text
    quality: Quality | None = None
    max_rate: float | None = None  # the most that it changes in a second
    quantity: str | None = None  # its name in the catalogue of quantities
    ignore: tuple[str, ...] = ()  # the faults that are not looked for


@dataclass(frozen=True)
class SensorColumn:
    """What holds for one sensor in a column, beside what holds for all."""

    key: str
    column: str
    decimals: int | None = None
    missing: tuple[float, ...] = ()
    min: float | None = None
    max: float | None = None
    max_rate: float | None = None
    ignore: tuple[str, ...] = ()
