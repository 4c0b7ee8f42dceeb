"""A lane's repairs to text. They need no history, and never empty a cell: where a step would, it is only flagged."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.io.table import Table
from cleanlane.schema.model import Schema
from cleanlane.steps import OutsideSet, TextStep
from cleanlane.steps.texts import MISSING, Texts, Words

NOT_SET = -1  # in place of a step's position
TextStages: TypeAlias = tuple[tuple[TextStep[Any], Any], ...]


@dataclass(frozen=True)
class TextRepairs:
    """Fitted steps, and for each the share of its repairs that were right."""

    stages: TextStages
    confidence: Floats


def with_allowed_words(tuned: TextRepairs | None, schema: Schema) -> TextRepairs | None:
    """The tuned steps, and after them the user's sets of allowed words."""
    allowed = tuple((column.name, *column.allowed) for column in schema.texts if column.allowed)
    if not allowed:
        return tuned
    stages, confidence = (tuned.stages, tuned.confidence) if tuned else ((), np.empty(0))
    return TextRepairs((*stages, (OutsideSet(allowed), None)), np.append(confidence, np.nan))


def read_texts(table: Table, schema: Schema) -> Texts:
    """The columns of text that the table has, by the schema's names."""
    names = schema.locate(table)
    return {
        column.name: Words.read(table.column(names[column.name])) for column in schema.texts if column.name in names
    }


def run_text_steps(stages: TextStages, given: Texts) -> tuple[Texts, dict[str, Ints]]:
    """The text after the steps, and for each cell the step that gave it another word, or else `NOT_SET`."""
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
