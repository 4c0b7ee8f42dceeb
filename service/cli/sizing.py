"""Works out how many workers, `serve` processes and Kafka partitions a fleet of sensors needs.

`cleanlane plan` does this when it is given a workspace.
"""

from pathlib import Path

from cleanlane.workspace.folder import open_workspace
from routing.plan import Plan
from service.cli import terminal
from service.loadtest.deployment import MARGIN, Deployment, Traffic, fleet_batches, measure, size
from service.settings.loading import read_settings

_SECONDS_TO_MEASURE = 12


def size_fleet(
    workspace: Path,
    stream: str | None,
    sensors: int,
    interval: float,
    batch_rows: int | None,
    limits: dict[str, float],
    bootstrap: str | None,
    *,
    json: bool,
) -> bool:
    """Measure a workspace's lanes on this machine, and print the deployment that a fleet of sensors needs.

    `interval` is the seconds between two readings of one sensor. `limits` has the targets for response time and error.
    Return whether any number of workers meets those targets.
    """
    opened = open_workspace(workspace)
    tuned = opened.stream(stream)
    settings = read_settings(opened)
    traffic = Traffic.of(tuned, settings, sensors, interval, batch_rows)
    settings.limits.check("max_rows", traffic.batch_rows)
    with terminal.notes.status(f"Measuring batches of {traffic.batch_rows:,} rows on this machine"):
        calibration = measure(workspace, settings, fleet_batches(tuned, traffic), _SECONDS_TO_MEASURE, bootstrap)
    deployment = size(calibration, traffic, settings, limits)
    if json:
        plans = [{"workers": workers, **plan.to_json()} for workers, plan in deployment.plans.items()]
        scenario = deployment.plans[deployment.workers or max(deployment.plans)].scenario.to_json()
        figures = {"feasible": deployment.workers is not None, **vars(deployment), "plans": plans, "scenario": scenario}
        terminal.print_json({"batch_rows": traffic.batch_rows, "rate": traffic.rate, **figures})
    else:
        _print(deployment, traffic, limits)
    return deployment.workers is not None


def _print(deployment: Deployment, traffic: Traffic, limits: dict[str, float]) -> None:
    def say(text: str) -> None:
        terminal.results.print(terminal.printable(text), soft_wrap=True)

    how = "gathered into" if traffic.gathering else "sent as"
    say(
        f"{traffic.rows_per_second:,.4g} rows a second are {how} {traffic.rate:,.3g} batches of {traffic.batch_rows:,}."
    )
    if deployment.workers is None:
        say(f"No number of workers will do: {deployment.plans[max(deployment.plans)].reason}")
        return
    say(f"Workers: {deployment.workers:,}. Processes of serve: {deployment.servers:,}.")
    say(f"Partitions of each topic: {deployment.partitions:,}.")
    headings = ">workers", ">mean", ">p95", ">p95 end to end", ">planted error left", ""
    rows = [[workers, *_cells(plan)] for workers, plan in deployment.plans.items()]
    terminal.results.print("", terminal.table(headings, rows), "")
    say(f"Each process needs a core like this machine's. The service times are {MARGIN - 1:.0%} over those measured.")
    if limits:
        say("To have the router keep to the target, put under [routing]:")
        for name, limit in limits.items():
            say(f"  {name} = {limit:g}")
    elif not deployment.plans[deployment.workers].scenario.has_limits:
        say("With no target, nearly every batch gets the best lane, and the workers are at most 70% busy.")


def _cells(plan: Plan) -> list[str]:
    times = map(terminal.duration, (plan.figures.response_time, plan.p95, plan.end_to_end.p95))
    return [*times, f"{plan.figures.failure:.3f}", "" if plan.feasible else "misses the target"]
