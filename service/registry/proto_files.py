"""A registry's Protobuf schemas as file descriptors. Text is compiled by protoc."""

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
    """Whether every consumer has its own copy of a file, which therefore cannot be changed."""
    return file_name.startswith(("google/protobuf/", "google/type/", "confluent/"))


def is_compiled(schema: SchemaText) -> bool:
    """Whether it is a descriptor in base64, and not the text of a .proto file."""
    return re.fullmatch(r"[A-Za-z0-9+/=]+", schema.text) is not None


def load_files(schema: SchemaText) -> Files:
    """The schema under the name ROOT, and all that it imports."""
    files: Files = {}
    _load(ROOT, schema, files)
    return files


def pool_of(files: Files) -> DescriptorPool:
    """A pool of their own, since two versions of a schema define the same names."""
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
    """Compile text that may import `files`. The built-in files that it imports are added to those."""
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
    """In a process of its own, because protoc gives its reasons only on the standard error."""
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
