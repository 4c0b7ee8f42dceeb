"""The manual's examples run, and its references are complete."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
import typer

import cleanlane
from cleanlane import dataflow, load, steps
from cleanlane.workspace.settings import ColumnSettings, StreamSettings
from service.cli import app
from service.settings.tables import KafkaSettings, Limits, RoutingSettings, ServiceSettings
from tests.support import CLEANLANE, ROOT, blocks, edit_stream, free_port, program, started, until, variables

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shell(script, folder, **variables):
    path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
    command = ["bash", "-euc", script]
    return subprocess.check_output(command, cwd=folder, env={"PATH": path, **variables}, text=True, timeout=300)


def test_the_tutorial_leads_from_a_topic_to_a_table_and_an_alarm(topics, tmp_path):
    program("sqlite3", "apt-get install sqlite3")
    port = free_port()
    settings = variables(topics.settings)
    text = "".join(blocks("tutorial.md", "console")).replace("127.0.0.1:9092", topics.broker)
    text = re.sub(r"\bplant\b", f"{topics.prefix}-plant", text).replace(":8000", f":{port}")
    commands = iter(re.findall(r"^\$ (.*)", text, re.MULTILINE))

    def run(command):
        return shell(command, tmp_path, **settings)

    while not (command := next(commands)).startswith("cleanlane serve"):
        run(command)
    serving = [CLEANLANE, *command.split()[1:], "--port", port]
    with started(serving, settings, cwd=tmp_path, stdout=subprocess.PIPE) as serve:
        assert serve.stdout.readline()
        flags, repairs, freeze, send, work, frozen = commands
        until(lambda: sum(map(int, re.findall(r"\d+", run(f"{flags} || true")))) == 96_000)
        assert "repaired" in run(flags)
        assert re.search(r"11800.0 +11.8 +repaired +unit", run(repairs))
        run(f"{freeze} && {send}")
        until(lambda: '"station-2","bad","temperature (frozen)"' in run(work))
        until(lambda: re.search(r"bad +frozen +9\d +0", run(frozen)))


@pytest.mark.slow
def test_the_examples_in_python_run(tmp_path):
    shell(*blocks("python.md", "sh"), tmp_path)
    script = "".join(blocks("extending.md", "python") + blocks("python.md", "python"))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "flags.png").exists()


def test_a_backup_can_be_restored(own_workspace, frame, tmp_path):
    assert "readings-" in shell("".join(blocks("operating.md", "sh")), tmp_path)
    restored = load(tmp_path / "restored/workspace")
    assert restored.clean(frame[:50]).rows.equals(load(own_workspace).clean(frame[:50]).rows)


@pytest.mark.parametrize("package", [cleanlane, dataflow, steps], ids=lambda package: package.__name__)
def test_every_public_function_and_class_has_an_example(package):
    public = {name: getattr(package, name) for name in package.__all__}
    documented = {name: one.__doc__ for name, one in public.items() if inspect.isclass(one) or inspect.isfunction(one)}
    assert len(documented) > 5
    assert [name for name, docstring in documented.items() if ">>>" not in docstring] == []


def test_the_routing_examples_run(tmp_path):
    (tmp_path / "scenario.json").write_text(*blocks("routing.md", "json"))
    shell(*blocks("routing.md", "sh"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "result"),
    [
        ("schema.md", "clean.csv"),
        ("tuning.md", "flags.csv"),
        ("health.md", "flagged.csv"),
        ("overruling.md", "labelled.csv"),
    ],
)
def test_a_how_to_runs(page, result, tmp_path):
    shell(*blocks(page, "sh"), tmp_path)
    assert (tmp_path / result).read_text().count("\n") > 100


def test_the_checks_of_the_manual_load(own_workspace, frame):
    edit_stream(own_workspace, **tomlkit.parse(blocks("overruling.md", "toml")[1]).unwrap()["streams"]["readings"])
    assert "breaks the check pm25 <= pm10" in set(
        load(own_workspace).clean(frame[:50].assign(pm25=frame.pm10 + 1)).changes.reason
    )


def test_a_test_is_turned_off_as_the_manual_says(own_workspace, frame):
    frozen = frame[6000:7000].assign(temperature=lambda rows: rows.temperature.mask(rows.sensor == "station-2", 14.2))
    assert "frozen" in set(load(own_workspace).clean(frozen).health.fault)
    edit_stream(own_workspace, **tomlkit.parse(blocks("overruling.md", "toml")[0]).unwrap()["streams"]["readings"])
    assert "frozen" not in set(load(own_workspace).clean(frozen).health.fault)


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
    settings, listed = ((ROOT / "docs" / page).read_text() for page in ("settings.md", "monitoring.md"))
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
