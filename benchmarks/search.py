"""The search's speed: beside SystemDS, and without pruning or reuse. python -m benchmarks.search [peer | savings]

The peer needs Java 17 and `pip install --no-deps systemds==3.4.0`.
"""

import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import cleanlane
from benchmarks.common import run_chosen
from benchmarks.models import SETS, splits
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.profile import Hints
from cleanlane.tuning.models.search import Effort, search
from cleanlane.tuning.models.task import Features, Target
from cleanlane.tuning.models.validation import CrossValidation, Model

PEER_SECONDS = 90
FOLDS = 3


def systemds_rate(folder: Path) -> tuple[float, int]:
    """Three-fold evaluations a second, from its first fold to its last, so without its start; and their number."""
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
        "about=about.csv",
        f"primitives={properties}/primitives.csv",
        f"ranges={properties}/param.csv",
    ]
    command = [*java, "org.apache.sysds.api.DMLScript", "-exec", "singlenode", "-f", str(script), "-nvargs", *inputs]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        timeout = threading.Timer(PEER_SECONDS, process.kill)
        timeout.start()
        lines = [(time.monotonic(), line) for line in process.stdout or ()]
        timeout.cancel()
    fold_times = [moment for moment, line in lines if "SCORED A FOLD" in line]
    if len(fold_times) < 4 * FOLDS or process.returncode not in (0, -signal.SIGKILL):
        sys.exit("SystemDS failed:\n" + "".join(line for _, line in lines[-40:]))
    seconds = fold_times[-1] - fold_times[0]
    return (len(fold_times) - 1) / FOLDS / seconds, len(fold_times) // FOLDS


def describe_for_systemds(features: int) -> str:
    """SystemDS's description of a table of numeric features and then a class. It has a field for each column."""
    types = ["FP64"] * features + ["STRING"]
    is_category = ["0"] * features + ["1"]
    is_in_dependency = ["0"] * (features + 1)
    return "".join(",".join(line) + "\n" for line in (types, is_category, is_in_dependency))


def peer() -> None:
    """Both on puma's training rows, with every core. Pruned pipelines count for neither."""
    train, _ = next(splits("puma"))
    target = SETS["puma"].target
    with tempfile.TemporaryDirectory() as scratch:
        train.to_csv(Path(scratch, "table.csv"), index=False)
        Path(scratch, "about.csv").write_text(describe_for_systemds(len(train.columns) - 1))
        theirs, count = systemds_rate(Path(scratch))
    started = time.monotonic()
    evaluated = cleanlane.topk_cleaning(train, target, budget=PEER_SECONDS / 3).evaluated
    ours = evaluated / (time.monotonic() - started)
    print(
        f"SystemDS {theirs:.2f} a second ({count}); cleanlane {ours:.1f} ({evaluated}), with its start; "
        f"{ours / theirs:.1f} times"
    )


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
    run_chosen([peer, savings])
