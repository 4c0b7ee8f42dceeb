"""The command line. Each command's work is imported only when it runs, so that --help answers at once."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cleanlane.errors import CleanlaneError
from service.cli.address_space import fit_into_cap, out_of_memory
from service.cli.dead import dead
from service.cli.options import (
    AnyStream,
    BatchRows,
    Bootstrap,
    DateOrder,
    Directory,
    File,
    Json,
    Key,
    Missing,
    Plot,
    ScenarioFile,
    Seed,
    StreamName,
    Time,
    Url,
    Using,
    Workspace,
)
from service.cli.schema import schema

app = typer.Typer(
    help="Clean streams of sensor data: tune a fast and a thorough lane on a sample, then route batches between them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(schema, name="schema")
app.add_typer(dead, name="dead")


@app.command()
def demo(
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 0,
    seconds: Annotated[float, Option(metavar="N", min=1, help="How long to send for.")] = 120,
) -> None:
    """Watch it work on a synthetic fleet. It tunes, serves, and sends load that rises and falls."""
    from service.demo.show import run_demo

    run_demo(port, seconds)


@app.command()
def sample(
    rows: Annotated[int, Option(metavar="N", min=1, max=5_000_000, help="How many.")] = 12_000,
    skip: Annotated[int, Option(metavar="N", min=0, max=5_000_000, help="Start after this many rows.")] = 0,
) -> None:
    """Print synthetic readings with faults, as CSV."""
    from service.commands.terminal import write_output
    from service.demo.fleet import dirty_sample

    write_output(Path("-"), dirty_sample(rows, skip))


@app.command()
def inspect(
    file: File,
    key: Key = None,
    time: Time = None,
    missing: Missing = None,
    date_order: DateOrder = None,
    json: Json = False,
) -> None:
    """Show how a file is read. That is its time, key, columns and missing-value codes."""
    from service.commands.inspect import hints_from, run_inspect

    run_inspect(file, hints_from(key, time, missing, date_order), json)


@app.command()
def tune(
    sample: Annotated[Path, Argument(metavar="SAMPLE", help="A file of past readings; - for standard input.")],
    out: Annotated[Path, Option(metavar="DIR", help="The workspace to write, or to add this stream to.")],
    stream: StreamName = "readings",
    key: Key = None,
    time: Time = None,
    missing: Missing = None,
    date_order: DateOrder = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="The same rows with their true values, to tune on.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="Tune for a model that predicts this column.")] = None,
    batch_rows: BatchRows = 500,
    budget: Annotated[float, Option(metavar="SECONDS", help="The most time to take.")] = 60,
    seed: Seed = 0,
    scheduler: Annotated[str | None, Option(metavar="URL", help="Search on this Dask scheduler's workers.")] = None,
    json: Json = False,
) -> None:
    """Learn a fast and a thorough lane from a sample. Key, time and codes are found where they are evident."""
    from cleanlane.tuning.options import Options
    from service.commands.inspect import hints_from
    from service.commands.tune import run_tune

    hints = hints_from(key, time, missing, date_order, target)
    run_tune(sample, truth, out, hints, Options(stream, budget, batch_rows, seed, scheduler), json)


@app.command()
def clean(
    file: File,
    using: Workspace,
    stream: AnyStream = None,
    lane: Annotated[str, Option(metavar="NAME", help="The lane to run.")] = "thorough",
    out: Annotated[Path, Option(metavar="FILE", help="CSV, unless it ends in .json, .jsonl or .parquet.")] = Path("-"),
    changes: Annotated[Path | None, Option(metavar="FILE", help="Write the change log here.")] = None,
    flag_only: Annotated[bool, Option("--flag-only", help="Log what would be repaired, and change nothing.")] = False,
    flags: Annotated[bool, Option("--flags", help="Add <column>_flag beside each cleaned column.")] = False,
    health: Annotated[Path | None, Option(metavar="FILE", help="Write the sensors' lasting faults here.")] = None,
) -> None:
    """Clean a file."""
    from service.commands.clean import Choices, Outputs, run_clean

    run_clean(file, using, Choices(stream, lane, flag_only, flags), Outputs(out, changes, health))


@app.command()
def serve(
    workspace: Directory,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[
        int | None, Option(metavar="N", min=0, max=1024, help="Worker processes; may be 0 with --kafka.  [default: 2]")
    ] = None,
    lane: Annotated[str | None, Option(metavar="NAME", help="Pin every worker to this lane.")] = None,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="For the queue and the results.  [default: DIR/data]")
    ] = None,
    kafka: Annotated[
        str | None, Option(metavar="BOOTSTRAP", help="Queue in this Kafka cluster, and clean its topics.")
    ] = None,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help="Listen beyond this machine though CLEANLANE_TOKEN is not set.")
    ] = False,
) -> None:
    """Clean batches as they arrive, over HTTP and from Kafka."""
    from service.commands.serve import Address, run_serve

    run_serve(workspace, Address(host, port, allow_anonymous), workers, lane, data, kafka)


@app.command()
def worker(
    workspace: Directory, kafka: Annotated[str, Option(metavar="BOOTSTRAP", help="The cluster that serve uses.")]
) -> None:
    """Add a worker, on any machine, to a service that runs on Kafka."""
    from service.commands.serve import run_worker

    run_worker(workspace, kafka)


@app.command()
def send(
    file: File,
    url: Url = None,
    kafka: Bootstrap = None,
    using: Using = None,
    stream: StreamName = "readings",
    topic: Annotated[str | None, Option(metavar="NAME", help="With --kafka.  [default: cleanlane.in.STREAM]")] = None,
    rate: Annotated[float | None, Option(metavar="BATCHES_PER_S", help="Poisson.  [default: flat out]")] = None,
    batch_rows: Annotated[int, Option(metavar="N", min=1, help="Rows in a batch; 1 sends JSON readings.")] = 500,
) -> None:
    """Send a file to a service in batches. Over HTTP, each batch's id is printed as a line of JSON."""
    from service.commands.send import Destination, run_send

    run_send(file, Destination(url, kafka, stream, topic, using), rate, batch_rows)


@app.command()
def plan(scenario: ScenarioFile, json: Json = False, plot: Plot = None) -> None:
    """Solve a scenario for p*, the best routing. Exits with 1 if none is feasible."""
    from service.commands.plan import run_plan

    raise typer.Exit(run_plan(scenario, json, plot))


@app.command()
def simulate(
    scenario: ScenarioFile,
    jobs: Annotated[
        int, Option(metavar="N", min=1, max=10_000_000, help="How many to count, after a warm-up.")
    ] = 100_000,
    seed: Seed = 0,
    load: Annotated[
        str | None,
        Option(metavar="SECONDS:RATE,...", help="Run the live router under a load that changes: 20:10,20:120."),
    ] = None,
    arrivals: Annotated[
        Path | None, Option(metavar="FILE", help="Recorded arrival times in seconds, one a line.")
    ] = None,
    service_times: Annotated[Path | None, Option(metavar="FILE", help="Recorded service times, one a line.")] = None,
    json: Json = False,
) -> None:
    """Simulate a scenario under its best plan, beside the formula. Exits with 1 if no plan is feasible."""
    from service.commands.simulate import read_recordings, run_simulate

    raise typer.Exit(run_simulate(scenario, jobs, seed, load, read_recordings(arrivals, service_times), json))


@app.command()
def validate(
    workspace: Directory,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Only read this running service's records.")] = None,
    seconds: Annotated[float, Option(metavar="N", min=1, max=3600, help="How long to measure for.")] = 60,
    sweep: Annotated[bool, Option("--sweep", help="Also pin a range of p, and compare each with p*.")] = False,
    stream: AnyStream = None,
    utilisation: Annotated[
        float, Option(metavar="SHARE", min=0.01, max=0.95, help="How busy to keep the workers.")
    ] = 0.5,
    json: Json = False,
    plot: Plot = None,
) -> None:
    """Check the models against a live service. Live, replay, simulation and formula stand side by side."""
    from service.commands.validate import Options, run_validate

    run_validate(workspace, url, Options(seconds, sweep, stream, utilisation), json, plot)


def main() -> None:
    """Run a command. A mistake of the user's gets one message and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may not fit the terminal's encoding
    try:
        fit_into_cap()
        app(prog_name="cleanlane")
    except MemoryError:
        print(f"cleanlane: {out_of_memory()}", file=sys.stderr)
        sys.exit(2)
    except CleanlaneError as error:
        print(f"cleanlane: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        sys.exit(141)
