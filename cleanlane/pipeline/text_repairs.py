"""Runs a lane's repairs to text columns.

Text repairs need no history, and never empty a cell. A cell that a step would empty is only flagged.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.table import Table
from cleanlane.schema.model import Schema
from cleanlane.steps import OutsideSet, TextStep
from cleanlane.steps.texts import MISSING, Texts, Words

NOT_SET = -1  # stands for a step's index, where no step has changed the cell
TextStages: TypeAlias = tuple[tuple[TextStep[Any], Any], ...]


@dataclass(frozen=True)
class TextRepairs:
    """A lane's fitted steps for text columns, with the share of each step's repairs that were right."""

    stages: TextStages
    confidence: Floats


def with_allowed_words(tuned: TextRepairs | None, schema: Schema) -> TextRepairs | None:
    """Return the tuned text steps, followed by a step that enforces the user's sets of allowed words.

    If no column has such a set, `tuned` is returned as it is, and may be None.
    """
    allowed = tuple((column.name, *column.allowed) for column in schema.texts if column.allowed)
    if not allowed:
        return tuned
    stages, confidence = (tuned.stages, tuned.confidence) if tuned else ((), np.empty(0))
    return TextRepairs((*stages, (OutsideSet(allowed), None)), np.append(confidence, np.nan))


def read_texts(table: Table, schema: Schema) -> Texts:
    """Return the schema's text columns that the table has, as `Words` under the schema's column names."""
    names = schema.locate(table)
    return {
        column.name: Words.read(table.column(names[column.name])) for column in schema.texts if column.name in names
    }


def run_text_steps(stages: TextStages, given: Texts) -> tuple[Texts, dict[str, Ints]]:
    """Run the text steps in order, and return the resulting text and the step that changed each cell.

    The second result has an array for each column. Its entries are the index of the last step that gave the cell
    another word, or `NOT_SET` if the cell ends up unchanged or empty.
    """
    texts = dict(given)
    set_by = {name: np.full(len(column.codes), NOT_SET) for name, column in given.items()}
    for place, (step, state) in enumerate(stages):
        for name, column in step.apply(texts, state).items():
            set_by[name][texts[name].differs(column)] = place
            texts[name] = column
    for name, column in texts.items():
        changed = given[name].differs(column)
        is_repair = np.zeros(len(column.codes), dtype=bool)
        is_repair[changed] = column.codes[changed] != MISSING
        set_by[name][~is_repair] = NOT_SET
    return texts, set_by
