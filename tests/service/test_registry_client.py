"""Test the schema registry's client in cases that a real registry cannot be made to produce.

The cases are passwords, failures, references between schemas, and optional packages that are not installed.
"""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import fastavro
import pytest

from cleanlane.errors import InputError, WorkspaceError
from service.errors import UnavailableError
from service.registry import Registry
from tests.registry import record, serving_json


@contextmanager
def scripted_registry(answers):
    """Serve a fake schema registry, and yield its URL and a list of the requests that it receives.

    `answers` maps each URL path to a status and a JSON answer. The fake covers what the real Apicurio registry does not
    do: passwords, failures and Avro references.
    """
    requests = []

    def respond(request, body):
        requests.append(SimpleNamespace(authorization=request.headers["Authorization"], body=body))
        return answers[request.path.partition("?")[0]]

    with serving_json(respond) as url:
        yield url, requests


FIRST = "/schemas/ids/1"
SEVEN = b"\0\0\0\0\x01\x0e"  # the Avro int 7, under schema 1


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
def test_a_failure_is_tried_again_and_never_shows_the_password(status, monkeypatch):
    monkeypatch.setenv("CLEANLANE_REGISTRY_AUTH", "fleet:s3cret")
    answers = {FIRST: (status, "no")}
    with scripted_registry(answers) as (address, requests):
        registry = Registry(address)
        with pytest.raises(UnavailableError) as caught:
            registry.decode_key(SEVEN)
        answers[FIRST] = (200, {"schema": '"int"'})
        assert registry.decode_key(SEVEN) == "7"
    assert "s3cret" not in str(caught.value)
    assert requests[0].authorization == "Basic ZmxlZXQ6czNjcmV0"


def test_a_password_in_the_url_is_refused():
    with pytest.raises(WorkspaceError, match="CLEANLANE_REGISTRY_AUTH") as caught:
        Registry("http://fleet:s3cret@127.0.0.1:1")
    assert "s3cret" not in str(caught.value)


def test_many_threads_ask_once_for_a_schema_and_once_for_an_unknown_one():
    answers = {FIRST: (200, {"schema": '"int"'}), "/schemas/ids/2": (404, {"error_code": 40403})}
    with scripted_registry(answers) as (address, requests), ThreadPoolExecutor(8) as threads:
        registry = Registry(address)
        assert set(threads.map(registry.decode_key, [SEVEN] * 50)) == {"7"}
        unknown = [threads.submit(registry.decode, b"\0\0\0\0\x02") for _ in range(50)]
        assert {type(future.exception()) for future in unknown} == {InputError}
    assert len(requests) == 2


def test_avro_references_are_followed_and_a_derived_schema_needs_none():
    references = [{"name": "fleet.Probe", "subject": "probe", "version": 3}]
    schema = record("Both", inside="fleet.Probe", outside="Probe")
    answers = {
        FIRST: (200, {"schema": json.dumps(schema), "references": references}),
        "/subjects/probe/versions/3": (200, {"schema": json.dumps(record("Probe", count="int"))}),
        "/subjects/out-value/versions": (200, {"id": 2}),
    }
    with scripted_registry(answers) as (address, requests):
        registry = Registry(address)
        value = SEVEN + b"\x02"
        reading = registry.decode(value).reading
        assert reading == {"inside": {"count": 7}, "outside": {"count": 1}}
        registry.encode(value, reading, "out")
        assert json.loads(requests[-1].body)["references"] == references
        cleaned = reading | {"outside": {"count": None}}
        output = registry.encode(value, cleaned, "out", measurements=["outside.count"]).value
    derived = json.loads(json.loads(requests[-1].body)["schema"])
    assert fastavro.schemaless_reader(io.BytesIO(output[5:]), derived) == cleaned


def test_a_missing_extra_names_its_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "service.registry.avro", raising=False)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with scripted_registry({FIRST: (200, {"schema": '"int"'})}) as (address, _):
        with pytest.raises(UnavailableError, match=r"pip install 'cleanlane\[avro\]'"):
            Registry(address).decode(SEVEN)


def test_the_package_imports_no_extra():
    extras = {"fastavro", "google.protobuf", "grpc_tools", "jsonschema", "confluent_kafka"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, service.registry; assert not {extras} & set(sys.modules)"], check=True
    )
