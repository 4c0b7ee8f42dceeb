"""Orders lasting faults (episodes) for a user to review, and finds those that already have a user's verdict."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cleanlane.labels.label import Labels, Verdict

# The faults that a real event can look like, the most easily first. A flat line looks like none.
_BY_DOUBT = ("drift", "out_of_step", "offset", "noisy", "attenuated", "intermittent", "gain", "out_of_range", "probe")
_ALIKE_IN_A_ROUND = 2  # so many verdicts on one kind of alarm are enough for `tune` to learn from
_SETTLED_SHARE = 0.5  # the share of an episode's duration that a label must cover to settle it
_ROUNDING = 1e-3  # seconds by which a verdict's time may have been rounded


class Doubt(NamedTuple):
    """One lasting fault that health has found (an episode), in the form in which it is offered to a user for a verdict.

    `start` and `end` are in seconds since 1970.
    """

    stream: str
    key: str
    column: str
    start: float
    end: float  # for an ongoing episode, the time of its last reading so far
    state: str
    fault: str


def settling_verdict(episode: Doubt, labels: Labels) -> Verdict | None:
    """Return the verdict that a user has already given on a lasting fault (an episode), or None if there is none.

    A label counts if it covers the episode's start, or at least half of its duration. A recalibration only has to
    overlap it. Covering the start is enough, so that an ongoing episode keeps its verdict as it grows.
    """
    for label in labels.bearing_on([episode.key], episode.start, episode.end):
        if label.is_about(episode.key, episode.column):
            overlap = min(label.end, episode.end) - max(label.start, episode.start)
            is_at_its_start = label.start <= episode.start + _ROUNDING or label.verdict is Verdict.RECALIBRATED
            if overlap >= (0 if is_at_its_start else _SETTLED_SHARE * (episode.end - episode.start)):
                return label.verdict
    return None


def least_sure_first(episodes: Iterable[Doubt]) -> list[Doubt]:
    """Return lasting faults (episodes) in the order in which a user should review them, the most doubtful first.

    Episodes flagged suspect come before those flagged bad. Within each flag, the episodes are grouped by stream, column
    and fault. The two longest of every group come first, then the next two, so that the top of the list has many kinds
    of alarm. Ties go to the fault that a real event resembles most easily.
    """
    seen: Counter[tuple[str, ...]] = Counter()
    ranks = {}
    for episode in sorted(episodes, key=lambda episode: episode.start - episode.end):
        kind = episode.stream, episode.column, episode.fault, episode.state
        doubt = _BY_DOUBT.index(episode.fault) if episode.fault in _BY_DOUBT else len(_BY_DOUBT)
        ranks[episode] = episode.state != "suspect", seen[kind] // _ALIKE_IN_A_ROUND, doubt
        seen[kind] += 1
    return sorted(ranks, key=ranks.__getitem__)
