"""Sizing a deployment for a fleet: from its sensors to batches, and from those to workers, servers and partitions."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from cleanlane.tables.delimited import read_delimited
from cleanlane.tables.table import Table, as_list
from cleanlane.workspace.state import TunedStream
from routing.plan import Plan
from routing.router import PROBE_SHARE
from routing.scenario import Scenario
from routing.sizing import with_workers, workers_needed
from service.loadtest.calibration import Calibration, calibrate
from service.loadtest.client import for_measuring, local_service
from service.loadtest.traffic import SpoiledBatch, spoiled_batches
from service.settings.tables import Settings

MARGIN = 1.15  # on the measured service times
_BUSIEST_SERVE = 0.6  # of a core
_MOST_BATCHES = 100  # that differ
_MOST_ROWS = 100_000  # in them all


@dataclass(frozen=True)
class Traffic:
    """What a fleet sends."""

    sensors: int
    rows_per_second: float
    batch_rows: int
    gathering: float  # the seconds over which single readings make a batch; 0 if they come in batches

    @classmethod
    def of(
        cls, stream: TunedStream, settings: Settings, sensors: int, interval: float, batch_rows: int | None
    ) -> "Traffic":
        """Without `batch_rows`, readings come singly from a topic. Then more sensors first make larger batches."""
        rows_per_second = sensors / interval * (len(stream.schema.numbers) if stream.schema.long else 1)
        if batch_rows:
            return cls(sensors, rows_per_second, batch_rows, 0)
        gathered = min(int(1 + rows_per_second * settings.kafka.linger_seconds), stream.lanes["fast"].batch_rows)
        return cls(sensors, rows_per_second, gathered, min(gathered / rows_per_second, settings.kafka.linger_seconds))

    @property
    def rate(self) -> float:
        """Batches a second."""
        return self.rows_per_second / self.batch_rows


@dataclass(frozen=True)
class Deployment:
    """What it takes. If no number of workers keeps the limits, the plan says why."""

    workers: int | None
    servers: int
    partitions: int
    plans: dict[int, Plan]  # for that many workers, and for one fewer and one more


def fleet_batches(stream: TunedStream, traffic: Traffic) -> list[SpoiledBatch]:
    """Batches as the fleet would send them. Its sensors repeat those of the tuning's excerpt, under other keys."""
    count = min(max(_MOST_ROWS // traffic.batch_rows, 1), _MOST_BATCHES)
    table: Table = read_delimited(stream.excerpt, stream.schema.names)
    wanted = min(traffic.sensors, traffic.batch_rows)  # a batch has no more, and each needs its history to build up
    copies = math.ceil(wanted / len(stream.schema.places(table).keys)) if stream.schema.key else 1
    rows = min(len(table), max(math.ceil(count * traffic.batch_rows / copies), 1))
    table = _with_copies(table.take(np.arange(len(table) - rows, len(table))), stream, copies)
    if len(table) < traffic.batch_rows:
        table = table.take(np.arange(traffic.batch_rows) % len(table))
    return spoiled_batches(table, stream, count, seed=0, rows=traffic.batch_rows)


def measure(
    workspace: Path, settings: Settings, batches: list[SpoiledBatch], seconds: float, bootstrap: str | None
) -> Calibration:
    """On this machine, with one worker."""
    variables = for_measuring(bootstrap, settings.kafka.prefix) | {"CLEANLANE_ROUTING_DISCARD": "false"}
    with local_service(workspace, workers=1, settings=variables) as client:
        return calibrate(client, batches, seconds)


def size(calibration: Calibration, traffic: Traffic, settings: Settings, limits: dict[str, float]) -> Deployment:
    """The `limits` take the place of the workspace's own, if there are any."""
    servers = math.ceil(traffic.rate * calibration.serve_seconds / _BUSIEST_SERVE)
    scenario = _scenario(calibration, traffic, limits).model_copy(update={"discard": settings.routing.discard})
    workers = workers_needed(scenario)
    around = workers or workers_needed(scenario.without_limits()) or 1
    partitions = max(around, servers)
    is_ordered = traffic.gathering and settings.kafka.ordered
    # Each server has an intake of its own. One that is as many times as fast stands for them all.
    scenario = scenario.model_copy(
        update={"intake": scenario.intake / servers, "ordered_partitions": partitions if is_ordered else None}
    )
    counts = [count for count in (around - 1, around, around + 1) if count]
    return Deployment(workers, servers, partitions, {count: with_workers(scenario, count) for count in counts})


def _scenario(calibration: Calibration, traffic: Traffic, limits: dict[str, float]) -> Scenario:
    scenario = calibration.scenario.at_rate(traffic.rate * (1 + 2 * PROBE_SHARE))
    name = scenario.streams[0].name
    lanes = [lane.model_copy(update={"mean": MARGIN * lane.figure("mean", name)}) for lane in scenario.options]
    scenario = scenario.without_limits() if limits else scenario
    return scenario.model_copy(update={"lanes": lanes, "gathering": traffic.gathering, **limits})


def _with_copies(table: Table, stream: TunedStream, copies: int) -> Table:
    """Each row so many times, for as many sensors."""
    if copies == 1:
        return table
    name = stream.schema.locate(table)[stream.schema.key_columns[0]]
    keys = [f"{key}-{copy}" for key in as_list(table.column(name)) for copy in range(copies)]
    return table.take(np.arange(len(table)).repeat(copies)).with_cells(name, pa.array(keys))
