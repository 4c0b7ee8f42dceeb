"""A real schema registry for tests, and Protobuf classes made from text."""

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


class GuardedRegistry:
    """A registry in memory, for what Apicurio cannot be told to do: to refuse some schemas with a given answer."""

    def __init__(self):
        self.schemas = []  # a schema's id is its position plus 1
        self.subjects = defaultdict(set)
        self.refusals = {}  # by a pattern in a schema's text: the status and the error code that its registration gets
        self._lock = threading.Lock()

    def add(self, format, text):
        """Return the five bytes that start a message of this schema."""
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
    """Yield a `GuardedRegistry` that is served at its `url`."""
    registry = GuardedRegistry()

    with serving_json(lambda request, body: registry.answer(request.path, json.loads(body or "null"))) as url:
        registry.url = url
        yield registry


@contextmanager
def serving_json(respond):
    """Yield the URL of a local server. `respond` gives a status and an answer for each request and its body."""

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
