"""Run a schema registry on 127.0.0.1, for development and tests. It keeps its schemas in memory.

It is Apicurio Registry, whose Confluent-style API is at /apis/ccompat/v6. It comes from Maven Central, once, into
the user's cache folder. Needs Java 17, Maven and tar, and nothing of Python but its standard library.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

VERSION = "2.3.1.Final"
NAME = f"apicurio-registry-app-{VERSION}"
ARTIFACT = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
API = "/apis/ccompat/v6"


def fetch_jar() -> Path:
    """The registry's jar, fetched with its libraries if this is the first run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanlane"
    folder = cache / NAME
    if not folder.exists():
        print("Fetching Apicurio Registry with Maven (first run only)...", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            goal = ["dependency:copy", f"-Dartifact={ARTIFACT}", f"-DoutputDirectory={scratch}"]
            if subprocess.run(["mvn", "--batch-mode", "--quiet", *goal], cwd=scratch, check=False).returncode:
                sys.exit("Maven could not fetch the registry; its reason is above. Check the network, then try again.")
            # Renamed only when whole, so that an interrupted download is never taken for a registry.
            partial = Path(scratch, "unpacked")
            partial.mkdir()
            subprocess.run(["tar", "-xzf", Path(scratch, f"{NAME}-all.tar.gz")], cwd=partial, check=True)
            try:
                partial.rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another run fetched it meanwhile
                    raise
    return folder / f"{NAME}-runner.jar"


def main() -> None:
    """Read the options, and become the registry."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8081)
    options = parser.parse_args()
    if not (shutil.which("java") and shutil.which("mvn")):
        sys.exit(
            "The registry needs Java 17 and Maven. On Debian or Ubuntu: apt-get install default-jre-headless maven"
        )
    java = [
        "java",
        "-Xmx512M",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-Dquarkus.http.host=127.0.0.1",
        f"-Dquarkus.http.port={options.port}",
        "-Dquarkus.log.level=WARN",
        "-Dregistry.rules.global.compatibility=BACKWARD",  # as in Confluent's registry
        "-jar",
        str(fetch_jar()),
    ]
    print(f"The registry is starting at http://127.0.0.1:{options.port}{API}. Ctrl-C stops it.", file=sys.stderr)
    os.execvp(java[0], java)


if __name__ == "__main__":
    main()
