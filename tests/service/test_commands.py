"""Test the commands that work on files, by running them through the real command line."""

import csv
import io
import json
import re
import subprocess
import sys

import pandas as pd
import pytest
import typer

from service.cli import COMMANDS, app
from tests.support import cleanlane

SCENARIO = {
    "beta": 0.5,
    "streams": [{"name": "meters", "rate": 50}],
    "servers": [
        {"name": "a", "mean": 0.004, "scv": 0.2, "failure": 0.55},
        {"name": "b", "mean": 0.040, "scv": 0.2, "failure": 0.25},
    ],
}


def test_clean_loads_no_library_that_it_does_not_need(workspace, batches, tmp_path):
    (tmp_path / "batch.csv").write_bytes(batches[0].body)
    code = """
import sys
from service.cli import app
app(["clean", *sys.argv[1:]], standalone_mode=False)
print(sorted({"pandas", "scipy.linalg", "lightgbm", "sklearn", "loky", "cleanlane.dataflow"} & set(sys.modules)))
"""
    arguments = tmp_path / "batch.csv", "--using", workspace, "--out", tmp_path / "out.csv"
    assert subprocess.check_output([sys.executable, "-c", code, *arguments], text=True) == "[]\n"


def test_clean_writes_the_nanoseconds_of_a_parquet_file(workspace, frame, tmp_path):
    received = pd.to_datetime(frame.time[:40]).astype("datetime64[ns]") + pd.Timedelta(1)
    frame[:40].assign(received=received).to_parquet(tmp_path / "in.parquet")
    cleanlane("clean", tmp_path / "in.parquet", "--using", workspace, "--out", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())[0]["received"].endswith("00:00:00.000000001")


def test_help_loads_no_heavy_library():
    code = """
import sys
from service.cli import app
app(["--help"], standalone_mode=False)
print(sorted({"numpy", "pandas", "pyarrow", "fastapi", "pydantic"} & set(sys.modules)))
"""
    shown = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "Clean a file, or a folder of files." in shown
    assert shown.splitlines()[-1] == "[]"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_list_of_commands_has_the_first_sentence_of_each_ones_help(name):
    command = typer.main.get_command(app).commands[name]
    assert command.get_short_help_str(limit=200) == COMMANDS[name]


def test_a_misspelt_command_gets_a_suggestion():
    assert "Did you mean 'tune'" in cleanlane("tnue", status=2).stderr


@pytest.mark.slow
def test_a_real_file_is_tuned_and_cleaned_with_no_options(shared, tmp_path):
    file = shared / "data/sensors/AirQualityUCI.csv"
    tuned = cleanlane("tune", file, "--out", tmp_path / "ws", "--budget", 5, "--json")
    assert "-200 stands for missing" in tuned.stderr
    lanes = json.loads(tuned.stdout)["lanes"]
    assert (lanes[0]["name"], lanes[-1]["name"], lanes[0]["batch_rows"]) == ("fast", "thorough", 500)
    assert lanes[-1]["failure"] < lanes[0]["failure"] < 0.6

    cleanlane(
        "clean", file, "--using", tmp_path / "ws", "--out", tmp_path / "out.csv", "--changes", tmp_path / "log.csv"
    )
    raw = pd.read_csv(file, sep=";", decimal=",").dropna(how="all").iloc[:, :15]
    cleaned = pd.read_csv(tmp_path / "out.csv")
    log = pd.read_csv(tmp_path / "log.csv")
    assert set(cleaned["T_flag"]) >= {"good", "missing"}
    cleaned = cleaned.loc[:, ~cleaned.columns.str.endswith("_flag")]
    assert cleaned.shape == (9357, 15)
    assert not (cleaned == -200).any(axis=None)
    assert log.applied.sum() == (cleaned != raw).sum(axis=None)
    assert (log.old == -200).sum() == (raw == -200).sum(axis=None)


def test_inspect_says_what_it_found(batches):
    found = json.loads(cleanlane("inspect", "-", "--json", stdin=batches[0].body.decode()).stdout)
    assert (found["rows"], found["key"], found["time"]) == (500, "sensor", ["time"])
    assert [column["kind"] for column in found["columns"][:3]] == ["time", "key", "measurement"]


def test_clean_writes_each_format_with_the_same_values(workspace, batches, tmp_path):
    text = batches[0].body.decode()
    expected = pd.read_csv(io.StringIO(cleanlane("clean", "-", "--using", workspace, stdin=text).stdout))
    assert expected.notna().all(axis=None)
    readers = {"o.parquet": pd.read_parquet, "o.jsonl": lambda path: pd.read_json(path, lines=True)}
    for name, read in readers.items():
        cleanlane("clean", "-", "--using", workspace, "--out", tmp_path / name, stdin=text)
        pd.testing.assert_frame_equal(read(tmp_path / name), expected, check_dtype=False)


def test_clean_keeps_good_cells_to_the_letter_and_the_log_safe_for_spreadsheets(workspace, tmp_path):
    text = "time;sensor;wind;pm10;note\n1735689600;007;2,50;30.10;=1+1\n1735693200;007;=cmd();31;a,b\n"
    done = cleanlane(
        "clean", "-", "--using", workspace, "--lane", "fast", "--changes", tmp_path / "log.csv", stdin=text
    )
    first, second = done.stdout.splitlines()[1:]
    assert first == "2025-01-01T00:00:00Z,007,2.5,30.10,=1+1"
    assert re.fullmatch(r'2025-01-01T01:00:00Z,007,2\.[456],31,"a,b"', second)
    log = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert [entry["old"] for entry in log] == ["'=cmd()"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inspect", "nowhere.csv"], "nowhere.csv: No such file"),
        (["clean", "-", "--using", "nowhere"], "is no workspace"),
        (["clean", "-", "--using", "WS", "--out", "nowhere/out.csv"], "cannot be written"),
        (["serve", "WS", "--lane", "fst"], 'Did you mean "fast"'),
        (["send", "-"], "either --url or --kafka"),
        (["send", "-", "--url", "http://127.0.0.1:1"], "no cleanlane answers"),
    ],
)
def test_a_users_mistake_is_one_message_and_status_2(workspace, arguments, words):
    arguments = [workspace if argument == "WS" else argument for argument in arguments]
    done = cleanlane(*arguments, stdin="wind\n1.5\n", status=2)
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_plan_and_simulate_agree_and_draw(tmp_path):
    plan = json.loads(cleanlane("plan", "-", "--json", "--plot", tmp_path / "p.png", stdin=json.dumps(SCENARIO)).stdout)
    run = json.loads(cleanlane("simulate", "-", "--jobs", 30_000, "--json", stdin=json.dumps(SCENARIO)).stdout)
    assert run["routing"] == plan["routing"]
    assert run["cost"] == pytest.approx(plan["cost"], rel=0.02)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "a is used from" in cleanlane("plan", "-", stdin=json.dumps(SCENARIO)).stdout


def test_simulate_runs_the_router_under_changing_load(tmp_path):
    (tmp_path / "service.txt").write_text("0.5\n1.5\n")
    options = "--load", "10:5,10:100", "--service-times", tmp_path / "service.txt", "--json"
    run = json.loads(cleanlane("simulate", "-", *options, stdin=json.dumps(SCENARIO)).stdout)
    assert run["jobs"] == pytest.approx(1050, rel=0.1)
    assert 0.1 < run["routing"]["meters"]["b"] < 0.3


@pytest.mark.parametrize("command", ["plan", "simulate"])
def test_an_unstable_scenario_exits_1_with_the_most_stable_load(command):
    overloaded = SCENARIO | {"streams": [{"name": "meters", "rate": 300}]}
    plan = json.loads(cleanlane(command, "-", "--json", stdin=json.dumps(overloaded), status=1).stdout)
    assert (plan["feasible"], plan["cost"], plan["response_time"]) == (False, None, None)
    assert "275" in plan["reason"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"streams": [{"name": "meters", "rate": -1}]}, "streams.0.rate cannot be"),
        ({"discrad": True}, 'discrad is not a known key. Did you mean "discard"'),
        ({"servers": [{"name": "a", "mean": {"other": 1}, "failure": 0}]}, 'no value for the stream "meters"'),
        ({"servers": [{"name": "a", "mean": 0, "failure": 0}]}, "servers.0.mean"),
        ({"servers": [{"name": "discard", "mean": 1, "failure": 0}]}, "reserved"),
        ({"workers": 2}, "go together"),
    ],
)
def test_a_bad_scenario_names_its_field(change, words):
    assert words in cleanlane("plan", "-", stdin=json.dumps(SCENARIO | change), status=2).stderr
