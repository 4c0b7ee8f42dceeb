"""Helpers that run real and fake schema registries for tests, and compile Protobuf classes from .proto text."""

import json
import re
import struct
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import latlng_pb2

from benchmarks.processes import Restartable
from tests.support import ROOT, program, until


@contextmanager
def schema_registry():
    """Start an empty Apicurio schema registry, and yield its URL. Its subjects must stay BACKWARD compatible."""
    program("java", "apt-get install default-jre-headless")
    program("mvn", "apt-get install maven")
    server = Restartable()
    server.command = [ROOT / "deploy/kafka/registry.py", "--port", server.port]
    with server:
        url = f"http://127.0.0.1:{server.port}/apis/ccompat/v6"
        until(lambda: urllib3.request("GET", f"{url}/subjects", timeout=60).status == 200)
        yield url


def protobuf_class(name, text, imports=None):
    """Compile the .proto source `text`, and return the Python class of the message type whose full name is `name`.

    `imports` maps the name of each file that the source imports to that file's text.
    """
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
    """Return the schema of an Avro record, as a dict. Each keyword names a field, and its value is the field's type."""
    fields = [{"name": field, "type": type} for field, type in types.items()]
    return {"type": "record", "name": name, "namespace": "fleet", "fields": fields}


class GuardedRegistry:
    """A fake schema registry in memory, which can refuse chosen schemas with a chosen HTTP status and error code.

    Apicurio, the real registry that the tests use, cannot be told to do that.
    """

    def __init__(self):
        self.schemas = []  # a schema's id is its position plus 1
        self.subjects = defaultdict(set)
        self.refusals = {}  # by a pattern in a schema's text: the status and the error code that its registration gets
        self._lock = threading.Lock()

    def add(self, format, text):
        """Store the schema, and return the five bytes that start a message written with it: a zero and its id."""
        with self._lock:
            if (format, text) not in self.schemas:
                self.schemas.append((format, text))
            return struct.pack(">BI", 0, self.schemas.index((format, text)) + 1)

    def text_of(self, message):
        return self.schemas[int.from_bytes(message[1:5]) - 1][1]

    def answer(self, path, body):
        match path.partition("?")[0].split("/")[1:]:
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                format, text = self.schemas[int(number) - 1]
                return 200, {"schemaType": format, "schema": text}
            case ["subjects", subject, *rest]:
                if rest:
                    for pattern, (status, code) in list(self.refusals.items()):
                        if re.search(pattern, body["schema"], re.DOTALL):
                            return status, {"error_code": code, "message": "refused"}
                    self.subjects[subject].add(body["schema"])
                if body["schema"] in self.subjects[subject]:
                    return 200, {"id": int.from_bytes(self.add(body["schemaType"], body["schema"])), "version": 1}
        return 404, {"error_code": 40403, "message": "not found"}


@contextmanager
def guarded_registry():
    """Serve a new `GuardedRegistry` over HTTP, and yield it. Its attribute `url` is its address."""
    registry = GuardedRegistry()

    with serving_json(lambda request, body: registry.answer(request.path, json.loads(body or "null"))) as url:
        registry.url = url
        yield registry


@contextmanager
def serving_json(respond):
    """Run a local HTTP server that answers in JSON, and yield its URL.

    The server calls `respond(request, body)` for each request, which must return the status and the value to send.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = respond(self, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
