"""Defines the HTTP routes that export the devices that need attention, their faults, and the stored readings."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastapi import APIRouter, HTTPException, Query, Response

from cleanlane.errors import quoted, suggest
from cleanlane.io.cells.times import TimeFormat
from cleanlane.labels.label import FOREVER
from cleanlane.labels.periods import seconds_of
from service.dashboard.archive import Archive
from service.dashboard.export import Wanted, exported
from service.dashboard.review import verdict_on
from service.fleet.fleet import Fleet
from service.fleet.states import iso_time
from service.http.sensors import chosen_streams
from service.http.tables import WantsCsv, in_pieces, table_answer
from service.settings.labels import LiveLabels
from service.settings.live import LiveConfig

Moment = Annotated[str | None, Query(description="A time of readings, in ISO 8601. Without an offset it is in UTC.")]

_READING_FIELDS = "stream", "key", "column", "time", "raw", "value", "flag", "reason"
_EPISODE_FIELDS = "stream", "key", "column", "state", "fault", "start", "end", "ongoing", "verdict"
_WORK_FIELDS = "stream", "key", "state", "columns", "cause", "since", "last_seen"
_ANY_TIME = TimeFormat(("time",))


@dataclass(frozen=True)
class ExportRoutes:
    """The HTTP handlers that export the devices that need attention, their faults, and the stored readings.

    Each table comes as JSON or CSV. The faults are listed as episodes, each of which is one lasting fault of a sensor's
    column, or one silence of a sensor. The handlers' docstrings appear in the OpenAPI document.
    """

    config: LiveConfig
    labels: LiveLabels
    fleet: Fleet
    archive: Archive

    def add_to(self, router: APIRouter) -> None:
        """Add the routes `/v1/work`, `/v1/episodes` and `/v1/readings` to a router."""
        router.add_api_route("/v1/work", self.list_work, tags=["exports"])
        router.add_api_route("/v1/episodes", self.list_episodes, tags=["exports"])
        router.add_api_route("/v1/readings", self.list_readings, tags=["exports"])

    def list_work(self, as_csv: WantsCsv) -> Response:
        """List each device that needs attention, the most urgent first.

        The response is JSON, or CSV if the `Accept` header or `format` asks for CSV.
        """
        records = (
            {
                "stream": entry.stream,
                "key": entry.key or None,
                "state": entry.state,
                "columns": ", ".join(f"{one.column} ({one.fault})" for one in entry.columns),
                "cause": entry.cause,
                "since": None if entry.since is None else iso_time(entry.since),
                "last_seen": iso_time(entry.last_seen),
            }
            for entry in self.fleet.work_list(0, sys.maxsize).entries
        )
        return table_answer("work", _WORK_FIELDS, in_pieces(records), as_csv=as_csv)

    def list_episodes(
        self,
        as_csv: WantsCsv,
        *,
        stream: str | None = None,
        key: str | None = None,
        column: str | None = None,
        start: Moment = None,
        end: Moment = None,
    ) -> Response:
        """List the sensors' lasting faults and silences that overlap the period from `start` to `end`.

        The response is JSON, or CSV if the `Accept` header or `format` asks for CSV.
        """
        first, last = _period(start, end)
        streams = chosen_streams(self.config, stream)
        records = (record for name in streams for record in self._episodes(Wanted(name, key, column, first, last)))
        return table_answer("episodes", _EPISODE_FIELDS, in_pieces(records), as_csv=as_csv)

    def list_readings(
        self,
        as_csv: WantsCsv,
        *,
        stream: str | None = None,
        key: str | None = None,
        column: str | None = None,
        start: Moment = None,
        end: Moment = None,
    ) -> Response:
        """List the stored numeric values, one to a row, each with its raw value, cleaned value, flag and reason.

        The response is JSON, or CSV if the `Accept` header or `format` asks for CSV.
        """
        first, last = _period(start, end)
        streams = chosen_streams(self.config, stream)
        known = sorted({one for name in streams for one in self._columns_of(name)})
        if column is not None and column not in known:
            raise HTTPException(404, f"there is no column of numbers {quoted(column)}. {suggest(column, known)}")
        has_times = {name: self.config.workspace.streams[name].schema.time is not None for name in streams}
        pieces = (
            _as_users_read_it(piece)
            for name in streams
            for piece in exported(self.archive, Wanted(name, key, column, first, last), has_times=has_times[name])
        )
        return table_answer("readings", _READING_FIELDS, pieces, as_csv=as_csv)

    def _columns_of(self, stream: str) -> set[str]:
        return {*self.config.workspace.streams[stream].schema.number_names, *self.fleet.columns(stream)}

    def _episodes(self, wanted: Wanted) -> Iterator[dict[str, object]]:
        labels, schema = self.labels.of(wanted.stream), self.config.workspace.streams[wanted.stream].schema
        for key, column, episode in self.fleet.every_episode(wanted.stream, wanted.key):
            overlaps = episode.start <= wanted.end and (episode.end is None or episode.end >= wanted.start)
            if overlaps and wanted.column in (None, column):
                yield {
                    "stream": wanted.stream,
                    "key": key or None,
                    "column": column or None,
                    "state": episode.state,
                    "fault": episode.fault,
                    "start": iso_time(episode.start),
                    "end": None if episode.end is None else iso_time(episode.end),
                    "ongoing": episode.end is None,
                    "verdict": verdict_on(self.fleet.as_doubt(wanted.stream, key, column, episode), labels, schema),
                }


def _period(start: str | None, end: str | None) -> tuple[float, float]:
    return (
        seconds_of(start, "start", _ANY_TIME) if start else -FOREVER,
        seconds_of(end, "end", _ANY_TIME, ends_a_day=True) if end else FOREVER,
    )


def _as_users_read_it(values: pa.Table) -> pa.Table:
    """Return a table of exported values with its times as ISO 8601 text, and with null in place of an empty key."""
    seconds, index = np.unique(values["time"].to_numpy(), return_inverse=True)
    times = pa.array(map(iso_time, seconds.tolist()), pa.string()).take(index)
    keys = pc.if_else(pc.equal(values["key"], ""), None, values["key"])
    return pa.table({field: values[field] for field in _READING_FIELDS} | {"time": times, "key": keys})
