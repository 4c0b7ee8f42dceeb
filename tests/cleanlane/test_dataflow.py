"""Test the dataflow library's operators against pandas, its errors for bad graphs and inputs, and its manual page."""

import re
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from cleanlane.dataflow import Flow, FlowError, Rows
from tests.support import ROOT


@pytest.fixture
def readings():
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(random.integers(0, 300, 60), unit="min")
    values = np.where(random.random(60) < 0.3, np.nan, random.normal(size=60))
    return pd.DataFrame({"time": times, "sensor": random.choice(["a", "b", None], 60), "value": values})


def run(build, **inputs):
    """Build and run a dataflow, and return its output table.

    `build` is called with one source stream for each table in `inputs`, and returns the stream to output.
    """
    flow = Flow()
    build(*map(flow.extract, inputs)).output("out")
    return flow.run(**inputs)["out"]


def assert_same(rows, expected):
    pd.testing.assert_frame_equal(rows.to_pandas(), expected.reset_index(drop=True), check_dtype=False)


def test_tumbling_windows_agree_with_pandas_on_gaps_in_keys_and_values(readings):
    statistics = {how: ("value", how) for how in ("count", "sum", "mean", "min", "max")}
    rows = run(lambda s: s.window("time", timedelta(minutes=20), by="sensor").aggregate(**statistics), r=readings)
    grouped = readings.assign(window=readings.time.dt.floor("20min")).groupby(["sensor", "window"], dropna=False)
    assert_same(rows, grouped.agg(**statistics).reset_index())


def test_a_sliding_window_holds_its_start_but_not_its_end():
    rows = run(lambda s: s.window("t", 3, 2).aggregate(n=("t", "count")), r={"t": [0, 1, 2, 5, np.nan]})
    assert dict(zip(rows["window"], rows["n"], strict=True)) == {-2: 1, 0: 3, 2: 1, 4: 1}
    assert rows.take(rows["window"] == 0).sources()["r"].ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize("descending", [False, True])
def test_ordering_agrees_with_pandas(readings, descending):
    expected = readings.sort_values(["sensor", "value"], ascending=not descending).assign(rank=range(60))
    assert_same(run(lambda s: s.order_by("sensor", "value", descending=descending, rank="rank"), r=readings), expected)


@pytest.mark.parametrize("how", ["inner", "left"])
def test_joins_agree_with_pandas(readings, how):
    sites = pd.DataFrame({"sensor": ["a", "a", "c"], "value": [1, 2, 3], "since": pd.to_datetime(["2020"] * 3)})
    rows = run(lambda left, right: left.join(right, "sensor", how=how), left=readings, right=sites)
    assert_same(rows, readings.merge(sites, on="sensor", how=how, suffixes=("", "_right")))


def test_a_gap_in_a_key_matches_nothing():
    keys = {"k": [np.nan, 1]}
    assert run(lambda left, right: left.join(right, "k"), left=keys, right=keys)["k"].tolist() == [1]


def test_a_row_reached_by_two_paths_is_one_ancestor():
    rows = run(lambda s: s.join(s.group_by("k").aggregate(top=("v", "max")), "k"), r={"k": [1, 2, 1], "v": [5, 6, 7]})
    sources = rows.sources()["r"]
    assert sources.of.tolist() == [0, 0, 1, 2, 2]
    assert sources["v"].tolist() == [5, 7, 6, 5, 7]


def test_an_empty_input_keeps_its_columns(readings):
    def build(stream):
        doubled = stream.map(lambda rows: {"double": 2 * rows["value"]})
        return doubled.window("time", timedelta(hours=1), by="sensor").aggregate(top=("double", "max"))

    frame = run(build, r=readings[:0]).to_pandas()
    assert len(frame) == 0
    assert list(frame) == ["sensor", "window", "top"]


def test_a_sink_gets_the_final_rows_once():
    flow = Flow()
    written = []
    flow.extract("r").filter(lambda rows: rows["v"][:, 0] > 1).output("out", written.append)
    flow.run(r=Rows({"v": [[1, 2], [3, 4]]}))
    assert [rows.to_pandas().v[0].tolist() for rows in written] == [[3, 4]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: s.map(lambda rows: {"w": [1]}), 'map "map_1", rows 0, 1, 2 of "r": .*"w" has 1 rows and the input'),
        (lambda s: s.map(lambda rows: None), "got NoneType in place of columns"),
        (lambda s: s.map(lambda rows: {"w": [[1], [2, 3], []]}), 'column "w" differ in shape'),
        (lambda s: s.map(lambda rows: {"w": [1 / v for v in rows["v"].tolist()]}), 'row 1 of "r": .*ZeroDivisionError'),
        (lambda s: s.filter(lambda rows: rows["v"]), "Return True or False for each row"),
        (lambda s: s.process(lambda rows: ([3], {})), "Return positions in the input"),
        (lambda s: s.group_by("v").reduce(lambda rows: {"a": [1], "b": [1, 2]}), '"b" has 2 rows and column "a" has 1'),
        (lambda s: s.group_by("v").reduce(lambda rows: {str(rows["v"]): 1}), "Return the same columns every time"),
        (lambda s: s.group_by("V").aggregate(), 'aggregate "aggregate_1": there is no column "V". Did you mean "v"'),
        (lambda s: s.group_by().aggregate(m=("s", "mean")), 'column "s" holds <U1, which has no mean'),
        (lambda s: s.group_by().aggregate(m=("v", "mode")), "is not a column and a statistic. Choose from"),
        (lambda s: s.window("v", timedelta(hours=1)).aggregate(), "Give a timedelta for dates and times"),
        (lambda s: s.window("v", 0), "Pass two positive numbers"),
        (lambda s: s.join(s.map(lambda rows: {"v": rows["s"]}), "v"), 'join "join_2": column "v" holds int64'),
        (lambda s: s.join(Flow().extract("far"), "v"), "is no stream of this flow"),
        (lambda s: s.map(dict, name="r"), 'already an operator "r"'),
        (lambda s: s.handle(object()), "is not a RowHandler"),
        (lambda s: s.flow.extract("more"), r"given \['r'\] and its extractors are \['r', 'more'\]"),
    ],
)
def test_a_mistake_is_named_with_its_place(build, message):
    with pytest.raises(FlowError, match=message):
        run(build, r={"v": [1, 0, 2], "s": ["a", "b", "c"]})


def test_an_input_with_columns_of_unequal_length_is_refused():
    with pytest.raises(FlowError, match='extractor "r": column "b" has 1 rows and column "a" has 2'):
        run(lambda stream: stream, r={"a": [1, 2], "b": [1]})


def test_the_package_imports_neither_pandas_nor_scipy():
    script = "import sys, cleanlane.dataflow; print({'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


def test_the_manual_prints_what_it_says(capsys):
    page = (ROOT / "docs/dataflow.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
