"""Sizing a deployment for a fleet: from its sensors to batches, and from those to workers, servers and partitions."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from cleanlane.io.csv.delimited import read_delimited
from cleanlane.io.table import Table, as_list
from cleanlane.pipeline.lane import CASCADE, loss_of_gain
from cleanlane.sequencer import Sequencer
from cleanlane.tuning.probe import probe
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
_ROWS_TO_PROBE = 6000  # the last, which have the longest history
_LEAST_PLANTED = 100  # error; with less, F would be mostly noise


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
    """On this machine, with one worker. A lane's F is the worse of the tuner's, and that which probes find."""
    variables = for_measuring(bootstrap, settings.kafka.prefix) | {"CLEANLANE_ROUTING_DISCARD": "false"}
    with local_service(workspace, workers=1, settings=variables) as client:
        calibration = calibrate(client, batches, seconds)
    probed = probed_failures(batches, settings.service.max_history_bytes)
    tuned = batches[0].stream.lanes
    lanes = [
        lane.model_copy(update={"failure": max(tuned[lane.name].failure, probed.get(lane.name, 0))})
        for lane in calibration.scenario.options
    ]
    return replace(calibration, scenario=calibration.scenario.model_copy(update={"lanes": lanes}))


def probed_failures(batches: list[SpoiledBatch], max_history_bytes: int) -> dict[str, float]:
    """The F of each lane that a router comes to in time. A short run has too few probes for that."""
    stream = batches[0].stream
    sequencer = Sequencer()
    rows_left = sum(batch.dirty.shape[1] for batch in batches)
    probes = defaultdict(list)
    for seed, batch in enumerate(batches):
        readings = stream.schema.read(read_delimited(batch.body, stream.schema.names))
        context = sequencer.advance(stream, readings, stream.schema, max_history_bytes)
        rows_left -= batch.dirty.shape[1]
        if rows_left < _ROWS_TO_PROBE:
            for lane in stream.lanes.values():
                if lane.name != CASCADE:
                    probes[lane.name].append(probe(stream, lane, readings, context, seed))
    planted = {name: sum(one.planted for one in own) for name, own in probes.items()}
    if min(planted.values()) < _LEAST_PLANTED:
        return {}
    failures = {name: min(sum(one.left for one in own) / planted[name], 1) for name, own in probes.items()}
    gain = max(failures["fast"] - failures["thorough"], 0)
    return failures | {CASCADE: failures["thorough"] + loss_of_gain(stream.lanes[CASCADE]) * gain}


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
