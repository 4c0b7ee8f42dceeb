"""Builds the change log of a batch whose stream has no tuning yet."""

from dataclasses import replace

import numpy as np

from cleanlane.faults import Fault, Flag
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

_CAUSE = "health", "outside what its quantity can be; left as it came, as its stream is still being learned"


def untuned_log(readings: Readings, schema: Schema, model: str) -> Changes:
    """Return the change log of a batch whose stream has no tuning yet, in which no value is changed.

    Every cell is `unchecked`, except that a number outside its column's range is `bad`.
    """
    column, row = np.nonzero(np.isnan(readings.values) & ~np.isnan(readings.as_sent))
    return replace(
        Changes.none(),
        names=[column.name for column in schema.numbers],
        causes=[_CAUSE],
        row=row,
        column=column,
        old=readings.as_sent[column, row],
        new=np.full(len(row), np.nan),
        cause=np.zeros(len(row), np.int64),
        confidence=np.full(len(row), np.nan),
        applied=np.zeros(len(row), bool),
        flag=np.full(len(row), Flag.BAD, np.uint8),
        fault=np.full(len(row), Fault.OUT_OF_RANGE, np.uint8),
        unchecked=np.packbits(np.ones(readings.values.size, bool)).tobytes(),
        model=model,
    )
