"""Test the dataflow's error handlers, which correct rows while a flow runs.

The tests cover the example in the Popper paper (Jindal et al., DEEM 2024), which rows are computed again after a
correction, why loops of corrections end, and what a handler may not do.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from cleanlane.dataflow import DROP, PASS, Edge, Flow, FlowError, RowHandler, RowSetHandler
from cleanlane.errors import CleanlaneError


class Check(RowHandler):
    """A row handler for tests, which detects and corrects rows by calling the functions that it was given.

    The attribute `given` has one list for each call of `correct`, with the ids of that call's rows.
    """

    def __init__(self, detect, correct=lambda rows: None, fate=PASS):
        self._detect = detect
        self._correct = correct
        self._fate = fate
        self.given = []

    def detect(self, rows):
        return self._detect(rows)

    def correct(self, rows):
        self.given.append(rows.ids.tolist())
        self._correct(rows)

    def eventually(self, rows):
        return self._fate(rows) if callable(self._fate) else self._fate


def counted(function, counts):
    """Wrap `function` so that each call also appends the number of rows that it was given to the list `counts`."""

    def count(rows, *more):
        counts.append(len(rows))
        return function(rows, *more)

    return count


def always(rows):
    return np.ones(len(rows), dtype=bool)


def lookup(table, keys):
    return np.array([table[key] for key in keys.tolist()])


def traffic(handlers):
    """Run the traffic-video dataflow of the Popper paper's Figure 1, and return the flow, its result and its checks.

    Lookup tables stand in for the paper's models. The data has three errors: truck 3 is missed in video frame 4, and
    two number plates are misread. The flow has the error handlers that mend them only if `handlers` is true.
    """
    # Each is a frame, an object and its box.
    seen = np.array([(1, 1, 10), (1, 2, 20), (2, 2, 22), (3, 3, 30), (5, 3, 34), (6, 4, 40), (7, 5, 50)])
    plates = {120: "456", 122: "456", 130: "123", 132: "123", 134: "123", 140: "789", 150: "???", 0: ""}

    def track(rows):
        found = seen[np.isin(seen[:, 0], rows["f_id"])]
        kind = np.where(found[:, 1] == 1, "car", "truck")
        return rows["f_id"].searchsorted(found[:, 0]), {"obj_id": found[:, 1], "obj_type": kind, "b_box": found[:, 2]}

    class Flicker(RowSetHandler):
        def detect(self, rows):
            return (np.diff(rows["f_id"]) > 1).any()

        def correct(self, rows):
            frames = np.setdiff1d(np.arange(rows["f_id"][0], rows["f_id"][-1]), rows["f_id"])
            boxes = np.interp(frames, rows["f_id"], rows["b_box"]).astype(int)
            rows.take(rows["f_id"].searchsorted(frames) - 1).append({"f_id": frames, "b_box": boxes})

    def unregistered(rows):
        return np.equal(rows["f_type"], None)

    def find_again(rows):
        boxes = rows.ancestors(found)
        boxes.edit({"n_box": boxes["b_box"] + 100})

    def read_again(rows):
        rows.ancestors(read).edit({"v_num": lookup(plates, rows["n_box"])})

    flow = Flow()
    objects = stream = flow.extract("frames").process(track, name="odt")
    if handlers:
        stream = objects.group_by("obj_id").handle(Flicker(), appends=objects, name="flicker")
    trucks = stream.filter(lambda rows: rows["obj_type"] == "truck", name="trucks")
    found = trucks.map(lambda rows: {"n_box": np.where(rows["b_box"] == 22, 0, rows["b_box"] + 100)}, name="findNP")
    read = found.map(lambda rows: {"v_num": lookup(plates | {134: "L23"}, rows["n_box"])}, name="ocr")
    stream = read.join(flow.extract("register"), "v_num", how="left", name="join")
    checks = []
    if handlers:
        box = stream.handle(Check(unregistered, find_again, PASS), edits=found, name="box")
        text = box.handle(Check(unregistered, read_again, DROP), edits=read, name="text")
        checks = [box, text]
        stream = text
    shifted = stream.map(lambda rows: {"t": rows["f_id"] - 1}, name="time")
    shifted.window("t", 5, by="f_type").aggregate(n=("obj_id", "count"), name="count").output("counts")
    register = {"v_num": ["123", "456", "789"], "f_type": ["diesel", "petrol", "CNG"]}
    result = flow.run(frames={"f_id": np.arange(1, 8)}, register=register)
    return SimpleNamespace(flow=flow, result=result, checks=checks)


def test_the_three_handlers_of_figure_1_mend_the_counts():
    unhandled = traffic(handlers=False).result["counts"].to_pandas().fillna("none")
    assert unhandled.to_numpy().tolist() == [
        ["CNG", 5, 1],
        ["diesel", 0, 1],
        ["petrol", 0, 1],
        ["none", 0, 2],
        ["none", 5, 1],
    ]
    handled = traffic(handlers=True)
    result = handled.result
    box, text = handled.checks
    assert result["counts"].to_pandas().to_numpy().tolist() == [["CNG", 5, 1], ["diesel", 0, 3], ["petrol", 0, 2]]
    assert result.passed(box)["f_id"].tolist() == result.dropped(text)["f_id"].tolist() == [7]
    assert len(result.dropped(box)) == len(result.passed(text)) == 0
    sources = result["counts"].take(1).sources()
    assert sources["frames"]["f_id"].tolist() == [3, 5]  # frame 4's row is a copy of frame 3's
    assert sources["register"]["v_num"].tolist() == ["123"]


def test_figure_1_has_its_labels_blocking_edges_and_stages():
    lines = [line.strip() for line in traffic(handlers=True).flow.explain().splitlines()]
    assert "join: join of ocr [im+-], register [i~m-]" in lines
    assert "box: handler of join [im+-]; edits findNP" in lines
    assert "register+ => join+, join-" in lines
    assert "box+ -> findNP+, findNP-, text+" in lines
    assert not [line for line in lines if line.startswith(("register-", "odt-"))]  # nothing deletes there
    assert lines[lines.index("stages") + 1 :] == [
        "1 (loops): frames, odt, flicker, trucks",
        "2: register",
        "3 (loops): findNP, ocr, join, box, text, time, window_11, count, counts",
    ]


def test_only_the_affected_rows_and_groups_are_computed_again():
    mapped = []
    reduced = []
    detected = []
    after = []

    def lower_the_largest(rows):
        members = rows.ancestors(readings)
        members.take(members["v"].argmax()).edit({"v": 1})

    flow = Flow()
    readings = flow.extract("readings")
    doubled = readings.map(counted(lambda rows: {"w": 2 * rows["v"]}, mapped))
    sums = doubled.group_by("k").reduce(counted(lambda rows: {"sum": rows["w"].sum()}, reduced))
    checked = sums.handle(Check(counted(lambda rows: rows["sum"] > 20, detected), lower_the_largest), edits=readings)
    checked.map(counted(lambda rows: {}, after)).output("sums")
    result = flow.run(readings={"k": np.arange(1000) // 10, "v": np.where(np.arange(1000) == 123, 99, 1)})
    assert mapped == [1000, 1]
    assert reduced == [10] * 101
    assert detected == [100, 1]
    assert after == [100]
    assert result["sums"]["sum"].tolist() == [20] * 100
    assert result.corrected(checked)["k"].tolist() == [12]


@pytest.mark.parametrize(
    ("edge", "after_an_append", "after_a_deletion"),
    [
        (Edge.MONOTONIC, [1], []),
        (Edge.MONOTONIC_APPENDS, [1], [9]),
        (Edge.NON_MONOTONIC_DELETES, [11], []),
        (Edge.NON_INCREMENTAL, [11], [9]),
    ],
)
def test_an_edge_label_decides_what_starts_over(edge, after_an_append, after_a_deletion):
    def calls(change):
        flow = Flow()
        counts = []
        source = flow.extract("source")
        check = Check(lambda rows: rows["v"] == 3, lambda rows: change(rows.ancestors(source)))
        source.map(counted(lambda rows: {}, counts), edge=edge).handle(check, appends=source, deletes=source)
        flow.run(source={"v": np.arange(10)})
        return counts

    assert calls(lambda rows: rows.append({"v": 30})) == [10, *after_an_append]
    assert calls(lambda rows: rows.delete()) == [10, *after_a_deletion]


def test_a_pipelined_edge_spares_a_scan_the_work_that_a_blocking_one_wastes():
    def run(edge):
        def count_on(rows, previous):
            return {"n": np.arange(1, len(rows) + 1) + (0 if previous is None else previous["n"][0])}

        flow = Flow()
        counts = []
        scan = flow.extract("rows").group_by().scan(counted(count_on, counts), batch=10)
        check = Check(lambda rows: rows["n"] >= 20, lambda rows: rows.ancestors(scan).edit({"n": 0}))
        scan.map(lambda rows: {}, edge=edge).handle(check, edits=scan).output("out")
        assert flow.run(rows={"t": np.arange(200)})["out"]["n"].tolist() == [n % 20 for n in range(1, 201)]
        return sum(counts)

    assert run(Edge.MONOTONIC) == 200
    assert run(Edge.NON_INCREMENTAL) == sum(range(20, 201, 20))


def test_no_handler_sees_a_group_that_a_scan_has_not_finished():
    flow = Flow()
    check = Check(lambda rows: rows["n"] != 9)
    scan = flow.extract("rows").group_by().scan(lambda rows, previous: {}, batch=2)
    scan.group_by("k").aggregate(n=("k", "count")).handle(check, edits=scan)
    flow.run(rows={"k": np.arange(18) % 2})
    assert check.given == []


def test_a_handler_mends_a_transform_from_neighbours_and_runs_share_nothing():
    def mend(rows):
        doubted = rows.ancestors(cleaned)
        raw = rows.read(readings)["v"]
        at = rows.ancestors(readings).positions
        doubted.edit({"clean": (raw[at - 1] + raw[at + 1]) / 2})

    flow = Flow()
    calls = []
    readings = flow.extract("readings")
    cleaned = readings.group_by("k").transform(counted(lambda rows: {"clean": rows["v"].clip(0)}, calls))
    first = cleaned.handle(Check(lambda rows: rows["clean"][:, 0] > 9, mend), edits=cleaned)
    second = first.handle(Check(lambda rows: rows["clean"][:, 0] > 40, fate=DROP))
    second.output("out")
    values = np.array([1.0, 50, 3, 4, 30, 90, 6])[:, None] * [1, 2]
    for _ in range(2):
        result = flow.run(readings={"k": np.arange(7) % 2, "v": values})
        assert result["out"]["clean"].tolist() == [[1, 2], [2, 4], [3, 6], [4, 8], [18, 36], [6, 12]]
        assert result.corrected(first).ancestors(readings).ids.tolist() == [1]
        assert result.passed(first).ancestors(readings).ids.tolist() == [4, 5]
        assert result.dropped(second).ancestors(readings).ids.tolist() == [4]
    assert calls == [4, 3, 4, 3]
    assert values[1, 0] == 50


def test_an_edit_holds_until_its_cell_is_computed_differently():
    flow = Flow()
    source = flow.extract("source")
    mapped = source.map(lambda rows: {"b": rows["a"] // 10})
    first = mapped.handle(Check(always, lambda rows: rows.edit({"b": -1})), edits=mapped)
    first.handle(Check(always, lambda rows: rows.ancestors(source).edit({"a": [11, 35]})), edits=source).output("out")
    assert flow.run(source={"a": [10, 20]})["out"]["b"].tolist() == [-1, 3]


def test_a_row_that_only_moves_changes_what_depends_on_the_order():
    flow = Flow()
    source = flow.extract("source")
    totals = source.order_by("t").select("v").group_by().transform(lambda rows: {"total": rows["v"].cumsum()})
    late = Check(lambda rows: rows["total"] == 1, lambda rows: rows.ancestors(source).edit({"t": 9}))
    totals.handle(late, edits=source).output("out")
    assert flow.run(source={"t": [0, 1, 2], "v": [1, 10, 100]})["out"]["total"].tolist() == [10, 110, 111]


def test_each_row_can_have_its_own_fate():
    flow = Flow()
    flow.extract("rows").handle(Check(always, fate=lambda rows: np.where(rows["v"] > 1, DROP, PASS))).output("out")
    assert flow.run(rows={"v": [1, 2, 0]})["out"]["v"].tolist() == [1, 0]


def test_a_handler_that_keeps_appending_ends():
    flow = Flow()
    source = flow.extract("source")
    check = Check(always, lambda rows: rows.ancestors(source).append({"v": rows["v"] + 1}))
    source.group_by("v").aggregate(n=("v", "count")).handle(check, appends=source).output("out")
    assert flow.run(source={"v": [0, 10]})["out"]["v"].tolist() == [0, 1, 10, 11]


def test_a_correction_that_makes_a_new_wrong_row_each_time_ends():
    flow = Flow()
    source = flow.extract("source")
    check = Check(always, lambda rows: rows.ancestors(source).edit({"v": rows["v"] + 1}), DROP)
    handled = source.group_by("v").aggregate(n=("v", "count")).handle(check, edits=source)
    assert flow.run(source={"v": [0]}).dropped(handled)["v"].tolist() == [1]


def test_handlers_that_undo_each_other_end():
    flow = Flow()
    source = flow.extract("source")
    up = source.handle(Check(lambda rows: rows["v"] == 0, lambda rows: rows.edit({"v": 1})), edits=source)
    down = Check(lambda rows: rows["v"] == 1, lambda rows: rows.ancestors(source).edit({"v": 0}))
    up.handle(down, edits=source).output("out")
    result = flow.run(source={"v": [0, 1, 2]})
    assert result["out"]["v"].tolist() == [0, 1, 2]
    assert result.passed(up).ids.tolist() == [0]


def test_handlers_that_feed_each_other_through_a_join_end():
    flow = Flow()
    left, right = flow.extract("left"), flow.extract("right")
    stream = left.join(right, "k")
    for side in (left, right):
        stream = stream.handle(Check(always, lambda rows, side=side: rows.ancestors(side).append({})), appends=side)
    result = flow.run(left={"k": [1]}, right={"k": [1]})
    assert len(result.read(left)) == 2
    assert len(result.read(right)) == 3
    assert len(result.read(stream)) == 6


@pytest.mark.parametrize(
    ("correct", "message"),
    [
        (lambda rows, s: 1 / 0, "correct raised ZeroDivisionError: division by zero. Make it cope"),
        (lambda rows, s: rows.read(s).take(0).edit({"v": 0}), 'edits row 0 of "source", from which no doubted row'),
        (lambda rows, s: rows.ancestors(s).delete(), 'deletes row 2 of "source", which it has not declared. Pass'),
        (lambda rows, s: rows.ancestors(s).edit({"vv": 0}), 'no column "vv". Did you mean "v"'),
        (lambda rows, s: rows.ancestors(s).edit({"v": [1, 2]}), 'column "v" has 2 rows and the input has 1'),
        (lambda rows, s: rows.ancestors(s).edit({"v": "one"}), 'column "v" holds int64 .* cannot take <U3'),
        (lambda rows, s: rows.ancestors(Flow().extract("far")), '"far" is not upstream of "copy"'),
        (lambda rows, s: rows["v"].fill(0), "read-only"),
    ],
)
def test_a_bad_correction_names_the_handler_and_the_row(correct, message):
    flow = Flow()
    source = flow.extract("source")
    check = Check(lambda rows: rows["v"] == 7, lambda rows: correct(rows, source))
    source.map(lambda rows: {}, name="copy").handle(check, edits=source, name="check")
    with pytest.raises(CleanlaneError, match=f'handler "check", row 2 of "copy": .*{message}'):
        flow.run(source={"v": [5, 6, 7, 8]})


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (Check(lambda rows: np.array([1 // v > 0 for v in rows["v"].tolist()])), "row 3 of .*detect raised Zero"),
        (Check(lambda rows: rows["v"]), r"rows 0, 1, 2 and 2 more of .*in detect, got int64 of shape \(5,\)"),
        (Check(always, fate=None), "in eventually, the answer cannot be used"),
    ],
)
def test_a_bad_detection_or_fate_names_the_rows(check, message):
    flow = Flow()
    flow.extract("source").handle(check, name="check")
    with pytest.raises(FlowError, match=f'handler "check", .*{message}'):
        flow.run(source={"v": [1, 2, 3, 0, 4]})


def test_rows_cannot_be_changed_after_the_run():
    flow = Flow()
    flow.extract("source").output("out")
    with pytest.raises(FlowError, match="Change rows inside `correct`"):
        flow.run(source={"v": [1]})["out"].edit({"v": 2})
