"""Decides what one schema change means for one operator, which is a cleaning step at work on a column.

The decision tree is that of Kramer, Restat and Störl, "Evolving Gracefully". `decide` returns a leaf of the tree, and
each leaf has one action. `adaptation.py` carries the actions out.
"""

from enum import Enum, IntEnum, auto
from typing import NamedTuple

from cleanlane.steps.scope import Category, Operator, Uses
from cleanlane.workspace.versions import Change, Operation


class Action(Enum):
    """The response that a schema change requires of one operator, which is a cleaning step at work on a column."""

    NOTHING = auto()
    ALIAS = auto()  # look the column up under its new name
    STOP = auto()  # no longer expect the column, so that it is neither added back nor filled
    FIT_NEW_COLUMN = auto()  # leave the operator as it is; a refit gives the new column operators of its own
    REFIT = auto()  # fit the operator again, on the context that there is now

    @property
    def needs_refit(self) -> bool:
        """True if this action can be carried out only by refitting the lanes. Other actions take effect at once."""
        return self in (Action.FIT_NEW_COLUMN, Action.REFIT)


class Leaf(IntEnum):
    """The ten outcomes of the decision tree that says what a schema change means for a cleaning step.

    The leaves are numbered as in Figure 6 of Kramer, Restat and Störl, "Evolving Gracefully". In the names, a property
    is a column, and context means the columns that a step reads but does not clean.
    """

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
    def action(self) -> Action:
        """The action that adapts a cleaning step to a schema change which leads to this leaf of the decision tree."""
        return _RULES[self].action

    @property
    def effect(self) -> str:
        """The phrase that `cleanlane schema` shows for what happens to a cleaning step which reaches this leaf."""
        return _RULES[self].effect

    @property
    def is_robust(self) -> bool:
        """True if a cleaning step that reaches this leaf needs no adapting itself: neither an alias nor a refit.

        The paper "Evolving Gracefully" calls such a step robust to the schema change.
        """
        return self.action not in (Action.ALIAS, Action.REFIT)


class _Rule(NamedTuple):
    """The consequence of one leaf of the decision tree: the action to take, and the phrase that users see."""

    action: Action
    effect: str


_RULES = {
    Leaf.WORKS_ON_RECORDS: _Rule(Action.NOTHING, "works on whole rows, so is not affected"),
    Leaf.UNAFFECTED: _Rule(Action.NOTHING, "not affected"),
    Leaf.TAKES_NO_CONTEXT: _Rule(Action.FIT_NEW_COLUMN, "takes no context, so is not affected"),
    Leaf.USELESS_CONTEXT: _Rule(Action.FIT_NEW_COLUMN, "has no use for the new column"),
    Leaf.NEW_CONTEXT: _Rule(Action.REFIT, "takes the new column as context where a refit shows that F improves"),
    Leaf.RENAMED: _Rule(Action.ALIAS, "follows the new name"),
    Leaf.PROPERTY_GONE: _Rule(Action.STOP, "stops for the deleted column"),
    Leaf.CONSTRAINT_GONE: _Rule(Action.STOP, "drops the rules that need the deleted column"),
    Leaf.CLEANED_PROPERTY_GONE: _Rule(Action.STOP, "stops for the deleted column"),
    Leaf.CONTEXT_GONE: _Rule(Action.REFIT, "falls back on the context that is left, then is refitted"),
}


def decide(operator: Operator, change: Change) -> Leaf:
    """Return the leaf of the decision tree that says what a schema change means for one operator.

    An operator is one cleaning step at work on a column. Operators know a column by the workspace's name, which
    `Change.subject` gives.
    """
    if operator.category is Category.R:
        return Leaf.WORKS_ON_RECORDS
    if change.operation is Operation.ADD:
        return _for_added_column(operator, change)
    if change.subject not in operator.cleans and change.subject not in operator.context:
        return Leaf.UNAFFECTED
    if change.operation is Operation.RENAME:
        return Leaf.RENAMED
    return _for_deleted_column(operator, change)


def _for_added_column(operator: Operator, change: Change) -> Leaf:
    if operator.category is not Category.PC:
        return Leaf.TAKES_NO_CONTEXT
    # Until a refit has tried the new column, it may help with any other.
    may_help = change.informs is None or not set(change.informs).isdisjoint(operator.cleans)
    return Leaf.NEW_CONTEXT if may_help and Uses.MEASUREMENTS in operator.uses else Leaf.USELESS_CONTEXT


def _for_deleted_column(operator: Operator, change: Change) -> Leaf:
    if operator.category is Category.SP:
        return Leaf.PROPERTY_GONE
    if operator.category is Category.MP:
        return Leaf.CONSTRAINT_GONE
    return Leaf.CLEANED_PROPERTY_GONE if change.subject in operator.cleans else Leaf.CONTEXT_GONE
