"""Builds the change log of a batch's text columns."""

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.faults import Fault, Flag
from cleanlane.io.table import Table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.text_repairs import NOT_SET, TextRepairs, read_texts, run_text_steps
from cleanlane.schema.model import Schema
from cleanlane.steps.texts import MISSING, Words


def log_of_text(repairs: TextRepairs, table: Table, schema: Schema) -> Changes:
    """Run a lane's text steps on a batch, and return the log of what they change or flag.

    The steps can read the key columns, but a key is never changed.
    """
    given = read_texts(table, schema)
    after, set_by = run_text_steps(repairs.stages, given)
    for column in schema.texts:
        if column.allowed and column.name in given:
            # A word outside the allowed set is logged too, under the step that `with_allowed_words` put last.
            is_emptied = (after[column.name].codes == MISSING) & (given[column.name].codes != MISSING)
            set_by[column.name][is_emptied] = len(repairs.stages) - 1

    columns = [c for c in schema.texts if c.name in given and c.clean and c.name not in schema.key_columns]
    steps = np.array([set_by[column.name] for column in columns], dtype=np.int64).reshape(len(columns), len(table))
    line, row = np.nonzero(steps != NOT_SET)
    words: list[str] = []
    old = np.empty(len(row))
    new = np.empty(len(row))
    applied = np.empty(len(row), dtype=bool)
    for number, column in enumerate(columns):
        own = line == number
        old[own] = _add_words(words, given[column.name], row[own])
        new[own] = _add_words(words, after[column.name], row[own])
        applied[own] = ~np.isnan(new[own]) & schema.repairs(column)

    own_names = schema.locate(table)
    cause = steps[line, row]
    flag = np.where(applied, Flag.REPAIRED, np.where(np.isnan(old), Flag.MISSING, Flag.SUSPECT))
    return Changes(
        names=[own_names[column.name] for column in columns],
        causes=[(step.name, step.reason) for step, _ in repairs.stages],
        row=row.copy(),  # `nonzero` gives strided views
        column=line.copy(),
        old=old,
        new=new,
        cause=cause,
        confidence=repairs.confidence[cause],
        applied=applied,
        flag=flag.astype(np.uint8),
        fault=np.full(len(row), Fault.TEXT, dtype=np.uint8),
        unrepaired=0,
        words=words,
        text_columns=len(columns),
    )


def _add_words(words: list[str], column: Words, rows: Ints) -> Floats:
    """Append the distinct words in some rows of a column to `words`, and return each row's index in that list.

    The index is NaN for an empty cell.
    """
    used, place = np.unique(column.codes[rows], return_inverse=True)
    positions = np.where(used[place] == MISSING, np.nan, len(words) + place)
    words.extend("" if code == MISSING else column.words[code] for code in used.tolist())
    return positions
