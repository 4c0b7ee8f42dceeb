"""What a workspace's data folders hold. A service may be writing to them."""

from pathlib import Path

from cleanlane.errors import InputError
from service.fleet.store import FLEET, FleetStore
from service.storage.database import Database
from service.storage.retained import Retained, retained_in


def stores_of(workspace: Path, data: Path | None) -> list[Retained]:
    """The results of HTTP batches, and those of topics."""
    if not (stores := existing_stores(workspace, data)):
        raise InputError(f"{data or workspace / 'data'} holds no results. Give the data folder of serve as --data.")
    return stores


def existing_stores(workspace: Path, data: Path | None) -> list[Retained]:
    """Return the same stores as `stores_of`, or none if no service has run."""
    return [store for folder in _folders(workspace, data) for store in retained_in(folder)]


def reported_sensors(workspace: Path, data: Path | None, stream: str) -> set[str]:
    """The keys that a service has seen."""
    folders = (folder for folder in _folders(workspace, data) if (folder / FLEET.file).exists())
    stores = (FleetStore(Database(folder, FLEET)) for folder in folders)
    return {key for store in stores for page in store.sightings(stream) for key in page.keys}


def _folders(workspace: Path, data: Path | None) -> list[Path]:
    """Return this data folder, or else every one that `serve` makes by default."""
    return [data] if data else [workspace / "data", *sorted(workspace.glob("data/kafka-*"))]
