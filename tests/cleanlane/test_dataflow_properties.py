"""Test that random dataflow graphs with random corrections give what pandas computes from the corrected data."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from cleanlane.dataflow import Edge, Flow, RowHandler, RowSetHandler

COLUMNS = ["k", "v"]


def running_total(rows, previous):
    return {"v": rows["v"].cumsum() + (0 if previous is None else previous["v"][0])}


def twice_if_odd(rows):
    parents = np.arange(len(rows)).repeat(1 + (rows["v"] % 2).astype(int))
    return parents, {"v": rows["v"][parents] + np.arange(len(parents)) - parents.searchsorted(parents)}


def twice_if_odd_by_pandas(frame, _):
    copies = frame.loc[frame.index.repeat(1 + (frame.v % 2).astype(int))]
    return copies.assign(v=copies.v + copies.groupby(level=0).cumcount())


def joined(how):
    def by_flow(stream, other):
        pairs = stream.join(other, "k", how=how)
        return pairs.map(lambda rows: {"v": rows["v"] + np.nan_to_num(rows["v_right"], nan=7)})

    def by_pandas(frame, other):
        pairs = frame.reset_index().merge(other.reset_index(), on="k", how=how).sort_values(["index_x", "index_y"])
        return pairs.assign(v=pairs.v_x + pairs.v_y.fillna(7))

    return by_flow, by_pandas


def sliding_by_pandas(frame, _):
    both = pd.concat([frame.assign(k=frame.k // 2 * 2 - back) for back in (0, 2)])
    return both.groupby("k", as_index=False).v.sum()


def combined_by_pandas(frame, other):
    return frame.groupby("k").v.sum().sub(other.groupby("k").v.sum(), fill_value=0).sort_index().reset_index()


def by_window(groups):
    return groups.aggregate(v=("v", "sum")).map(lambda rows: {"k": rows["window"]})


# Each takes and gives the columns k and v: first as a stream, then as a DataFrame.
STEPS = {
    "map": (
        lambda s, _: s.map(lambda rows: {"v": rows["v"] // 2 + rows["k"]}),
        lambda f, _: f.assign(v=f.v // 2 + f.k),
    ),
    "rekey": (lambda s, _: s.map(lambda rows: {"k": rows["v"] % 3}), lambda f, _: f.assign(k=f.v % 3)),
    "declared": (
        lambda s, _: s.map(lambda rows: {"v": rows["v"] - rows["v"].min()}, edge=Edge.NON_INCREMENTAL),
        lambda f, _: f.assign(v=f.v - f.v.min()),
    ),
    "filter": (lambda s, _: s.filter(lambda rows: rows["v"] % 4 > 0), lambda f, _: f[f.v % 4 > 0]),
    "process": (lambda s, _: s.process(twice_if_odd), twice_if_odd_by_pandas),
    "sum": (
        lambda s, _: s.group_by("k").aggregate(v=("v", "sum")),
        lambda f, _: f.groupby("k", as_index=False).v.sum(),
    ),
    "head": (
        lambda s, _: s.group_by("k").reduce(lambda rows: {"v": rows["v"][:2]}),
        lambda f, _: f.groupby("k").head(2).sort_values("k", kind="stable"),
    ),
    "transform": (
        lambda s, _: s.group_by("k").transform(lambda rows: {"v": np.maximum.accumulate(rows["v"])}),
        lambda f, _: f.assign(v=f.groupby("k").v.cummax()),
    ),
    "whole": (
        lambda s, _: s.group_by().transform(lambda rows: {"v": rows["v"][::-1]}),
        lambda f, _: f.assign(v=f.v.to_numpy()[::-1]),
    ),
    "scan": (
        lambda s, _: s.group_by("k").scan(running_total, batch=2),
        lambda f, _: f.assign(v=f.groupby("k").v.cumsum()),
    ),
    "hidden order": (
        lambda s, _: s.order_by("v", descending=True).map(lambda rows: {"v": rows["v"] % 2}),
        lambda f, _: f.sort_values("v", ascending=False, kind="stable").assign(v=lambda f: f.v % 2),
    ),
    "rank": (
        lambda s, _: s.order_by("k", rank="v"),
        lambda f, _: f.sort_values("k", kind="stable").assign(v=np.arange(len(f))),
    ),
    "inner": joined("inner"),
    "left": joined("left"),
    "combine": (
        lambda s, other: s.group_by("k").combine(other, lambda a, b: {"v": a["v"].sum() - b["v"].sum()}),
        combined_by_pandas,
    ),
    "tumbling": (
        lambda s, _: by_window(s.window("k", 2)),
        lambda f, _: f.assign(k=f.k // 2 * 2).groupby("k", as_index=False).v.sum(),
    ),
    "sliding": (lambda s, _: by_window(s.window("k", 4, 2)), sliding_by_pandas),
}


class RandomCorrections:
    """A mixin for error handlers that edits, appends and deletes random ancestor rows, and logs each change.

    A row's ancestors are the upstream rows that it was computed from. `targets` maps each stream that may be changed to
    the dict that holds its log.
    """

    def __init__(self, seed, targets):
        self.random = np.random.default_rng(seed)
        self.targets = targets

    def correct(self, rows):
        for stream, log in self.targets.items():
            log.setdefault("ids", rows.read(stream).ids)
            ancestors = rows.ancestors(stream)
            for n in self.random.permutation(len(ancestors))[:3]:
                row = ancestors.take(n)
                action = self.random.choice(["edit", "edit", "append", "delete"])
                values = {str(self.random.choice(COLUMNS)): int(self.random.integers(6))}
                if action == "delete":
                    row.delete()
                elif action == "append":
                    row.append(values)
                else:
                    row.edit(values)
                log.setdefault("changes", []).append((action, row.ids[0], values))


class RandomRowHandler(RandomCorrections, RowHandler):
    def detect(self, rows):
        return rows["v"] % 3 < 2


class RandomSetHandler(RandomCorrections, RowSetHandler):
    def detect(self, rows):
        return rows["v"].sum() % 3 < 2


def replayed(frame, log):
    """Return the DataFrame as it is after the edits, appends and deletions in `log`.

    The changes are made one at a time on plain records, so the result does not depend on the dataflow engine.
    """
    if "changes" not in log:
        return frame
    records = frame.to_dict("records")
    rows = {
        id_: {"at": at, "gone": False, **row} for at, (id_, row) in enumerate(zip(log["ids"], records, strict=True))
    }
    for action, id_, values in log["changes"]:
        if action == "append":
            rows[len(rows)] = rows[id_] | values | {"gone": False}
        else:
            rows[id_] |= values if action == "edit" else {"gone": True}
    left = sorted((row for row in rows.values() if not row["gone"]), key=lambda row: row["at"])
    return pd.DataFrame(left, columns=COLUMNS, dtype=float)


def tables(most):
    rows = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), min_size=1, max_size=most)
    return rows.map(lambda pairs: pd.DataFrame(pairs, columns=COLUMNS, dtype=float))


def with_random_handler(stream, targets, data):
    """Return the stream with a random error handler attached, which handles either single rows or groups of rows.

    The handler may edit, append and delete rows of the streams in `targets`.
    """
    allowed = dict.fromkeys(["edits", "appends", "deletes"], tuple(targets))
    seed = data.draw(st.integers(0, 99))
    if data.draw(st.booleans()):
        return stream.handle(RandomRowHandler(seed, targets), **allowed)
    return stream.group_by("k").handle(RandomSetHandler(seed, targets), **allowed)


@settings(max_examples=150)
@given(tables(10), tables(4), st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=4), st.data())
def test_the_incremental_result_is_that_of_a_fresh_run_on_the_corrected_data(frame, other, steps, data):
    # The corrections go to the input of one step. The log needs all of that to exist, so no scan comes before it.
    target = data.draw(st.integers(0, steps.index("scan") if "scan" in steps else len(steps) - 1))
    flow = Flow()
    target_log = {}
    right_log = {}
    handled = 0
    streams = []
    stream = flow.extract("left")
    right = flow.extract("right")
    # If the right input fed a step before the target, its corrections would undo the target's.
    correct_right = not {"inner", "left", "combine"} & set(steps[:target])
    for n, step in enumerate(steps):
        if n == target:
            corrected = stream
        by_flow, _ = STEPS[step]
        stream = by_flow(stream, right).select(*COLUMNS)
        is_last = n == len(steps) - 1
        while n >= target and handled < 3 and (data.draw(st.booleans()) or (is_last and not handled)):
            targets = {corrected: target_log}
            if correct_right and right.node in stream.node.upstream:
                targets[right] = right_log
            stream = with_random_handler(stream, targets, data)
            handled += 1
        streams.append(stream)
    result = flow.run(left=frame, right=other)

    other = replayed(other, right_log)
    for n, (step, stream) in enumerate(zip(steps, streams, strict=True)):
        _, by_pandas = STEPS[step]
        frame = by_pandas(replayed(frame, target_log) if n == target else frame, other)
        frame = frame[COLUMNS].reset_index(drop=True)
        expected = replayed(frame, target_log) if n + 1 == target else frame
        rows = result.read(stream)
        assert len(rows) == len(expected)
        if len(rows):
            assert np.column_stack([rows["k"], rows["v"]]).tolist() == expected.to_numpy().tolist()


@given(st.lists(st.integers(0, 9), max_size=30), st.integers(1, 8))
def test_a_scan_goes_on_from_each_correction_whatever_its_batch(values, batch):
    class Overflow(RowHandler):
        def detect(self, rows):
            return rows["v"] > 12

        def correct(self, rows):
            rows.edit({"v": 0})

    flow = Flow()
    totals = flow.extract("values").group_by("k").scan(running_total, batch=batch)
    totals.handle(Overflow(), edits=totals).output("totals")
    keys = np.arange(len(values)) % 2
    total = [0, 0]
    expected = []
    for key, value in zip(keys, values, strict=True):
        total[key] = 0 if total[key] + value > 12 else total[key] + value
        expected.append(total[key])
    assert flow.run(values={"k": keys, "v": values})["totals"]["v"].tolist() == expected
