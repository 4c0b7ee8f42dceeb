"""Test that no reading in InfluxDB's line protocol or in SenML is lost or misplaced.

Also test that a value which cleaning has emptied cannot be mistaken for a number.
"""

import json
import time

import pytest

from tests.shapes import wave
from tests.support import cleanlane, edit_stream, serving

FAST = "--workers", 1, "--lane", "fast"
START = 1_709_251_200
VALUES = wave(600, 20, 3).tolist()
SENML = "application/senml+json"


def line(number, fields=None):
    return f"air,room=lab {fields or f'temp={VALUES[number]}'} {(START + 600 * number) * 10**9}\n"


def tuned(folder, sample, *, flags=False, **settings):
    (folder / "sample").write_text(sample)
    cleanlane("tune", folder / "sample", "--out", folder / "workspace", "--budget", 0.001)
    edit_stream(folder / "workspace", flags=flags, **settings)
    return folder / "workspace"


def reject(workspace, number):
    """Add the verdict `faulty` for the reading at position `number`, so that cleaning empties that reading."""
    moment = START + 600 * number
    cleanlane("label", "add", "faulty", "--using", workspace, "--start", moment, "--end", moment)


def cleaned(workspace, text, folder):
    (folder / "in").write_text(text)
    cleanlane("clean", folder / "in", "--using", workspace, "--out", folder / "out.txt", "--lane", "fast")
    return (folder / "out.txt").read_text()


@pytest.fixture(scope="module")
def influx(tmp_path_factory):
    workspace = tuned(tmp_path_factory.mktemp("influx"), "".join(map(line, range(400))), names="workspace")
    reject(workspace, 450)
    return workspace


@pytest.fixture(scope="module")
def senml(tmp_path_factory):
    workspace = tuned(tmp_path_factory.mktemp("senml"), json.dumps(pack(range(400))), drop_duplicates=True)
    reject(workspace, 450)
    return workspace


def pack(numbers, now=0):
    """Return one sensor's SenML records for the readings at the positions `numbers`, each with a value and a sum.

    The records' times are in seconds, relative to the epoch time `now`.
    """
    return [{"n": "lab", "t": START + 600 * number - now, "v": VALUES[number], "s": number} for number in numbers]


def test_a_whole_last_line_with_no_timestamp_is_kept(influx, tmp_path):
    text = "".join(map(line, range(400, 410))) + f"air,room=lab temp={VALUES[410]}"
    assert cleaned(influx, text, tmp_path) == text + "\n"


def test_a_field_may_have_the_name_of_a_tag(tmp_path):
    def text(values):
        return "".join(line(number, f"room={value}") for number, value in enumerate(values))

    workspace = tuned(tmp_path, text(VALUES), flags=True)
    lines = cleaned(workspace, text([*VALUES[:50], 900.0, *VALUES[51:100]]), tmp_path).splitlines(keepends=True)
    assert lines[20] == line(20, f'room={VALUES[20]},room_flag="good"')
    estimate = float(lines[50].split()[1].partition(",")[0].removeprefix("room="))
    assert lines[50] == line(50, f'room={estimate},room_flag="repaired"')
    assert estimate == pytest.approx(VALUES[50], abs=0.3)


def test_a_renamed_field_keeps_its_decimals(influx, tmp_path):
    text = "".join(map(line, range(300, 400)))
    assert cleaned(influx, text.replace("temp=", "temperature="), tmp_path) == text


def test_a_line_whose_only_field_is_emptied_comes_out_with_a_flag_though_flags_are_off(influx, tmp_path):
    lines = list(map(line, range(440, 460)))
    expected = [*lines[:10], line(450, 'temp_flag="missing"'), *lines[11:]]
    assert cleaned(influx, "".join(lines), tmp_path) == "".join(expected)


def test_each_line_on_kafka_has_an_output_and_a_revision_marks_the_number_that_influxdb_keeps(topics, tmp_path):
    workspace = tuned(tmp_path, "".join(map(line, range(400))))
    reject(workspace, 450)
    sources = topics.produce([("lab", line(number)) for number in range(440, 460)])
    with serving(workspace, tmp_path / "data", *FAST, "--kafka", topics.broker, **topics.settings):
        first = topics.read("out.readings", len(sources))
        assert first[sources[10]].value.decode() == line(450, 'temp_flag="missing"')
        assert first[sources[15]].value.decode() == line(455)

        reject(workspace, 455)
        revised = topics.read("out.readings", 1, revision="2")[sources[15]].value.decode()
        assert revised == line(455, 'temp_flag="bad"')

        cleanlane("label", "remove", 2, "--using", workspace)
        restored = topics.read("out.readings", 1, revision="3")[sources[15]].value.decode()
        assert restored == line(455, f'temp={VALUES[455]},temp_flag="good"')


def test_relative_times_of_a_backlog_count_from_the_timestamp_of_their_message(senml, topics, tmp_path):
    now = START + 600 * 459
    records = pack(range(440, 460), now)
    [source] = topics.produce([("lab", json.dumps(records), 1000 * now)])
    with serving(senml, tmp_path, *FAST, "--kafka", topics.broker, **topics.settings):
        out = json.loads(topics.read("out.readings", 1)[source].value)
    assert out[10] == {"n": "lab", "t": START + 600 * 450, "s": 450}  # the verdict on that moment has found it


def test_an_emptied_value_of_senml_leaves_its_sum_and_no_base_value_to_be_taken_for_it(senml, tmp_path):
    records = pack(range(440, 460))
    sent = [record | {"v": round(record["v"] - 20, 2)} for record in records]
    sent[0]["bv"] = 20
    del records[10]["v"]
    assert json.loads(cleaned(senml, json.dumps(sent), tmp_path)) == records


def test_the_packs_of_a_file_are_not_shuffled_together_by_their_relative_times(senml, tmp_path):
    packs = [pack(range(first, first + 7), now=START + 600 * (first + 6)) for first in range(100, 170, 7)]
    sound = [record for records in packs for record in records]
    packs[9][1] = packs[9][1] | {"v": 900}
    out = json.loads(cleaned(senml, "\n".join(map(json.dumps, packs)), tmp_path))
    assert out == [*sound[:64], sound[64] | {"v": pytest.approx(sound[64]["v"], abs=0.1)}, *sound[65:]]


def test_relative_times_count_from_the_arrival_of_a_request(senml, tmp_path):
    records = [{"n": "lab", "t": -600, "v": 20.5, "s": 1}, {"n": "lab", "v": 20.5, "s": 1}]
    with serving(senml, tmp_path, *FAST) as server:
        for _ in range(2):  # the second pack has the same text, and yet is no repeat of the first
            before = time.time()
            earlier, latest = server.clean(json.dumps(records), type=SENML)["rows"]
            assert before <= latest["t"] <= time.time()
            assert latest["t"] - earlier["t"] == pytest.approx(600)
