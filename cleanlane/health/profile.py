"""Defines `Profile`, which holds what health has learned from a tuning sample."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.health.learned_from_labels import Lessons
from cleanlane.health.records import ALONE, COLUMN_NORMS, FLAT, Records

_TWIN_WEIGHT = 0.4  # the least regression weight that makes another column a column's twin


@dataclass(frozen=True)
class Profile:
    """A record of what is normal in a stream: each column's traits, and each sensor's habits in each column.

    Traits hold for all sensors, such as a column's resolution and resting values. Habits are one sensor's level, range
    and limits. The columns are those of `Schema.numbers`.
    """

    traits: Records
    keys: list[str]
    habits: Records  # [key, column], with one more row at the end for the typical sensor
    interval: float | None  # the usual seconds between two readings; None where the stream has no time
    has_frames: bool = False  # whether lanes were tuned with some of these sensors moved to the usual level and scale
    lessons: Lessons | None = None

    @cached_property
    def positions(self) -> dict[str, int]:
        """A mapping from each sensor's key to its row in `habits`."""
        return {key: position for position, key in enumerate(self.keys)}

    @property
    def usual(self) -> Records:
        """The `HABITS` record of each column's typical sensor.

        A sensor that the sample lacks starts from these.
        """
        return self.habits[-1]

    @cached_property
    def is_measurement(self) -> Mask:
        """A mask of the columns that hold ordinary measurements, leaving out angles and those with no sample data."""
        return self.traits["is_judged"] & ~self.traits["is_angle"]

    def norms(self, physics: Records) -> Records:
        """Return a `COLUMN_NORMS` record for each column, with its normal range, spread and size of change.

        A lane uses the records to decide whether a value that its steps doubt is really a fault. `physics` has each
        column's `PHYSICS` record, which says what the measured quantity can do.
        """
        norms = np.zeros(len(self.traits), COLUMN_NORMS)
        for name in ("low", "high", "scale", "step", "flat_limit"):
            norms[name] = self.usual[name]
        for name in ("is_thin", "resolution", "usual_blank", "wraps_at", "leap_limit"):
            norms[name] = self.traits[name]
        # Where the usual sensor has been calm, the others show how far the column goes.
        is_peer = (self.habits["low"] <= self.usual["level"]) & (self.usual["level"] <= self.habits["high"])
        norms["low"] = np.where(is_peer, self.habits["low"], norms["low"]).min(axis=0)
        norms["high"] = np.where(is_peer, self.habits["high"], norms["high"]).max(axis=0)
        norms["flat_limit"] *= self.traits["leeway"][:, FLAT]
        norms["rests"] = np.column_stack([self.traits["rests"], np.where(physics["rests"], 0, np.nan)])
        norms["switches"] = physics["switches"] | self.traits["is_at_rest"]
        weights = np.abs(self.traits["weights"][:, ALONE])
        closest = np.take_along_axis(self.traits["partners"], weights.argmax(axis=1)[:, None], axis=1)[:, 0]
        norms["twin"] = np.where(weights.max(axis=1) >= _TWIN_WEIGHT, closest + 1, 0)
        return norms

    def with_columns_of(self, earlier: "Profile", lines: Ints) -> "Profile":
        """Return this profile with an earlier profile's traits and habits for the columns that survive a schema change.

        The earlier profile was learned from far more rows. `lines` has each earlier column's index in this profile, or
        -1 if the column is gone. A column that was predicted from a column that is gone loses its regressions.
        """
        stays = lines >= 0
        kept = earlier.traits[stays]
        partners = lines[kept["partners"]]
        has_lost_a_partner = ((partners < 0)[:, None] & (kept["weights"] != 0)).any(axis=(1, 2))
        kept["partners"] = np.maximum(partners, 0)
        kept["partner_count"][has_lost_a_partner] = 0
        kept["apart_limit"][has_lost_a_partner] = kept["astray_limit"][has_lost_a_partner] = np.inf
        traits = self.traits.copy()
        traits[lines[stays]] = kept
        habits = self.habits[[*(self.positions.get(key, -1) for key in earlier.keys), -1]]
        habits[:, lines[stays]] = earlier.habits[:, stays]
        lessons = earlier.lessons and earlier.lessons.moved(lines, len(traits))
        return replace(
            self, traits=traits, keys=earlier.keys, habits=habits, has_frames=earlier.has_frames, lessons=lessons
        )
