"""Finds the rows of a series that break a user's check, or a limit on the rate of change."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.schema.checks import Check, Row
from cleanlane.schema.model import Schema
from cleanlane.steps.series import Timeline

TOO_FAST = "changes faster than its max_rate"
_LONGEST_EXCURSION = 3  # readings
_TOLERANCE = 1e-9  # relative


@dataclass(frozen=True)
class RateLimit:
    """A column's `max_rate` setting, in the form of a check that makes a cell suspect if it changes too fast.

    `usual` is the column's limit, and `of_sensors` has the limits of single sensors by key. Both are in the column's
    unit per second.
    """

    column: str
    usual: float | None
    of_sensors: dict[str, float]
    drops = False
    blanks = False
    reason = TOO_FAST

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the rule reads, which is only the rate-limited column."""
        return [self.column]

    looks_back_at = columns

    def is_broken(self, row: Row) -> Mask:
        """Return a mask of the rows whose value has changed faster than the limit since the previous reading.

        Two readings with the same time have no rate, and so never break the limit.
        """
        limits = np.full(len(row.seconds), np.inf if self.usual is None else self.usual)
        for key, limit in self.of_sensors.items():
            limits[row.is_of([key])] = limit
        change = np.abs(row.now[self.column] - row.previous[self.column])
        return change > limits * np.where(row.seconds > 0, row.seconds, np.nan) * (1 + _TOLERANCE)


Rule: TypeAlias = Check | RateLimit


def rules_of(schema: Schema, keys: Collection[str]) -> list[Rule]:
    """Return the user's checks and rate limits that apply to a batch with the sensors `keys`.

    A check is left out if any of its columns is not among the schema's numeric columns.
    """
    rules: list[Rule] = [check for check in schema.checks if set(check.columns) <= schema.number_names]
    sensors = [own for key in keys for own in schema.sensors_by_key.get(key, ())] if schema.rate_limited else []
    for column in schema.rate_limited:
        limits = {own.key: own.max_rate for own in sensors if own.column == column.name and own.max_rate is not None}
        rules.append(RateLimit(column.name, column.max_rate, limits))
    return rules


def breaches(rule: Rule, values: dict[str, Floats], timeline: Timeline) -> Mask:
    """Return a mask of the rows that break a check or a rate limit.

    `values` has the rule's columns by name.

    The reading after a spike is far from the spike, but is no breach. It is compared with the reading before the spike
    instead.
    """
    key_positions = {key: position for position, key in enumerate(timeline.keys)}

    def is_broken(rows: Ints, earlier: Ints) -> Mask:
        def is_of(keys: Collection[str]) -> Mask:
            return np.isin(timeline.key_of_row[rows], [key_positions.get(key, -1) for key in keys])

        now = {name: line[rows] for name, line in values.items()}
        previous = {name: np.where(earlier < 0, np.nan, values[name][earlier]) for name in rule.looks_back_at}
        seconds = np.where(earlier < 0, np.nan, timeline.times[rows] - timeline.times[earlier])
        return rule.is_broken(Row(now, previous, seconds, is_of))

    rows = np.arange(len(timeline.times))
    if not rule.looks_back_at:
        return is_broken(rows, np.full(len(rows), -1))
    is_known = ~np.isnan([values[name] for name in rule.looks_back_at]).any(axis=0)
    earlier = np.append(-1, np.maximum.accumulate(np.where(is_known, rows, -1))[:-1])
    earlier[(earlier >= 0) & (timeline.key_of_row[earlier] != timeline.key_of_row)] = -1
    found = is_broken(rows, earlier)

    left_at = -1  # the last breach that nothing has come back from
    for row in np.flatnonzero(found).tolist():
        may_return = left_at >= timeline.first[row] and row - left_at <= _LONGEST_EXCURSION
        if may_return and not is_broken(rows[[row]], earlier[[left_at]])[0]:
            found[row] = False
            left_at = -1
        else:
            left_at = row
    return found
