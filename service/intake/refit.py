"""The process of one refit. Its arguments are a workspace, a stream and a version; its input is that version's rows."""

import os
import sys
from pathlib import Path

from cleanlane.errors import CleanlaneError
from cleanlane.processes import belong_to_parent


def run(workspace: str, name: str, number: str) -> None:
    """Refit, and store the result, which the service then finds."""
    from cleanlane.evolution.store import VersionStore
    from cleanlane.io.formats import read_file
    from cleanlane.tuning.refit import refit_version
    from cleanlane.workspace.folder import open_workspace

    stream = open_workspace(Path(workspace)).stream(name)
    store = VersionStore(stream)
    if (version := store.history.get(int(number))) is None:
        sys.exit(f"refit: {name} no longer has the schema version {number}")
    refit_version(store, version, read_file(Path("-")), stream.settings.refit_seconds)


if __name__ == "__main__":
    belong_to_parent()
    os.nice(19)
    try:
        run(*sys.argv[1:])
    except CleanlaneError as error:
        sys.exit(f"refit: {error}")
