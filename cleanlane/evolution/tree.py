"""The decision tree of Kramer, Restat and Störl, "Evolving Gracefully": is an operator robust to a change?"""

from enum import IntEnum

from cleanlane.steps.scope import Category, Operator, Uses
from cleanlane.workspace.versions import Change, Operation


class Leaf(IntEnum):
    """The ten outcomes, numbered as in the paper's Figure 6."""

    WORKS_ON_RECORDS = 1
    UNAFFECTED = 2
    TAKES_NO_CONTEXT = 3
    USELESS_CONTEXT = 4
    NEW_CONTEXT = 5
    RENAMED = 6
    PROPERTY_GONE = 7
    CONSTRAINT_GONE = 8
    CLEANED_PROPERTY_GONE = 9
    CONTEXT_GONE = 10

    @property
    def is_robust(self) -> bool:
        """Whether the operator needs no adapting."""
        return self not in (Leaf.NEW_CONTEXT, Leaf.RENAMED, Leaf.CONTEXT_GONE)

    @property
    def effect(self) -> str:
        """What becomes of the operator."""
        return _EFFECTS[self - 1]


_EFFECTS = (
    "works on whole rows, so is not affected",
    "not affected",
    "takes no context, so is not affected",
    "has no use for the new column",
    "takes the new column as context where a refit shows that F improves",
    "follows the new name",
    "stops for the deleted column",
    "drops the rules that need the deleted column",
    "stops for the deleted column",
    "falls back on the context that is left, then is refitted",
)


def decide(operator: Operator, change: Change) -> Leaf:
    """The leaf for one operator and one change. Operators know columns by the names in `Change.subject`."""
    if operator.category is Category.R:
        return Leaf.WORKS_ON_RECORDS
    if change.operation is Operation.ADD:
        if operator.category is not Category.PC:
            return Leaf.TAKES_NO_CONTEXT
        may_help = change.informs is None or not set(change.informs).isdisjoint(operator.cleans)
        return Leaf.NEW_CONTEXT if may_help and Uses.MEASUREMENTS in operator.uses else Leaf.USELESS_CONTEXT
    if change.subject not in operator.cleans + operator.context:
        return Leaf.UNAFFECTED
    if change.operation is Operation.RENAME:
        return Leaf.RENAMED
    if operator.category is Category.PC:
        return Leaf.CLEANED_PROPERTY_GONE if change.subject in operator.cleans else Leaf.CONTEXT_GONE
    return Leaf.PROPERTY_GONE if operator.category is Category.SP else Leaf.CONSTRAINT_GONE
