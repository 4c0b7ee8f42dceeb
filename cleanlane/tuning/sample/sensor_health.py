"""Learns what is normal for the sample's sensors (their health profile), and reports which of them were broken."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from cleanlane.arrays import Ints
from cleanlane.health.episodes import Episodes
from cleanlane.health.fitting.learning import learn_profile
from cleanlane.health.judgements import Judgements
from cleanlane.health.monitor import Monitor
from cleanlane.health.profile import Profile
from cleanlane.health.reach_back import reach_back
from cleanlane.io.table import Record, Table
from cleanlane.labels.marks import Marks
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.tuning.report.expected_alarms import Expectation, expectations, section_of
from cleanlane.tuning.report.page import ReportSection
from cleanlane.tuning.sample.learning_from_labels import taught_profile

_EPISODES_SHOWN = 20


class EarlierHealth(NamedTuple):
    """The health profile of an already tuned stream, which a refit keeps for the columns that are still there.

    The profile records what is normal for the stream's sensors. A refit is a new tuning after the columns have changed.
    """

    profile: Profile
    current_lines: Ints  # for each of the profile's columns, its index in the new schema; -1 if it is gone


@dataclass(frozen=True)
class SampleHealth:
    """The health profile that was learned from a sample, and the faults that it finds in that same sample.

    The profile records what is normal for the sample's sensors, and the health tests use it to find lasting faults.
    """

    profile: Profile
    judgements: Judgements
    episodes: list[Record]
    expected: list[Expectation]
    lessons: ReportSection | None = None

    @classmethod
    def of(
        cls,
        stream: str,
        table: Table,
        readings: Readings,
        schema: Schema,
        earlier: EarlierHealth | None,
        marks: Marks | None,
    ) -> Self:
        """Learn a health profile from the sample, judge the sample with that profile, and return both results.

        `stream` is the stream's name. A refit passes `earlier`, whose profile is kept for the columns that are still
        there. `marks` are users' verdicts by cell, from which the profile also learns.
        """
        profile, lessons = taught_profile(readings, schema, marks) if marks else (learn_profile(readings, schema), None)
        if earlier:
            profile = profile.with_columns_of(earlier.profile, earlier.current_lines)
        judged = Monitor(profile, len(readings.keys)).advance(readings, schema, marks.recalibrated if marks else None)
        reach_back(judged.judgements, readings, judged.times)
        judgements = (
            marks.as_episodes(judged.judgements, readings.times, schema.interval) if marks else judged.judgements
        )
        episodes = Episodes()
        episodes.add(judgements, judged.times, readings, schema)
        records = episodes.to_records(stream, schema.time_speller(table))
        return cls(profile, judgements, records, expectations(profile, records, readings, schema), lessons)

    def sections(self) -> list[ReportSection]:
        """Return the report's tables on what users' verdicts taught, on alarms to expect, and on broken sensors.

        A table that would be empty is left out.
        """
        return [*([self.lessons] if self.lessons else []), *section_of(self.expected), *self._worst_episodes()]

    def _worst_episodes(self) -> list[ReportSection]:
        """Return a list with the report's table of the sample's 20 worst lasting faults, in the order they began.

        A fault that is flagged `bad` counts as worse than one flagged `suspect`. With equal flags, the longer is worse.
        The list is empty if no sensor was broken.
        """
        if not self.episodes:
            return []

        def bad_and_long_first(number: int) -> tuple[bool, int]:
            episode = self.episodes[number]
            return episode["state"] != "bad", -episode["readings"]

        worst = sorted(range(len(self.episodes)), key=bad_and_long_first)[:_EPISODES_SHOWN]
        rows = []
        for number in sorted(worst):
            episode = self.episodes[number]
            described = [episode[field] for field in ("column", "state", "fault", "start", "end")]
            rows.append([episode["key"] or "", *described, f"{episode['readings']:,}"])
        title = "Sensors that were broken in the sample"
        if len(rows) < len(self.episodes):
            title += f": the worst {len(rows)} of {len(self.episodes):,} episodes (clean --health lists all)"
        return [ReportSection(title, ["sensor", "column", "state", "fault", "from", "to", ">readings"], rows)]
