"""Telling the user what health will do in each column: its quantity, the tests that were loosened, and its alarms."""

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
    """What to expect of one column. `tune --json` prints these fields."""

    column: str
    quantity: str
    alarms_per_sensor_week: float | None  # as in the sample, its real faults included; None if it has no time
    loosened: dict[str, float | None]  # by the test's name, the factor on its limits; None if it is turned off
    is_thin: bool


def expectations(profile: Profile, episodes: Sequence[Record], readings: Readings, schema: Schema) -> list[Expectation]:
    """An entry for each column that health judges. `episodes` are those of the sample."""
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
    """The report's table of the expectations; none if no column is judged."""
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
    """One warning that names the columns of which the sample has too little; or none."""
    if not (thin := [quoted(one.column) for one in expected if one.is_thin]):
        return []
    names = ", ".join(thin[:_NAMES_SHOWN]) + (" and others" if len(thin) > _NAMES_SHOWN else "")
    return [
        f"the sample is too thin to show what is normal for {names}, so only glaring faults are changed there. "
        "Tune again on at least 500 readings that span six hours; a week is better."
    ]
