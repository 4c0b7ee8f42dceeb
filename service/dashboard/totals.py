"""Stores named counters over time, for the dashboard's charts.

The sums are kept by the second for an hour, by the minute for a day, and by the quarter of an hour for 30 days.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from service.storage.database import Database

KEPT_SECONDS = {1: 3600, 60: 86_400, 900: 30 * 86_400}  # how long sums are kept, by their step in seconds


class RunningTotals:
    """Named counters over time, which the dashboard's database keeps as sums over 1, 60 and 900 seconds.

    Any thread may use this object.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, time: float, values: Mapping[str, float]) -> None:
        """Add each value to its named counter at `time` (seconds since 1970), and delete the sums that have expired."""
        rows = [(step, time // step * step, *pair) for step in KEPT_SECONDS for pair in values.items() if pair[1]]
        with self._database.write() as transaction:
            transaction.executemany(
                "INSERT INTO totals VALUES (?, ?, ?, ?)"
                " ON CONFLICT (step, time, name) DO UPDATE SET value = value + excluded.value",
                rows,
            )
            old = [(step, time - seconds) for step, seconds in KEPT_SECONDS.items()]
            transaction.executemany("DELETE FROM totals WHERE step = ? AND time < ?", old)

    def grouped(self, step: int, start: float, width: int) -> dict[int, Counter[str]]:
        """Return each counter's sums from `start` on, in periods of `width` seconds, keyed by each period's start.

        `step` chooses the stored resolution to read: 1, 60 or 900 seconds.
        """
        sql = "SELECT time / ? * ?, name, sum(value) FROM totals WHERE step = ? AND time >= ? GROUP BY 1, 2"
        groups: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for time, name, value in self._database.query(sql, width, width, step, start):
            groups[time][name] = value
        return dict(groups)

    def since(self, step: int, start: float) -> Counter[str]:
        """Return the sum of each named counter from the time `start` on, read at the resolution of `step` seconds."""
        sql = "SELECT name, sum(value) FROM totals WHERE step = ? AND time >= ? GROUP BY name"
        return Counter(dict(self._database.query(sql, step, start)))

    def times_with(self, name: str, step: int, start: float = 0, most: int = -1) -> list[int]:
        """Return the latest times at which the counter `name` was added to, oldest first.

        The times are multiples of `step` seconds, and none is before `start`. `most` limits their number, and -1 means
        no limit.
        """
        sql = "SELECT time FROM totals WHERE step = ? AND time >= ? AND name = ? ORDER BY time DESC LIMIT ?"
        return [time for (time,) in reversed(self._database.query(sql, step, start, name, most))]
