"""What earlier releases stored still opens. A folder here is never rewritten; a new format gets a new one.

Each holds a workspace with every step that a lane can have, tuned on synthetic readings, and a data folder with one
finished and one queued job. Jobs in Kafka are the same frames as those in the data folder.
"""

import gzip
from pathlib import Path

import pandas as pd
import pytest

import cleanlane
from service.intake import batch_id
from tests.support import serving

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_workspace_and_data_folder_open_whole(folder, tmp_path):
    batch = pd.DataFrame({"pm25": [20, -999, 22], "pm10": [37, 38, 39]})
    for lane in ("fast", "thorough"):
        assert cleanlane.load(folder / "workspace").clean(batch, lane).rows.pm25[1] == pytest.approx(21, abs=1.5)
    assert cleanlane.load(folder / "workspace").clean(batch.assign(site="harbor")).rows.site[0] == "harbour"

    (tmp_path / "batches.sqlite").write_bytes(gzip.decompress((folder / "batches.sqlite.gz").read_bytes()))
    with serving(folder / "workspace", tmp_path, "--workers", 1) as server:
        finished, queued = (server.finished(batch_id("readings", key))["id"] for key in ("finished", "queued"))
        assert [row["pm25"] for row in server.get(f"/v1/batches/{finished}/rows").json()] == [20, 21, 22]
        assert [(c["old"], c["new"]) for c in server.get(f"/v1/batches/{queued}/changes").json()] == [("ERR", 22)]
