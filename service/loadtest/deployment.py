"""Works out how many workers, `serve` processes and Kafka partitions a fleet of sensors needs.

The fleet's sensors are first turned into a rate of batches, and such batches are then measured on a local service.
"""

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

MARGIN = 1.15  # The safety factor by which the measured service times are multiplied.
_BUSIEST_SERVE = 0.6  # The largest share of a core that one `serve` is planned to use.
_MOST_BATCHES = 100  # The most distinct test batches that are generated.
_MOST_ROWS = 100_000  # The most rows in all the test batches together.
_ROWS_TO_PROBE = 6000  # Only about this many of the last rows are probed, as they have the longest history.
_LEAST_PLANTED = 100  # With less planted error than this, a measured F would be mostly noise.


@dataclass(frozen=True)
class Traffic:
    """The load that a fleet of sensors puts on the service: its rows per second, and the size of its batches.

    `gathering` is the seconds over which single readings are collected into a batch, or 0 if they arrive in batches.
    """

    sensors: int
    rows_per_second: float
    batch_rows: int
    gathering: float  # the seconds over which single readings make a batch; 0 if they come in batches

    @classmethod
    def of(
        cls, stream: TunedStream, settings: Settings, sensors: int, interval: float, batch_rows: int | None
    ) -> "Traffic":
        """Return the traffic of a fleet of `sensors` sensors that each send a reading every `interval` seconds.

        `batch_rows` is the size of the batches that the fleet sends. If it is None, readings come singly from a Kafka
        topic and are gathered for up to `linger_seconds`. More sensors then first make larger batches, up to the tuned
        size, and only after that more batches.
        """
        rows_per_second = sensors / interval * (len(stream.schema.numbers) if stream.schema.long else 1)
        if batch_rows:
            return cls(sensors, rows_per_second, batch_rows, 0)
        gathered = min(int(1 + rows_per_second * settings.kafka.linger_seconds), stream.lanes["fast"].batch_rows)
        return cls(sensors, rows_per_second, gathered, min(gathered / rows_per_second, settings.kafka.linger_seconds))

    @property
    def rate(self) -> float:
        """The number of batches that the fleet's traffic makes each second."""
        return self.rows_per_second / self.batch_rows


@dataclass(frozen=True)
class Deployment:
    """The numbers of workers, `serve` processes (`servers`) and Kafka partitions that a fleet needs.

    `plans` holds the predicted routing plans by number of workers, for the needed number and for one fewer and one
    more. If no number of workers meets the targets for response time and cleaning quality, `workers` is None, and each
    plan's `reason` says why.
    """

    workers: int | None
    servers: int
    partitions: int
    plans: dict[int, Plan]  # The plans for the needed number of workers, and for one fewer and one more.


def fleet_batches(stream: TunedStream, traffic: Traffic) -> list[SpoiledBatch]:
    """Return test batches with planted faults, of the size and the number of sensors that a fleet would send.

    The rows come from the excerpt of the sample that is stored with the stream's tuning. If the excerpt has too few
    sensors, its sensors are repeated under other keys.
    """
    count = min(max(_MOST_ROWS // traffic.batch_rows, 1), _MOST_BATCHES)
    table: Table = read_delimited(stream.excerpt, stream.schema.names)
    # One batch cannot hold more sensors than rows, and each sensor must recur so that its history builds up.
    wanted = min(traffic.sensors, traffic.batch_rows)
    copies = math.ceil(wanted / len(stream.schema.places(table).keys)) if stream.schema.key else 1
    rows = min(len(table), max(math.ceil(count * traffic.batch_rows / copies), 1))
    table = _with_copies(table.take(np.arange(len(table) - rows, len(table))), stream, copies)
    if len(table) < traffic.batch_rows:
        table = table.take(np.arange(traffic.batch_rows) % len(table))
    return spoiled_batches(table, stream, count, seed=0, rows=traffic.batch_rows)


def measure(
    workspace: Path, settings: Settings, batches: list[SpoiledBatch], seconds: float, bootstrap: str | None
) -> Calibration:
    """Start a local service with one worker, load it with `batches` for about `seconds`, and return what was measured.

    The result has each lane's service time and its F, the share of planted error that the lane leaves. That F is the
    worse of the one measured during tuning and the one measured on these batches. If `bootstrap` names a Kafka cluster,
    the worker is reached through that cluster.
    """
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
    """Return each lane's F, the share of planted error that the lane leaves, as measured on these batches.

    A live service measures F with probes, which plant faults in a copy of a batch and clean it. A short test has too
    few of those, so the probes are run here, in this process. Only the batches that cover about the last 6,000 rows are
    probed. The F of the `cascade` lane is interpolated between those of `thorough` and `fast`. The result is empty if
    too little error was planted to measure F.
    """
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
    """Return the workers, `serve` processes and partitions that the traffic needs, given a measured calibration.

    `limits` holds targets for the response time and for F, the share of planted error that cleaning leaves. Its keys
    are field names of `Scenario`. If there are any targets, they replace all the workspace's own.
    """
    servers = math.ceil(traffic.rate * calibration.serve_seconds / _BUSIEST_SERVE)
    scenario = _scenario(calibration, traffic, limits).model_copy(update={"discard": settings.routing.discard})
    workers = workers_needed(scenario)
    around = workers or workers_needed(scenario.without_limits()) or 1
    partitions = max(around, servers)
    is_ordered = traffic.gathering and settings.kafka.ordered
    # Each server has its own intake. The model has a single intake that is `servers` times as fast.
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
    """Return the table with each row repeated `copies` times under distinct keys, to imitate more sensors."""
    if copies == 1:
        return table
    name = stream.schema.locate(table)[stream.schema.key_columns[0]]
    keys = [f"{key}-{copy}" for key in as_list(table.column(name)) for copy in range(copies)]
    return table.take(np.arange(len(table)).repeat(copies)).with_cells(name, pa.array(keys))
