"""How a step depends on the schema: its structural category, the columns it cleans, and those it only reads."""

from dataclasses import dataclass
from enum import Flag, StrEnum, auto


class Category(StrEnum):
    """The structural categories of Kramer, Restat and Störl, "Evolving Gracefully"."""

    SP = "SP"  # a single property, which no other could help with
    MP = "MP"  # multiple properties, and pointless without any one of them
    PC = "PC"  # a property plus context, which helps but is not needed
    R = "R"  # whole records


class Uses(Flag):
    """The context of a step, by role."""

    NOTHING = 0
    KEY = auto()
    TIME = auto()
    MEASUREMENTS = auto()  # all the other measurements


@dataclass(frozen=True)
class Roles:
    """A table's columns, by what they are to a step."""

    measurements: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    time: tuple[str, ...] = ()

    def of(self, uses: Uses) -> tuple[str, ...]:
        """The columns in these roles."""
        columns = {Uses.KEY: self.key, Uses.TIME: self.time, Uses.MEASUREMENTS: self.measurements}
        return tuple(name for role in uses for name in columns[role])


@dataclass(frozen=True)
class Operator:
    """A step at work on one column, or on the columns of one constraint. Most steps are many operators."""

    step: str
    category: Category
    cleans: tuple[str, ...]
    context: tuple[str, ...] = ()
    uses: Uses = Uses.NOTHING  # the roles in which a new column could become context
