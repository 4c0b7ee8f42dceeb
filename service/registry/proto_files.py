"""Loads a registry's Protobuf schemas as file descriptors, and compiles those given as text with protoc."""

import base64
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc_tools.protoc
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.type import latlng_pb2

from service.errors import UnavailableError
from service.registry.schemas import SchemaText

Files = dict[str, FileDescriptorProto]  # by the name under which each is imported; a file follows its imports

ROOT = "cleanlane-schema.proto"  # a registry has no file name for the schema itself
_COMPILE_SECONDS = 30
# The files that serializers import without registering them. protoc brings those of google/protobuf itself.
_INCLUDES = {
    "google/type": Path(latlng_pb2.__file__).parent,
    "confluent": Path(__file__).with_name("include") / "confluent",
}


def is_built_in(file_name: str) -> bool:
    """Return whether a .proto file is one of Google's or Confluent's standard files.

    Every consumer has its own copy of such a file, so cleanlane cannot change it.
    """
    return file_name.startswith(("google/protobuf/", "google/type/", "confluent/"))


def is_compiled(schema: SchemaText) -> bool:
    """Return whether a Protobuf schema is a file descriptor in base64, and not the text of a .proto file."""
    return re.fullmatch(r"[A-Za-z0-9+/=]+", schema.text) is not None


def load_files(schema: SchemaText) -> Files:
    """Return the file descriptors of a Protobuf schema and of all that it imports, by file name.

    The schema itself is listed under the name `ROOT`.
    """
    files: Files = {}
    _load(ROOT, schema, files)
    return files


def pool_of(files: Files) -> DescriptorPool:
    """Return a new Protobuf descriptor pool that holds only these files.

    Each schema needs a pool of its own, because two versions of a schema define the same names.
    """
    pool = DescriptorPool()
    for file in files.values():
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def _load(name: str, schema: SchemaText, files: Files) -> None:
    for reference in schema.references:
        if reference.name not in files:
            _load(reference.name, reference.schema, files)
    if is_compiled(schema):
        file = FileDescriptorProto.FromString(base64.b64decode(schema.text))
        if missing := [imported for imported in file.dependency if imported not in files]:
            imports = "".join(f"import {json.dumps(imported)};" for imported in missing)
            _compile(f'syntax = "proto3"; {imports}', files)
    else:
        file = _compile(schema.text, files)
    file.name = name
    files[name] = file


def _compile(text: str, files: Files) -> FileDescriptorProto:
    """Compile the text of a .proto file with protoc, and return its file descriptor.

    The text may import any of `files`. The built-in files that it imports are added to `files`.
    """
    with tempfile.TemporaryDirectory(prefix="cleanlane-protoc-") as scratch:
        folder = Path(scratch)
        (folder / ROOT).write_text(text, encoding="utf-8")
        (folder / "imports").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        _run_protoc(folder, ["--descriptor_set_in=imports", "--descriptor_set_out=compiled", "--include_imports", ROOT])
        *imports, file = FileDescriptorSet.FromString((folder / "compiled").read_bytes()).file
    for imported in imports:
        files.setdefault(imported.name, imported)
    return file


def _run_protoc(folder: Path, arguments: list[str]) -> None:
    """Run protoc in `folder`, and raise `ValueError` with protoc's message if it rejects the schema.

    protoc runs in a subprocess, because it gives its reasons only on the standard error. Raises `UnavailableError` if
    protoc cannot be started, times out or is killed.
    """
    includes = [f"--proto_path={prefix}={path}" for prefix, path in _INCLUDES.items()]
    command = [sys.executable, "-m", grpc_tools.protoc.__name__, "--proto_path=.", *includes, *arguments]
    try:
        protoc = subprocess.run(command, cwd=folder, capture_output=True, timeout=_COMPILE_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"protoc could not be run: {error}. Check the machine's memory and load.") from None
    if protoc.returncode < 0:
        raise UnavailableError(f"protoc was ended by signal {-protoc.returncode}. Check the machine's memory.")
    if protoc.returncode:
        raise ValueError(protoc.stderr.decode(errors="replace").strip())
