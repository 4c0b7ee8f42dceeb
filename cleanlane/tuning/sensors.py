"""Learning the health of the sample's sensors, and telling the user which of them were broken."""

from dataclasses import dataclass
from typing import Self

from cleanlane.arrays import Ints
from cleanlane.health.episodes import Episodes
from cleanlane.health.learning import learn_profile
from cleanlane.health.monitor import Monitor
from cleanlane.health.profile import Profile
from cleanlane.health.verdicts import Verdicts
from cleanlane.tables.schema import Readings, Schema
from cleanlane.tables.table import Record, Table
from cleanlane.tuning.report import Section

_EPISODES_SHOWN = 20


@dataclass(frozen=True)
class SampleHealth:
    """A profile, and what it makes of the sample that it was learned from."""

    profile: Profile
    verdicts: Verdicts
    episodes: list[Record]

    @classmethod
    def of(
        cls, stream: str, table: Table, readings: Readings, schema: Schema, earlier: tuple[Profile, Ints] | None
    ) -> Self:
        """`earlier` is for a refit: the tuned profile, and where each of its columns is now."""
        profile = learn_profile(readings, schema)
        profile = profile.with_columns_of(*earlier) if earlier else profile
        judged, episodes = Monitor(profile, len(readings.keys)).advance(readings), Episodes()
        episodes.add(judged, readings, schema)
        return cls(profile, judged.verdicts, episodes.to_records(stream, schema.time_speller(table)))

    def sections(self) -> list[Section]:
        """The table of the worst episodes, in the order that they began; none if no sensor was broken."""
        ranked = sorted(self.episodes, key=lambda episode: (episode["state"] != "bad", -episode["readings"]))
        worst = {id(episode) for episode in ranked[:_EPISODES_SHOWN]}
        rows = [
            [e["key"] or "", e["column"], e["state"], e["fault"], e["start"], e["end"], f"{e['readings']:,}"]
            for e in self.episodes
            if id(e) in worst
        ]
        title = "Sensors that were broken in the sample"
        if len(rows) < len(self.episodes):
            title += f": the worst {len(rows)} of {len(self.episodes):,} episodes (clean --health lists all)"
        return [Section(title, ["sensor", "column", "state", "fault", "from", "to", ">readings"], rows)] if rows else []
