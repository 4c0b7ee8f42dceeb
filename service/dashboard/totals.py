"""Sums over time, under names. They are kept by the second, and for longer by the minute and the quarter of an hour."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from service.storage.database import Database

KEPT_SECONDS = {1: 3600, 60: 86_400, 900: 30 * 86_400}  # by step


class RunningTotals:
    """Any thread may use it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, time: float, values: Mapping[str, float]) -> None:
        """Count them at this time, and drop what is too old."""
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
        """The sums from a time on, in groups of `width` seconds, by each group's start."""
        sql = "SELECT time / ? * ?, name, sum(value) FROM totals WHERE step = ? AND time >= ? GROUP BY 1, 2"
        groups: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for time, name, value in self._database.query(sql, width, width, step, start):
            groups[time][name] = value
        return dict(groups)

    def since(self, step: int, start: float) -> Counter[str]:
        """The sums from a time on."""
        sql = "SELECT name, sum(value) FROM totals WHERE step = ? AND time >= ? GROUP BY name"
        return Counter(dict(self._database.query(sql, step, start)))

    def times_with(self, name: str, step: int, start: float = 0, most: int = -1) -> list[int]:
        """The last times at which something was counted under a name, oldest first."""
        sql = "SELECT time FROM totals WHERE step = ? AND time >= ? AND name = ? ORDER BY time DESC LIMIT ?"
        return [time for (time,) in reversed(self._database.query(sql, step, start, name, most))]
