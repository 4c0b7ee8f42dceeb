"""The manual's examples run, and its references are complete."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
import typer

from cleanlane import load
from cleanlane.workspace.settings import ColumnSettings, StreamSettings
from service.cli import app
from service.settings.tables import KafkaSettings, Limits, RoutingSettings, ServiceSettings
from tests.support import ROOT, blocks, edit_stream, serving

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shell(script, folder):
    path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
    subprocess.run(["bash", "-euc", script], cwd=folder, env={"PATH": path}, check=True, timeout=200)


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    on_files, over_http = blocks("tutorial.md", "sh")
    shell(on_files, tmp_path)
    with serving(tmp_path / "workspace", tmp_path / "data") as server:
        shell(over_http.replace("http://127.0.0.1:8000", server.url), tmp_path)
    assert len(json.loads((tmp_path / "answer.json").read_text())["rows"]) == 2000
    subprocess.run([sys.executable, "-c", *blocks("tutorial.md", "python")], cwd=tmp_path, check=True)


def test_the_examples_for_models_and_steps_run():
    subprocess.run(
        [sys.executable, "-c", "".join(blocks("extending.md", "python") + blocks("models.md", "python"))],
        check=True,
    )


def test_the_routing_examples_run(tmp_path):
    (tmp_path / "scenario.json").write_text(*blocks("routing.md", "json"))
    shell(*blocks("routing.md", "sh"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("schema.md", "clean.csv"),
        ("your-data.md", "flags.csv"),
        ("health.md", "flagged.csv"),
        ("labels.md", "labelled.csv"),
    ],
)
def test_a_how_to_runs(page, result, tmp_path):
    shell(*blocks(page, "sh"), tmp_path)
    assert (tmp_path / result).read_text().count("\n") > 100


def test_the_checks_of_the_manual_load(own_workspace, frame):
    edit_stream(own_workspace, **tomlkit.parse(*blocks("corrections.md", "toml")).unwrap()["streams"]["readings"])
    assert "breaks the check pm25 <= pm10" in set(
        load(own_workspace).clean(frame[:50].assign(pm25=frame.pm10 + 1)).changes.reason
    )


def test_every_command_is_listed_with_its_options():
    def commands(group, path=""):
        for name, command in group.commands.items():
            yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(path + name, command)]

    rows = (ROOT / "docs/commands.md").read_text().splitlines()
    for name, command in commands(typer.main.get_command(app)):
        (row,) = (row for row in rows if re.match(rf"\| `{name}[ `]", row))
        spellings = [option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)]
        options = {option for option in spellings if option.startswith("--")}
        assert set(re.findall(r"--[a-z0-9-]+", row)) == options, name


def test_every_setting_and_metric_is_listed():
    settings, listed = ((ROOT / "docs" / page).read_text() for page in ("settings.md", "metrics.md"))
    keys = {
        key
        for table in (ColumnSettings, StreamSettings, RoutingSettings, ServiceSettings, KafkaSettings, Limits)
        for key in table.model_fields
    }
    assert [key for key in keys if not re.search(rf"[`.]{key}\b", settings)] == []
    source = "".join((ROOT / "service/watchers" / name).read_text() for name in ("metrics.py", "gauges.py"))
    metrics = re.findall(r'_(?:counter|gauge|histogram)\(\s*"(\w+)"', source)
    assert len(metrics) > 20
    assert [metric for metric in metrics if f"`{metric}" not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            assert anchor in [
                h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            ]
