"""Builds the part of the tuner's report that says which alarms the health tests will raise in each column.

For each column it gives the physical quantity, the rate of alarms in the sample, and the tests whose limits were
widened or that were turned off.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cleanlane.errors import quoted
from cleanlane.health.fitting.self_check import TEST_NAMES
from cleanlane.health.physics import quantity_of
from cleanlane.health.profile import Profile
from cleanlane.io.table import Record
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.tuning.report.page import ReportSection

_WEEK = 7 * 86400  # seconds
_NAMES_SHOWN = 6


@dataclass(frozen=True)
class Expectation:
    """A record of what to expect from the health tests in one column: the rate of alarms, and the loosened tests.

    The health tests look for lasting faults. A test is loosened if its limits were widened for this column, or if it
    was turned off. `tune --json` prints these fields.
    """

    column: str
    quantity: str
    # The rate in the sample, including alarms for its real faults. It is None if the sample has no time column.
    alarms_per_sensor_week: float | None
    loosened: dict[str, float | None]  # by the test's name, the factor on its limits; None if it is turned off
    is_thin: bool


def expectations(profile: Profile, episodes: Sequence[Record], readings: Readings, schema: Schema) -> list[Expectation]:
    """Return an `Expectation` for each column that the health tests judge, with its rate of alarms and loosened tests.

    A test is loosened if `profile` widens its limits for the column, or turns it off. `episodes` are the lasting faults
    that the tests found in the sample. The rates are computed from them, for each sensor and week.
    """
    alarms = Counter(episode["column"] for episode in episodes if episode["fault"] != "missing")
    sensor_weeks = len(readings) * (profile.interval or 0) / _WEEK
    return [
        Expectation(
            column=column.name,
            quantity=quantity_of(column).name,
            alarms_per_sensor_week=alarms[column.name] / sensor_weeks if sensor_weeks else None,
            loosened={
                name: float(leeway) if np.isfinite(leeway) else None
                for test, name in TEST_NAMES.items()
                if (leeway := traits["leeway"][test]) > 1
            },
            is_thin=bool(traits["is_thin"]),
        )
        for column, traits in zip(schema.numbers, profile.traits, strict=True)
        if traits["is_judged"]
    ]


def section_of(expected: Sequence[Expectation]) -> list[ReportSection]:
    """Return a list with the report's table "Alarms to expect", or an empty list if health judges no column."""
    rows = []
    for one in expected:
        rate = "" if one.alarms_per_sensor_week is None else f"{one.alarms_per_sensor_week:.2g}"
        loosened = (
            f"{name}: {f'{factor:g} times as wide' if factor else 'off'}" for name, factor in one.loosened.items()
        )
        rows.append(
            [one.column, one.quantity, rate, "all, as the sample is thin" if one.is_thin else "; ".join(loosened)]
        )
    title = "Alarms to expect"
    if rates := [one.alarms_per_sensor_week for one in expected if one.alarms_per_sensor_week is not None]:
        title += f": {sum(rates):.2g} for each sensor and week, going by the sample"
    headings = ["column", "quantity", ">alarms for each sensor and week", "tests that were loosened"]
    return [ReportSection(title, headings, rows)] if rows else []


def warning_of_a_thin_sample(expected: Sequence[Expectation]) -> list[str]:
    """Return a list with one warning that names the columns with too few readings to learn what is normal.

    The list is empty if the sample has enough readings of every column.
    """
    if not (thin := [quoted(one.column) for one in expected if one.is_thin]):
        return []
    names = ", ".join(thin[:_NAMES_SHOWN]) + (" and others" if len(thin) > _NAMES_SHOWN else "")
    return [
        f"the sample is too thin to show what is normal for {names}, so only glaring faults are changed there. "
        "Tune again on at least 500 readings that span six hours; a week is better."
    ]
