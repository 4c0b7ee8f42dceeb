"""What a workspace's data folders hold. A service may be writing to them."""

from pathlib import Path

from cleanlane.errors import InputError
from service.fleet.store import FLEET, FleetStore
from service.storage.database import BATCHES, TOPIC_RESULTS, Database, Layout
from service.storage.results import ResultStore
from service.storage.retained import Retained


def stores_of(workspace: Path, data: Path | None) -> list[Retained]:
    """The results of HTTP batches, and those of topics."""
    if not (stores := existing_stores(workspace, data)):
        raise InputError(f"{data or workspace / 'data'} holds no results. Give the data folder of serve as --data.")
    return stores


def existing_stores(workspace: Path, data: Path | None) -> list[Retained]:
    """Return the same stores as `stores_of`, or none if no service has run."""
    databases = [*_databases(workspace, data, BATCHES), *_databases(workspace, data, TOPIC_RESULTS)]
    return [Retained(ResultStore(database)) for database in databases]


def reported_sensors(workspace: Path, data: Path | None, stream: str) -> set[str]:
    """The keys that a service has seen."""
    stores = map(FleetStore, _databases(workspace, data, FLEET))
    return {key for store in stores for page in store.sightings(stream) for key in page.keys}


def _databases(workspace: Path, data: Path | None, layout: Layout) -> list[Database]:
    """That of this data folder, or else of every one that `serve` makes by default."""
    folders = [data] if data else [workspace / "data", *sorted(workspace.glob("data/kafka-*"))]
    return [Database(folder, layout) for folder in folders if (folder / layout.file).exists()]
