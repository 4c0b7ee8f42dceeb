"""Finds the rows that repeat earlier rows, where the user's settings ask for such rows to be dropped."""

import numpy as np

from cleanlane.arrays import Ints
from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Remark
from cleanlane.schema.model import Schema, match_names
from cleanlane.steps.constraints import DropDuplicates, DropNotUnique, RowStep
from cleanlane.steps.texts import Words


def row_steps(schema: Schema) -> list[RowStep]:
    """Return the row-dropping steps that the settings `drop_duplicates` and `unique` turn on."""
    steps: list[RowStep] = []
    if schema.drop_duplicates:
        steps.append(DropDuplicates())
    if schema.unique:
        steps.append(DropNotUnique(schema.unique))
    return steps


def repeated_rows(table: Table, schema: Schema, sent_before: Ints | None = None) -> list[Remark]:
    """Return a remark for each row that repeats an earlier one, with the first reason that applies to the row.

    A remark is a log entry about a whole row. It drops the row, or only flags it under `flag_only`. `sent_before` has
    the indexes of the rows that earlier batches already brought.
    """
    steps = row_steps(schema)
    if not steps:
        return []
    names = {theirs: ours for ours, theirs in (match_names(schema.unique, table.names) | schema.locate(table)).items()}
    texts = {names.get(name, name): Words.read(table.column(name)) for name in table.names}
    found = {row: step for step in reversed(steps) for row in np.flatnonzero(step.dropped(texts)).tolist()}
    if schema.drop_duplicates and sent_before is not None:
        found |= dict.fromkeys(sent_before.tolist(), steps[0])
    return [Remark(row, step.name, step.reason, is_dropped=not schema.flag_only) for row, step in sorted(found.items())]
