"""Defines the records that describe one column of a stream: its kind, its precision and the user's settings."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    """The kind of data that a column holds, which decides how the column may be cleaned."""

    # Cleaned by the lanes.
    MEASUREMENT = "measurement"
    # Not searched for faults, but gaps in their numbers are filled. A category in words counts as text.
    COUNTER = "counter"
    ANGLE = "angle"
    FLAG = "flag"
    CATEGORY = "category"
    CONSTANT = "constant"
    # A number in a table whose rows are not a time series. It is parsed, but not searched for faults or filled.
    NUMBER = "number"
    # Cleaned by the steps for text.
    IDENTIFIER = "identifier"
    TEXT = "text"
    # The column of values in a long table. Each of the table's quantities has a kind of its own.
    VALUES = "values"
    # Passed through.
    KEY = "key"
    TIME = "time"
    TARGET = "target"
    OTHER = "other"  # such as the end of an interval


@dataclass(frozen=True)
class Quality:
    """The description of a quality column, in which the data's source rates its own readings.

    The record names the column, and lists the codes that mean a good reading and a bad one.
    """

    column: str
    # If any good codes are listed, a code that is neither good nor bad makes a reading suspect.
    good: tuple[str, ...] = ()
    bad: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    """The description of one column of a stream: what the sample showed about it, and the user's settings for it."""

    name: str
    kind: Kind
    decimals: int | None = None  # the precision that the sensor writes; None for text
    unit: str | None = None  # The unit that is written in the column's cells, if they have one.
    missing: tuple[float, ...] = ()  # codes that stand for no reading
    on_change: bool = False  # True if a value is reported only when it changes, and so holds until the next one.
    min: float | None = None
    max: float | None = None
    max_fill: int | None = None
    clean: bool = True
    flag_only: bool | None = None
    allowed: tuple[str, ...] = ()  # The only values that the column may have, as text. Empty allows any value.
    quality: Quality | None = None
    max_rate: float | None = None  # The most that the value can change in one second.
    quantity: str | None = None  # What the column measures, by its name in the catalogue `quantities.toml`.
    ignore: tuple[str, ...] = ()  # the faults that are not looked for


@dataclass(frozen=True)
class SensorColumn:
    """The settings of one column that apply to a single sensor, in addition to the column's settings for all sensors.

    `key` identifies the sensor, and `column` names the column.
    """

    key: str
    column: str
    decimals: int | None = None
    missing: tuple[float, ...] = ()
    min: float | None = None
    max: float | None = None
    max_rate: float | None = None
    ignore: tuple[str, ...] = ()
