"""Types that say which columns a step cleans and which it only reads, and so how a change of schema affects it."""

from dataclasses import dataclass
from enum import Flag, StrEnum, auto


class Category(StrEnum):
    """The way in which a step depends on a table's columns, which decides what a change of schema does to the step.

    These are the structural categories of Kramer, Restat and Störl, "Evolving Gracefully", where a column is called a
    property.

    Attributes
    ----------
    SP
        The step cleans a single column, and no other column could help it.
    MP
        The step cleans several columns together, and is pointless without any one of them.
    PC
        The step cleans one column, and may read others as context. The context helps, but is not needed.
    R
        The step works on whole records, which are rows.

    Examples
    --------
    >>> from cleanlane.steps import DropDuplicates, LowerCase, Spike, SwapValues
    >>> [step.category.value for step in (LowerCase, SwapValues, Spike, DropDuplicates)]
    ['SP', 'MP', 'PC', 'R']
    """

    SP = "SP"  # a single property, which no other could help with
    MP = "MP"  # multiple properties, and pointless without any one of them
    PC = "PC"  # a property plus context, which helps but is not needed
    R = "R"  # whole records


class Uses(Flag):
    """The kinds of column that a step reads as context when it cleans another column. Combine them with `|`.

    Attributes
    ----------
    NOTHING
        The step reads only the column that it cleans.
    KEY
        The step reads the key, which tells one sensor's rows from another's.
    TIME
        The step reads the rows' times.
    MEASUREMENTS
        The step reads all the other measurements.

    Examples
    --------
    >>> from cleanlane.steps import Spike
    >>> Uses.TIME in Spike.uses, Uses.MEASUREMENTS in Spike.uses
    (True, False)
    >>> Roles(measurements=("celsius",), key=("station",), time=("at",)).of(Spike.uses)
    ('station', 'at')
    """

    NOTHING = 0
    KEY = auto()
    TIME = auto()
    MEASUREMENTS = auto()  # all the other measurements


@dataclass(frozen=True)
class Roles:
    """The names of a table's columns, grouped by their role for a step: measurements, text, key and time."""

    measurements: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    time: tuple[str, ...] = ()

    def of(self, uses: Uses) -> tuple[str, ...]:
        """Return the names of the columns that have any of the roles in `uses`, such as the key and the time."""
        columns = {Uses.KEY: self.key, Uses.TIME: self.time, Uses.MEASUREMENTS: self.measurements}
        return tuple(name for role in uses for name in columns[role])


@dataclass(frozen=True)
class Operator:
    """The work of a step on one column, or on the columns of one constraint.

    It names the columns that the step `cleans`, and the `context`, which is the columns that the step only reads to do
    so. Most steps have many operators, one for each column. A change of schema is judged for each operator.
    """

    step: str
    category: Category
    cleans: tuple[str, ...]
    context: tuple[str, ...] = ()
    uses: Uses = Uses.NOTHING  # the roles in which a new column could become context
