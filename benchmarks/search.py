"""The search beside SystemDS, on Dask, and without pruning or reuse.

python -m benchmarks.search [peer] [dask] [savings]
The peer needs Java 17 and `pip install --no-deps systemds==3.4.0`.
"""

import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import cleanlane
from benchmarks.common import run_chosen
from benchmarks.models import SETS, splits
from benchmarks.processes import processor_seconds
from cleanlane.io.pandas_table import FrameTable
from cleanlane.schema.inference.schema_search import Hints
from cleanlane.tuning.models.search import Effort, search
from cleanlane.tuning.models.task import Features, Target
from cleanlane.tuning.models.validation import CrossValidation, Model

FOLDS = 3
# Less than SystemDS's defaults of 20 and 10, so that it ends within minutes. It gives no result before its end.
PEER_EFFORT = "resources=5", "iterations=3"
DASK_EVALUATIONS = 150


class PeerResult(NamedTuple):
    """Of SystemDS's search."""

    seconds: float  # from its first fold, so without its start
    evaluations: int
    accuracy: float  # on the test rows


def run_systemds(folder: Path) -> PeerResult:
    """On the tables in this folder."""
    package = find_spec("systemds")
    if package is None or package.origin is None:
        sys.exit("skipped: the peer is not installed. See this file's first lines.")
    home = Path(package.origin).parent
    with zipfile.ZipFile(home / "SystemDS.jar") as jar:
        jar.extractall(folder, [name for name in jar.namelist() if name.startswith("scripts/")])
    properties = "scripts/pipelines/properties"
    java = ["java", "--add-modules=jdk.incubator.vector", "-Xmx8g", "-cp", f"{home / 'SystemDS.jar'}:{home / 'lib/*'}"]
    script = Path(__file__).with_name("systemds.dml").resolve()
    inputs = [
        "table=table.csv",
        "test=test.csv",
        "about=about.csv",
        *PEER_EFFORT,
        f"primitives={properties}/primitives.csv",
        f"ranges={properties}/param.csv",
    ]
    command = [*java, "org.apache.sysds.api.DMLScript", "-exec", "singlenode", "-f", str(script), "-nvargs", *inputs]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        lines = [(time.monotonic(), line) for line in process.stdout or ()]
    accuracies = [float(line.split()[1]) / 100 for _, line in lines if line.startswith("TESTED")]
    if not accuracies:
        sys.exit("SystemDS failed:\n" + "".join(line for _, line in lines[-40:]))
    [end] = (moment for moment, line in lines if line.startswith("SEARCHED"))
    folds = [moment for moment, line in lines if "SCORED A FOLD" in line and moment < end]
    return PeerResult(seconds=end - folds[0], evaluations=len(folds) // FOLDS, accuracy=accuracies[0])


def describe_for_systemds(features: int) -> str:
    """SystemDS's description of a table of numeric features and then a class. It has a field for each column."""
    types = ["FP64"] * features + ["STRING"]
    is_category = ["0"] * features + ["1"]
    is_in_dependency = ["0"] * (features + 1)
    return "".join(",".join(line) + "\n" for line in (types, is_category, is_in_dependency))


def peer() -> None:
    """Both on eeg, with every core and a logistic regression. cleanlane gets the time that SystemDS took."""
    train, test = next(splits("eeg"))
    target = SETS["eeg"].target
    with tempfile.TemporaryDirectory() as scratch:
        train.to_csv(Path(scratch, "table.csv"), index=False)
        test.to_csv(Path(scratch, "test.csv"), index=False)
        Path(scratch, "about.csv").write_text(describe_for_systemds(len(train.columns) - 1))
        theirs = run_systemds(Path(scratch))
    print(
        f"SystemDS, {theirs.seconds:.0f} s: {theirs.evaluations} pipelines, accuracy {theirs.accuracy:.3f}", flush=True
    )
    started = time.monotonic()
    ours = cleanlane.CleaningSearchCV(budget=theirs.seconds, random_state=0).fit(
        train.drop(columns=target), train[target]
    )
    seconds = time.monotonic() - started
    accuracy = ours.score(test.drop(columns=target), test[target])
    print(f"cleanlane, {seconds:.0f} s: {ours.pipelines_.evaluated} pipelines, accuracy {accuracy:.3f}")


def dask() -> None:
    """The same search in one process, and on a local Dask cluster with a worker for each core."""
    from distributed import LocalCluster

    train, _ = next(splits("eeg"))
    run = partial(cleanlane.topk_cleaning, train, SETS["eeg"].target)
    with LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:  # type: ignore[no-untyped-call]
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]

        def timed(**place: Any) -> tuple[float, float]:
            """The seconds, and the processor seconds of all."""
            run(evaluations=DASK_EVALUATIONS // 3, **place)  # for the imports
            started = time.monotonic()
            before = sum(map(processor_seconds, family))
            run(evaluations=DASK_EVALUATIONS, **place)
            return time.monotonic() - started, sum(map(processor_seconds, family)) - before

        alone, work_alone = timed(processes=1)
        shared, work_shared = timed(scheduler=cluster.scheduler_address)
        print(f"One process: {alone:.1f} s. {len(cluster.workers)} Dask workers: {alone / shared:.2f} times as fast")
        print(f"  with {work_shared / shared:.2f} cores busy, and {work_shared / work_alone:.2f} times the work")


def savings() -> None:
    """The same search in one process, with and without pruning and reuse."""
    savings_on("puma", evaluations=200)
    savings_on("cancer", evaluations=150)


def savings_on(name: str, evaluations: int) -> None:
    """Print each way's processor time, over that with neither."""
    train, _ = next(splits(name))
    rows = FrameTable(train)
    column = SETS[name].target
    target = Target.of(rows.column(column))
    table = target.given_to(Features.found_in(rows, Hints(target=column)).read(rows))
    effort = Effort(evaluations=evaluations, processes=1)
    warm_up = CrossValidation(table, Model(None, None, target.classes), 0)
    search(warm_up, table, (), replace(effort, evaluations=40), effort.evaluator_settings())

    ways = (("neither", False, False), ("pruning", True, False), ("reuse", False, True), ("both", True, True))
    seconds = {}
    for way, prunes, reuses in ways:
        started = time.process_time()
        objective = CrossValidation(table, Model(None, None, target.classes), 0, reuses=reuses)
        outcome = search(objective, table, (), effort, replace(effort.evaluator_settings(), prunes=prunes))
        seconds[way] = time.process_time() - started
        _, best = outcome.ranked[0]
        print(
            f"{name}, {way}: {seconds[way] / seconds['neither']:.2f} of the time, {outcome.pruned} pruned, "
            f"best {-best.loss:.10f}",
            flush=True,
        )


if __name__ == "__main__":
    run_chosen([peer, dask, savings])
