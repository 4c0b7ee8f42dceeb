"""Run a one-node Apache Kafka broker on 127.0.0.1, for development and tests.

The broker's jars come from Maven Central, once, into the user's cache folder. Needs Java 17 or later
and Maven, and nothing of Python but its standard library.
"""

import argparse
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
CLUSTER_ID = "Y2xlYW5sYW5lLWxvY2FsIQ"  # Kafka wants 16 bytes in base64: these are "cleanlane-local!"
PROPERTIES = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller}
log.dirs={logs}
offsets.topic.replication.factor=1
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
"""


def fetch_jars() -> Path:
    """The folder of the broker's jars, fetched if this is the first run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanlane"
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        print("Fetching Apache Kafka with Maven (first run only)...", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            # Renamed only when whole, so that an interrupted download is never taken for a broker.
            partial = Path(scratch, "jars")
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            maven = subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", str(POM), *goal], check=False)
            if maven.returncode:
                sys.exit("Maven could not fetch Kafka; its reason is above. Check the network, then run this again.")
            partial.rename(jars)
    return jars


def free_port(wanted: int = 0) -> int:
    """The port that was asked for if nothing listens on it; any free one for 0."""
    with socket.socket() as spare:
        spare.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            spare.bind(("127.0.0.1", wanted))
        except OSError:
            sys.exit(f"Port {wanted} is in use. Stop what listens there, or pass --port.")
        return int(spare.getsockname()[1])


def run(port: int, data: Path, overrides: str) -> int:
    """Format the data folder if it is new, and run the broker until it is stopped."""
    settings = data / "server.properties"
    usual = PROPERTIES.format(port=free_port(port), controller=free_port(), logs=data / "logs")
    settings.write_text(usual + overrides)  # of two lines for one key, the later counts
    # The optimising compiler would take a core for minutes, which a throwaway broker never earns back.
    java = [
        "java",
        "-Xmx1G",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-Dlog4j2.level=WARN",
        "-cp",
        str(fetch_jars() / "*"),
    ]
    storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={CLUSTER_ID}", "--ignore-formatted"]
    formatting = subprocess.run([*java, *storage, "-c", str(settings)], stdout=subprocess.DEVNULL, check=False)
    if formatting.returncode:
        sys.exit("Kafka did not start; its reason is above. It needs Java 17 or later: check `java -version`.")
    broker = subprocess.Popen([*java, "kafka.Kafka", str(settings)])
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: broker.terminate())
    print(f"Kafka is starting on 127.0.0.1:{port}. Ctrl-C stops it.", file=sys.stderr)
    status = broker.wait()
    was_stopped = status in (128 + signal.SIGINT, 128 + signal.SIGTERM)
    return 0 if was_stopped else status


def main() -> int:
    """Read the options and run the broker."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data", type=Path, help="keep the topics in this folder (default: thrown away on exit)")
    parser.add_argument("--properties", type=Path, help="a file of broker settings that override the usual ones")
    options = parser.parse_args()
    if not (shutil.which("java") and shutil.which("mvn")):
        sys.exit("Kafka needs Java 17 and Maven. On Debian or Ubuntu: apt-get install default-jre-headless maven")
    with tempfile.TemporaryDirectory(prefix="cleanlane-kafka-") as scratch:
        data = (options.data or Path(scratch)).resolve()
        data.mkdir(parents=True, exist_ok=True)
        overrides = options.properties.read_text() if options.properties else ""
        return run(options.port, data, overrides)


if __name__ == "__main__":
    sys.exit(main())
