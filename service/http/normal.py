"""Defines the HTTP routes by which a user declares a fault normal for a column, in all of a stream's sensors."""

import threading
import time
from dataclasses import dataclass, field

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from cleanlane.errors import InputError, quoted, suggest
from cleanlane.faults import FAULT_WORDS
from cleanlane.workspace.folder import set_ignored
from service.errors import UnavailableError
from service.fleet.fleet import Fleet
from service.fleet.listing import SensorFilter
from service.fleet.states import BROKEN
from service.http.sensors import chosen_streams
from service.settings.live import LiveConfig

_PATIENCE_SECONDS = 10  # how long to wait for the service to reload its changed settings
_USERS_OWN = "labelled", "maintenance"


class AlarmKind(BaseModel):
    """A kind of alarm: one fault in one column of a stream, on any sensor."""

    stream: str
    column: str
    fault: str


@dataclass(frozen=True)
class NormalRoutes:
    """The HTTP handlers that list, silence and restore kinds of alarm, by editing a column's `ignore` setting.

    The handlers' docstrings appear in the OpenAPI document.
    """

    config: LiveConfig
    fleet: Fleet
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add_to(self, router: APIRouter) -> None:
        """Add the GET, POST and DELETE routes of `/v1/normal` to a router."""
        for method, handler in (("GET", self.list_normal), ("POST", self.call_normal), ("DELETE", self.undo_normal)):
            router.add_api_route("/v1/normal", handler, methods=[method], tags=["labels"])

    def list_normal(self) -> list[AlarmKind]:
        """List the faults that have been declared normal for a column, and so are not looked for in any sensor."""
        return [
            AlarmKind(stream=name, column=column, fault=fault)
            for name, stream in self.config.workspace.streams.items()
            for column, settings in stream.settings.columns.items()
            for fault in settings.ignore
        ]

    def call_normal(self, alarm: AlarmKind) -> dict[str, int]:
        """Declare a fault normal for a column, so that cleanlane stops looking for that fault in all sensors.

        In the response, `closed` counts the open alarms that this request has ended.
        """
        with self.lock:
            closed = self._count(alarm)
            self._set(alarm, is_ignored=True)
            return {"closed": closed}

    def undo_normal(self, stream: str, column: str, fault: str) -> dict[str, int]:
        """Make cleanlane look again for a fault that had been declared normal for a column.

        In the response, `reopened` counts the alarms that are back at once.
        """
        alarm = AlarmKind(stream=stream, column=column, fault=fault)
        with self.lock:
            before = self._count(alarm)
            self._set(alarm, is_ignored=False)
            return {"reopened": max(self._count(alarm) - before, 0)}

    def _count(self, alarm: AlarmKind) -> int:
        chosen_streams(self.config, alarm.stream)
        faults = [word for word in FAULT_WORDS[1:] if word not in _USERS_OWN]
        if alarm.fault not in faults:
            raise InputError(f"{quoted(alarm.fault)} is no fault that cleanlane finds. {suggest(alarm.fault, faults)}")
        wanted = SensorFilter(
            alarm.stream, column=alarm.column, states=BROKEN, faults=[alarm.fault], sees_past_silence=True
        )
        return self.fleet.find(wanted, 0, 0).total

    def _set(self, alarm: AlarmKind, *, is_ignored: bool) -> None:
        if self.config.refusal:
            raise HTTPException(409, f"{self.config.refusal} Mend the file first.")
        set_ignored(self.config.path, alarm.stream, alarm.column, alarm.fault, is_ignored=is_ignored)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (alarm in self.list_normal()) != is_ignored:
            if time.monotonic() > deadline:
                raise UnavailableError(self.config.refusal or "the setting is saved, but is not in force yet.")
            time.sleep(0.05)
