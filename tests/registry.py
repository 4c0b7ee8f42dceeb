"""A real schema registry for tests, and Protobuf classes made from text."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import urllib3
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import latlng_pb2

from benchmarks.processes import Restartable
from tests.support import ROOT, program, until


@contextmanager
def schema_registry():
    """Yield the URL of an empty Apicurio Registry, whose subjects must stay BACKWARD compatible."""
    program("java", "apt-get install default-jre-headless")
    program("mvn", "apt-get install maven")
    server = Restartable()
    server.command = [ROOT / "deploy/kafka/registry.py", "--port", server.port]
    with server:
        url = f"http://127.0.0.1:{server.port}/apis/ccompat/v6"
        until(lambda: urllib3.request("GET", f"{url}/subjects", timeout=60).status == 200)
        yield url


def protobuf_class(name, text, imports=None):
    """The class of the message type with this full name. `imports` are the texts of other files, by their names."""
    includes = [
        "-I.",
        f"-Igoogle/type={Path(latlng_pb2.__file__).parent}",
        f"-I{ROOT / 'service/registry/include'}",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for file_name, contents in {"main.proto": text, **(imports or {})}.items():
            Path(scratch, file_name).write_text(contents)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", *includes]
        subprocess.run([*protoc, "--include_imports", "-ocompiled", "main.proto"], cwd=scratch, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(scratch, "compiled").read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def record(name, /, **types):
    """The schema of an Avro record with fields of these types."""
    fields = [{"name": field, "type": type} for field, type in types.items()]
    return {"type": "record", "name": name, "namespace": "fleet", "fields": fields}
