"""Works out how an added, deleted or renamed column affects each operator of a stream.

An operator is one cleaning step at work on one column, or on the columns of one constraint. The decision tree in
`tree.py` gives the answer for each operator.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from cleanlane.evolution.tree import Action, Leaf, decide
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.text_repairs import with_allowed_words
from cleanlane.pipeline.user_rules.repeated_rows import row_steps
from cleanlane.schema.model import Schema
from cleanlane.steps.scope import Category, Operator, Roles
from cleanlane.workspace.state import TunedStream
from cleanlane.workspace.versions import Change


class StreamOperators:
    """Lists the operators of a stream's lanes, and tells what a schema change means for each operator.

    An operator is one cleaning step at work on one column, or on the columns of one constraint. The list is built when
    it is first needed, and is then cached.
    """

    def __init__(self, stream: TunedStream) -> None:
        self.stream = stream

    def actions(self, change: Change) -> Iterator[Action]:
        """Yield the action that a schema change calls for in each operator (one step on one column) of the stream.

        An action is a response such as using the column's new name, or refitting. The actions of the operators that
        clean the changed column come first, so that a search can stop early. The actions of all operators follow, so
        those first ones appear twice. A column that no step cleans is still read by the health tests, the user's checks
        and the output writers. It gets a stand-in operator, so that it too is found after a rename, and is no longer
        expected after a deletion.
        """
        reading = Operator(step="read", category=Category.SP, cleans=(change.subject,))
        for operator in self._by_cleaned_column.get(change.subject, [reading]):
            yield decide(operator, change).action
        for operator in self._all:
            yield decide(operator, change).action

    def steps_by_leaf(self, change: Change) -> dict[Leaf, list[str]]:
        """Return the names of the stream's steps, grouped by how an added, deleted or renamed column affects them.

        Each key is a `Leaf`, which is one outcome of the decision tree for schema changes. A step that works on several
        columns may appear under several leaves. A step is listed as unaffected only if the change affects it in none of
        its columns.
        """
        parts = change.in_effect()
        leaves_by_step: defaultdict[str, set[Leaf]] = defaultdict(set)
        for operator in self._all:
            leaves_by_step[operator.step].update(decide(operator, part) for part in parts)

        steps: defaultdict[Leaf, list[str]] = defaultdict(list)
        for step, leaves in leaves_by_step.items():
            for leaf in (leaves - {Leaf.UNAFFECTED}) or leaves:
                steps[leaf].append(step)
        return dict(sorted(steps.items()))

    @cached_property
    def _all(self) -> list[Operator]:
        return [operator for lane in self.stream.lanes.values() for operator in _operators_of(lane, self.stream.schema)]

    @cached_property
    def _by_cleaned_column(self) -> dict[str, list[Operator]]:
        by_column: dict[str, list[Operator]] = {}
        for operator in self._all:
            if operator.category is not Category.R:
                for name in operator.cleans:
                    by_column.setdefault(name, []).append(operator)
        return by_column


def _operators_of(lane: Lane, schema: Schema) -> list[Operator]:
    """Return the operators of one lane, each of which is one step at work on one column or constraint.

    The list includes the lane's text repairs, and the steps on whole rows that the settings turn on.
    """
    roles = Roles(
        measurements=tuple(column.name for column in schema.measurements),
        texts=tuple(column.name for column in schema.texts),
        key=schema.series_columns,
        time=schema.time.columns if schema.time else (),
    )
    text = with_allowed_words(lane.text, schema)
    text_stages = text.stages if text else ()
    row_stages = [(step, None) for step in row_steps(schema)]
    stages = (*lane.stages, *text_stages, *row_stages)
    return [operator for step, state in stages for operator in step.operators(roles, state)]
