"""Translates the settings and the tuned lanes into the router's policy and its initial estimates."""

from dataclasses import replace
from pathlib import Path

import tomlkit

from cleanlane.pipeline.lane import CASCADE, loss_of_gain
from cleanlane.workspace.folder import SETTINGS_FILE, Workspace, write_settings
from cleanlane.workspace.state import TunedStream
from routing.analysis import suggested_beta
from routing.estimates import LanePrior
from routing.planner import Policy
from routing.router import StreamProfile
from routing.scenario import LIMITS
from service.settings.tables import Settings, StreamRouting

HANDLING_SECONDS = 0.002  # a first guess at a job's fetch, decode, encode and commit; measured once jobs run

_ROUTING_TEMPLATE = """
[routing]
# How many seconds of response time one unit of F, the share of planted error left, is worth. Higher means
# cleaner and slower. At this value the thorough lane is used until its workers are about 70% busy.
beta = {beta}
# dispatch = "queues"            # send each batch to the worker with the least work, and not at random
# discard = true                 # under overload, pass some batches on raw and marked
# max_failure = {max_failure:.2f}             # the most mean F to plan for
# max_mean_response_time = 0.5   # seconds
# lanes = ["thorough", "fast"]   # pin the workers to these lanes, in turn
# p = {{ thorough = 0.7, fast = 0.3 }}  # pin the shares too
"""


def policy_of(workspace: Workspace, settings: Settings) -> Policy:
    """Return the router's policy (its objective, limits and pinned lanes) as the settings give it.

    If the settings have no beta, the largest of the streams' default betas is used.
    """
    routing = settings.routing
    beta = max(map(beta_for, workspace.streams.values())) if routing.beta is None else routing.beta
    return Policy(
        beta=beta,
        discard=routing.discard,
        discipline=routing.discipline,
        dispatch=routing.dispatch,
        downgrade=routing.downgrade,
        max_p95_response_time=routing.max_p95_response_time,
        max_failure=routing.max_failure,
        max_mean_response_time=routing.max_mean_response_time,
        lanes=tuple(routing.lanes),
        p=routing.p,
        max_queue_seconds=settings.service.max_queue_seconds,
    )


def profiles_of(workspace: Workspace, settings: Settings) -> list[StreamProfile]:
    """Return the router's first estimates of the lanes' speed and quality for each input, in priority order.

    An input is a topic or an HTTP feed, with all its kinds of device. A lane that is a copy of `thorough` in every
    stream is marked so that the router plans without it, unless the settings pin that lane.
    """
    offered = {lane.name for stream in workspace.streams.values() for lane in stream.distinct_lanes}
    offered |= {*settings.routing.lanes, *settings.routing.p}
    profiles = []
    for name in dict.fromkeys([*settings.routing.priority, *workspace.inputs]):
        lanes = workspace.streams[name].lanes
        own = settings.routing.streams.get(name, StreamRouting())
        priors = {lane.name: LanePrior(max(lane.seconds_per_batch, 1e-4), lane.failure) for lane in lanes.values()}
        if lanes[CASCADE].is_cascading:
            # What it saves depends on how dirty the batches are, so it saves nothing until probes have shown it.
            priors[CASCADE] = replace(priors["thorough"], between=("thorough", "fast", loss_of_gain(lanes[CASCADE])))
        limits = own.model_dump(include=set(LIMITS), exclude_none=True)
        copies = frozenset(lanes.keys() - offered)
        rows = lanes["fast"].batch_rows
        profiles.append(
            StreamProfile(name, priors, rows, HANDLING_SECONDS, own.weight, own.arrival_scv, limits, copies)
        )
    return profiles


def beta_for(stream: TunedStream) -> float:
    """Return a stream's default beta: the seconds of response time that a perfect repair is worth, compared with none.

    At this beta, the `thorough` lane is worth its wait, against every other lane, until its workers are 70% busy. The
    beta needed to beat a lane between `fast` and `thorough` is capped, so that a batch does not wait over a second
    before it is moved to a faster lane.
    """
    fast = stream.lanes["fast"]
    thorough = stream.lanes["thorough"]
    slow = thorough.seconds_per_batch + HANDLING_SECONDS
    against = {
        name: suggested_beta(lane.seconds_per_batch + HANDLING_SECONDS, slow, lane.failure - thorough.failure)
        for name, lane in stream.lanes.items()
        if lane is not thorough
    }
    # A lane between may be all but as good. Beating it must not make a batch wait over a second for its downgrade.
    patient = float(f"{1 / max(fast.failure - thorough.failure, 1e-3):.3g}")
    return max(against["fast"], min(max(against.values()), patient))


def add_routing_table(path: Path, stream: TunedStream) -> None:
    """Append a commented `[routing]` table, with this stream's default beta, to a workspace's settings file.

    Nothing is written if the file already has a `[routing]` table.
    """
    text = (path / SETTINGS_FILE).read_text(encoding="utf-8-sig")
    if "routing" not in tomlkit.parse(text):
        reachable = min(max(lane.failure for lane in stream.lanes.values()) + 0.01, 1)
        write_settings(path, text + _ROUTING_TEMPLATE.format(beta=beta_for(stream), max_failure=reachable))
