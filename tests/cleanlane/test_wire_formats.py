"""Test the commands on InfluxDB's formats, SenML, Kafka Connect's envelope, and numbers in unusual notations."""

import json

import numpy as np
import pandas as pd
import pytest

from cleanlane import InputError
from cleanlane.io.formats import Format, read_body, write_table
from cleanlane.io.table import Patch
from cleanlane.schema.inference.schema_search import Hints, find_schema
from tests.shapes import line_protocol, wave, with_spikes
from tests.support import cleanlane

TRUE = wave(1200, 20, 3).reshape(2, -1).T.ravel()  # two sensors in turn
DIRTY, SPIKES = with_spikes(TRUE)


def cleaned(text, folder, name, *options):
    """Run `cleanlane tune` and `cleanlane clean` on the text, and return the text of the cleaned file.

    That file is written into `folder` as `name`. `options` are passed to `clean`.
    """
    (folder / "in").write_text(text)
    cleanlane("tune", folder / "in", "--out", folder / "workspace", "--budget", 0.001, "--no-flags")
    cleanlane("clean", folder / "in", "--using", folder / "workspace", "--out", folder / name, *options)
    return (folder / name).read_text()


def assert_repaired(values):
    assert np.flatnonzero(np.array(values) != DIRTY).tolist() == SPIKES
    assert values == pytest.approx(TRUE, abs=0.2)


def test_line_protocol_comes_out_as_it_came_but_for_its_repairs(tmp_path):
    out = cleaned("".join(line_protocol(DIRTY)), tmp_path, "out.txt")
    values = read_body(out.encode()).column("temp")
    assert_repaired(values)
    assert out == "".join(line_protocol(values))


def test_a_field_of_line_protocol_keeps_its_type_or_leaves_a_flag_and_a_cut_line_is_reported():
    table = read_body(b'm,t=a\\,b x=1.5,n=2i,s="q\\"",on=t 1000\n# note\nm,t=c x=3,n=4i 2000\nm,t=c x=3,n=4i 20')
    assert table.to_records()[0] == {
        "_measurement": "m",
        "t": "a,b",
        "x": 1.5,
        "n": 2,
        "s": 'q"',
        "on": True,
        "_time": 1000,
    }
    assert [one.text for one in table.skipped] == ["m,t=c x=3,n=4i 20"]
    rows = np.array([0, 1])
    patched = table.patched({"x": Patch(rows, np.array([2.0, np.nan])), "n": Patch(rows, np.array([7.0, 4.0]))})
    assert (
        write_table(patched, Format.LINE_PROTOCOL)
        == b'm,t=a\\,b x=2.0,n=7i,s="q\\"",on=t 1000\nm,t=c n=4i,x_flag="missing" 2000\n'
    )
    with pytest.raises(InputError, match="row 2 is no line protocol"):
        read_body(b"m x=1\nm x=oops\nm x=2\n")
    with pytest.raises(InputError, match="only rows that came as line protocol"):
        write_table(read_body(b"a,b\n1,2\n"), Format.LINE_PROTOCOL)


def test_annotated_csv_is_read_by_its_real_header_through_all_its_tables(tmp_path):
    head = (
        "#group,false,false,false,false,true,true\n#datatype,string,long,dateTime:RFC3339,double,string,string\n"
        "#default,_result,,,,,\n,result,table,_time,_value,_field,sensor\n"
    )
    times = pd.date_range("2024-03-01", periods=600, freq="10min").strftime("%Y-%m-%dT%H:%M:%SZ")
    tables = [
        head
        + "".join(
            f",,{number},{time},{value},{field},s1\n" for time, value in zip(times, DIRTY[number::2], strict=True)
        )
        for number, field in enumerate(["inside", "outside"])
    ]
    rows = json.loads(cleaned("\n".join(tables), tmp_path, "out.json"))
    assert_repaired(np.array([row["_value"] for row in rows]).reshape(2, -1).T.ravel().tolist())


def test_extended_annotations_are_no_header():
    body = b"#constant measurement,m\n#datatype tag,double,dateTime:RFC3339\nhost,used,time\n"
    table = read_body(body + b"a,64.2,2020-01-01T00:00:00Z\n" * 5)
    assert (list(table.names), len(table)) == (["host", "used", "time"], 5)


def test_a_connect_envelope_keeps_its_types_and_declares_its_flags(tmp_path):
    types = {"device": "string", "ts": "int64", "temp": "double"}
    schema = {
        "type": "struct",
        "fields": [{"field": name, "type": one, "optional": False} for name, one in types.items()],
    }
    payloads = [
        {"device": f"d{number % 2}", "ts": 1_709_251_200_000 + number // 2 * 600_000, "temp": value}
        for number, value in enumerate(DIRTY.tolist())
    ]
    text = "".join(json.dumps({"schema": schema, "payload": payload}) + "\n" for payload in payloads)
    rows = list(map(json.loads, cleaned(text, tmp_path, "out.jsonl", "--flags").splitlines()))
    assert_repaired([row["payload"]["temp"] for row in rows])
    assert [row["payload"]["ts"] for row in rows] == [payload["ts"] for payload in payloads]
    flag = {"field": "temp_flag", "type": "string", "optional": True}
    assert rows[0]["schema"] == schema | {"fields": [*schema["fields"], flag]}


def test_a_senml_pack_is_resolved_cleaned_and_written_with_its_base_fields(tmp_path):
    def pack(values):
        records = [
            {"n": ["inside", "outside"][number % 2], "t": number // 2 * 600, "v": round(value - 20, 2)}
            for number, value in enumerate(values)
        ]
        return [
            records[0] | {"bn": "urn:dev:7:", "bt": 1_709_251_200, "bv": 20},
            *records[1:],
            {"n": "door", "vs": "open"},
        ]

    out = cleaned(json.dumps(pack(DIRTY.tolist())), tmp_path, "out.json")
    table = read_body(out.encode(), Format.JSON)
    assert table.to_records()[3] == {"n": "urn:dev:7:outside", "t": 1_709_251_800, "v": TRUE[3]}
    assert_repaired(table.column("v")[:-1])
    assert json.loads(out) == pack(table.column("v")[:-1])
    assert json.loads(write_table(table.take(np.array([3])), Format.SENML)) == table.to_records()[3:4]


@pytest.mark.parametrize("sample_has_commas", [False, True])
def test_a_point_that_groups_thousands_is_told_by_the_other_columns(sample_has_commas):
    rows = pd.DataFrame({"pressure": wave(300, 1010, 5, 1), "co2": wave(300, 1000, 90, 0).astype(int)})
    plain = read_body(rows.to_csv(index=False).encode())
    lines = (f"{pressure:_};{co2:_}\n" for pressure, co2 in rows.itertuples(index=False))
    german = read_body(("pressure;co2\n" + "".join(lines).replace(".", ",").replace("_", ".")).encode())
    schema = find_schema(german if sample_has_commas else plain, Hints())
    assert schema.read(german).values.tolist() == schema.read(plain).values.tolist() == rows.T.to_numpy().tolist()


def test_senml_with_a_field_of_the_senders_own_is_still_resolved():
    [record] = read_body(
        b'[{"bn": "dev/", "bt": 1709251200, "n": "temp", "t": 5, "v": 21.5, "rssi": -70}]'
    ).to_records()
    assert record == {"n": "dev/temp", "t": 1709251205, "v": 21.5, "rssi": -70}
