"""Test schema changes on the command line, and in a service that keeps running through them."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from cleanlane import load
from tests.support import CLEANLANE, cleanlane, edit_stream, serving, started, until, variables
from tests.topics import header

RENAMES = {
    "Province/State": "Province_State",
    "Country/Region": "Country_Region",
    "Last Update": "Last_Update",
    "Latitude": "Lat",
    "Longitude": "Long_",
}
DRIFT = {
    "covid": [
        {("ADD", None, "Latitude"), ("ADD", None, "Longitude")},
        {("RENAME", *pair) for pair in RENAMES.items()}
        | {("ADD", None, name) for name in ("FIPS", "Admin2", "Active", "Combined_Key")},
        {("ADD", None, "Incidence_Rate"), ("ADD", None, "Case-Fatality_Ratio")},
    ],
    "buoy": [{("RENAME", "YY", "YYYY")}, {("ADD", None, "TIDE")}, {("ADD", None, "mm")}],
}


def history(workspace):
    return json.loads(cleanlane("schema", "history", "--using", workspace, "--json").stdout)["versions"]


@pytest.mark.slow
@pytest.mark.parametrize("name", DRIFT)
def test_real_drift_runs_through_one_service_and_its_changes_are_those_on_record(name, shared, tmp_path):
    files = sorted((shared / "data/drift" / name).iterdir())
    workspace = tmp_path / "workspace"
    cleanlane("tune", files[0], "--out", workspace, "--budget", 0.5, "--no-flags")
    with serving(workspace, tmp_path / "data", "--workers", 1) as server:
        for file in (*files, files[0]):
            answer = server.clean(file.read_bytes())
            sent = pd.read_csv(file, sep="," if name == "covid" else r"\s+")
            assert (answer["status"], len(answer["rows"]), list(answer["rows"][0])) == ("cleaned", len(sent), [*sent])
        assert b'cleanlane_schema_changes_total{operation="rename"' in server.get("/metrics").data
    changes = [version["changes"] for version in history(workspace)[1:]]
    assert [{(c["operation"], c["old"], c["column"]) for c in own} for own in changes] == DRIFT[name]
    assert not any(change["doubtful"] or change["new_unit"] for own in changes for change in own)


@pytest.mark.slow
def test_a_file_is_previewed_cleaned_asked_about_settled_and_rolled_back(own_workspace, frame, tmp_path):
    rows = frame[6000:6400].reset_index(drop=True)
    using = ("--using", own_workspace)
    rows.loc[50, ["pm25", "wind"]] = np.nan
    rows = (
        rows.assign(a=rows.pm25, b=(rows.pm25 + 0.1).round(1)).drop(columns="pm25").rename(columns={"wind": "[red]w"})
    )
    rows.to_csv(file := tmp_path / "new.csv", index=False)

    def filled(cleaned):
        return cleaned.loc[50, ["[red]w", "a", "b"]].notna().tolist()

    def filled_in_python():
        return filled(load(own_workspace).clean(rows).rows)

    preview = cleanlane("schema", "preview", file, *using).stdout
    assert 'RENAME "wind" to "[red]w"\n' in preview and "follows the new name (leaf 6)" in preview
    assert not list(own_workspace.glob("streams/*/versions.json"))
    done = cleanlane("clean", file, *using, "--lane", "fast")
    assert filled(pd.read_csv(io.StringIO(done.stdout))) == [True, False, False]
    assert "cleanlane schema confirm" in done.stderr
    cleanlane("schema", "confirm", "b", "--as", "pm25", *using)
    assert filled_in_python() == [True, False, True]
    refitted = cleanlane("schema", "refit", file, *using, "--budget", 0.01).stdout
    assert "now also cleaned: a" in " ".join(refitted.split())
    assert "rolled back" in cleanlane("schema", "rollback", *using).stdout
    assert filled_in_python() == [False, False, False]
    assert "rolled back" in cleanlane("schema", "reject", "b", *using).stdout
    assert filled_in_python() == [False, False, False]
    assert "no change to roll back" in cleanlane("schema", "rollback", *using, status=2).stderr


def test_a_worker_with_its_own_workspace_gets_a_refit_and_firmwares_share_a_topic(
    own_workspace, frame, topics, tmp_path
):
    edit_stream(own_workspace, refit_rows=600, refit_seconds=0.01)
    elsewhere = shutil.copytree(own_workspace, tmp_path / "elsewhere")
    new = frame[6000:].rename(columns={"pm25": "dust"}).assign(gust=(1.4 * frame.wind).round(1))
    new = new[new.sensor != "station-1"].reset_index(drop=True)
    with (
        serving(
            own_workspace, tmp_path / "data", "--kafka", topics.broker, "--workers", 0, **topics.settings
        ) as server,
        started([CLEANLANE, "worker", elsewhere, "--kafka", topics.broker], variables(topics.settings)),
    ):
        until(lambda: server.get("/readyz").status == 200)
        gapped = new[:700].assign(gust=new.gust[:700].mask(new.index[:700] == 9))
        assert server.clean(gapped.to_csv(index=False))["rows"][9]["gust"] in (None, "")
        until(lambda: b'refits_total{outcome="adopted"' in server.get("/metrics").data)
        assert server.clean(gapped.to_csv(index=False))["rows"][9]["gust"] == pytest.approx(new.gust[9], rel=0.3)

        readings = [*frame[6700:6780:4].to_dict("records"), *new[720:760].to_dict("records")]
        readings[10]["pm25"] = readings[40]["dust"] = readings[41]["gust"] = None
        *sources, foreign = topics.send(*(json.dumps(one).encode() for one in (*readings, {"colour": "red"})))
        out = topics.read("out.readings", len(readings))
        cleaned = [json.loads(out[source].value) for source in sources]
        assert [list(reading) for reading in cleaned] == [list(reading) for reading in readings]
        assert None not in (cleaned[10]["pm25"], cleaned[40]["dust"], cleaned[41]["gust"])
        assert "none of this stream's" in header(topics.read("dead", 1)[foreign], "reason")
        assert 'RENAME "pm25" to "dust"' in server.get("/dashboard/state").json()["schemas"][-1]["changes"]
    assert not list(elsewhere.glob("streams/*/refits"))
