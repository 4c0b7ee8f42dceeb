"""The main program of the subprocess that refits a stream's lanes after its schema has changed.

The arguments are the workspace's path, the stream's name and the number of the schema version. Standard input holds
rows that were sent with that schema version.
"""

import os
import sys
from pathlib import Path

from cleanlane.errors import CleanlaneError
from cleanlane.processes import belong_to_parent


def run(workspace: str, name: str, number: str) -> None:
    """Fit the lanes of the stream `name` again for a changed set of columns, on the rows in standard input.

    `number` is the number of the schema version, which is that set of columns. The result is stored in the workspace,
    where the running service then finds it.
    """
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
