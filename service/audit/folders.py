"""Finds the stored results and the known sensors in a workspace's data folders.

A running service may be writing to those folders at the same time.
"""

from pathlib import Path

from cleanlane.errors import InputError
from service.fleet.store import FLEET, FleetStore
from service.storage.database import Database
from service.storage.retained import Retained, retained_in


def stores_of(workspace: Path, data: Path | None) -> list[Retained]:
    """Return the result stores in a workspace's data folders, both for HTTP batches and for Kafka topics.

    `data` names one data folder to use in place of the default ones. Raises `InputError` if there is no store.
    """
    if not (stores := existing_stores(workspace, data)):
        raise InputError(f"{data or workspace / 'data'} holds no results. Give the data folder of serve as --data.")
    return stores


def existing_stores(workspace: Path, data: Path | None) -> list[Retained]:
    """Return the result stores in a workspace's data folders, or an empty list if no service has run.

    Unlike `stores_of`, this function does not treat the lack of a store as an error.
    """
    return [store for folder in _folders(workspace, data) for store in retained_in(folder)]


def reported_sensors(workspace: Path, data: Path | None, stream: str) -> set[str]:
    """Return the keys of a stream's sensors that have reported to a service, according to its data folders."""
    folders = (folder for folder in _folders(workspace, data) if (folder / FLEET.file).exists())
    stores = (FleetStore(Database(folder, FLEET)) for folder in folders)
    return {key for store in stores for page in store.sightings(stream) for key in page.keys}


def _folders(workspace: Path, data: Path | None) -> list[Path]:
    """Return the data folders to search: `data` if it is given, or else every folder that `serve` uses by default."""
    return [data] if data else [workspace / "data", *sorted(workspace.glob("data/kafka-*"))]
