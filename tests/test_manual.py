"""The manual's examples run, and its references are complete."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cleanlane.workspace.folder import ColumnSettings, StreamSettings
from service.settings import Kafka, Limits, Routing, Service
from tests.support import ROOT, serving

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
    subprocess.run(["bash", "-euc", script], cwd=folder, env={"PATH": path}, check=True, timeout=200)


def test_the_tutorial_runs(tmp_path):
    on_files, over_http = blocks("tutorial.md", "sh")
    shell(on_files, tmp_path)
    with serving(tmp_path / "workspace", tmp_path / "data") as server:
        shell(over_http.replace("http://127.0.0.1:8000", server.url), tmp_path)
    assert len(json.loads((tmp_path / "answer.json").read_text())["rows"]) == 2000
    subprocess.run([sys.executable, "-c", *blocks("tutorial.md", "python")], cwd=tmp_path, check=True)


def test_the_examples_for_models_and_steps_run():
    subprocess.run(
        [sys.executable, "-c", "".join(blocks("steps.md", "python") + blocks("models.md", "python"))], check=True
    )


def test_the_routing_examples_run(tmp_path):
    (tmp_path / "scenario.json").write_text(*blocks("routing.md", "json"))
    shell(*blocks("routing.md", "sh"), tmp_path)


def test_every_setting_and_metric_is_listed():
    settings, operating = ((ROOT / "docs" / page).read_text() for page in ("settings.md", "operating.md"))
    keys = {
        key for table in (ColumnSettings, StreamSettings, Routing, Service, Kafka, Limits) for key in table.model_fields
    }
    assert [key for key in keys if not re.search(rf"[`.]{key}\b", settings)] == []
    metrics = re.findall(
        r'_(?:counter|gauge|settable|histogram)\(\s*"(\w+)"', (ROOT / "service/metrics.py").read_text()
    )
    assert len(metrics) > 20
    assert [metric for metric in metrics if f"`{metric}" not in operating] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            assert anchor in [
                h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            ]
