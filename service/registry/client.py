"""The registry's REST API, as Confluent defines it."""

import os
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import urllib3

from cleanlane.errors import InputError, WorkspaceError, quoted
from service.errors import UnavailableError
from service.registry.schemas import NamedImport, SchemaText

REGISTRY_AUTH = "CLEANLANE_REGISTRY_AUTH"

_TIMEOUT = urllib3.Timeout(connect=3, read=10)  # seconds
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_LONGEST_REASON = 500  # characters
_DEEPEST_REFERENCE = 32  # references that go deeper are taken to run in a circle
# The registry's codes for an unknown subject, version and schema. Any other 404 means a wrong URL.
_UNKNOWN_CODES = (40401, 40402, 40403)
# A registry that is read-only answers a new schema with 422 too.
_SCHEMA_REFUSALS = (HTTPStatus.CONFLICT, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
_WRITE_REFUSALS = (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED)


class _RefusedError(Exception):
    """The registry said no, and would say so again."""


class RegistryClient:
    """Fetches and registers schemas. Raises InputError for a lasting refusal, and otherwise UnavailableError."""

    def __init__(self, url: str) -> None:
        _check_url(url)
        self._url = url.rstrip("/")
        headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        if credentials := os.environ.get(REGISTRY_AUTH, "").strip():
            if ":" not in credentials:
                raise WorkspaceError(f"{REGISTRY_AUTH} has no colon. Set it to user:password.")
            headers |= urllib3.make_headers(basic_auth=credentials, basic_auth_encoding="utf-8")
        self._pool = urllib3.PoolManager(headers=headers, timeout=_TIMEOUT, retries=False)

    def fetch(self, schema_id: int) -> SchemaText:
        """The schema with this id. Protobuf comes compiled, from a registry that offers that."""
        try:
            return self._fetch(f"/schemas/ids/{schema_id}?format=serialized", depth=0)
        except _RefusedError as error:
            raise InputError(
                f"the schema registry cannot give schema {schema_id}: {error}. "
                "Check that the producer uses the registry that schema_registry names."
            ) from None

    def register(self, subject: str, schema: SchemaText) -> int:
        """The id of a schema, which becomes a version of the subject unless it is one already."""
        try:
            return self._submit(subject, self._submission(subject, schema))
        except _RefusedError as error:
            raise InputError(
                f"the schema registry refuses a schema for the subject {quoted(subject, limit=300)}: {error}. "
                "Let this account write to that subject, or relax the subject's compatibility level."
            ) from None

    def _submit(self, subject: str, submission: dict[str, Any]) -> int:
        """Return the schema's id. An account that may only read still finds a schema that someone else registered."""
        try:
            return self._request("POST", f"{_path(subject)}/versions", submission)["id"]
        except _RefusedError:
            with suppress(_RefusedError, UnavailableError):
                return self._request("POST", _path(subject), submission)["id"]
            raise

    def _fetch(self, path: str, depth: int) -> SchemaText:
        if depth > _DEEPEST_REFERENCE:
            raise _RefusedError("its references run in a circle")
        answer = self._request("GET", path, expected="schema")
        references = []
        for entry in answer.get("references") or ():
            subject, version = entry["subject"], entry["version"]
            schema = self._fetch(f"{_path(subject)}/versions/{version}?format=serialized&deleted=true", depth + 1)
            references.append(NamedImport(entry["name"], schema, subject, version))
        return SchemaText(answer.get("schemaType") or "AVRO", answer["schema"], tuple(references))

    def _submission(self, subject: str, schema: SchemaText) -> dict[str, Any]:
        references = [self._registered(subject, reference) for reference in schema.references]
        return {"schemaType": schema.format, "schema": schema.text, "references": references}

    def _registered(self, subject: str, reference: NamedImport) -> dict[str, Any]:
        """A derived reference gets a subject of its own, so that those of the input are never written to."""
        if reference.subject is not None:
            return {"name": reference.name, "subject": reference.subject, "version": reference.version}
        own_subject = f"{subject}-{reference.name.replace('/', '.')}"
        submission = self._submission(subject, reference.schema)
        self._submit(own_subject, submission)
        version = self._request("POST", _path(own_subject), submission, expected="version")["version"]
        return {"name": reference.name, "subject": own_subject, "version": version}

    def _request(self, method: str, path: str, body: object = None, expected: str = "id") -> dict[str, Any]:
        """The answer, which has the field `expected`."""
        try:
            response = self._pool.request(method, self._url + path, json=body)
        except urllib3.exceptions.HTTPError as error:
            raise UnavailableError(
                f"the schema registry at {self._url} does not answer: {error}. Check that it runs, and schema_registry."
            ) from None
        answer = _object_in(response)
        if response.status == HTTPStatus.OK and expected in answer:
            return answer
        reason = " ".join(str(answer.get("message", "no reason given")).split())[:_LONGEST_REASON].rstrip(".")
        is_refused_write = method == "POST" and response.status in _WRITE_REFUSALS
        if is_refused_write or answer.get("error_code") in _UNKNOWN_CODES or response.status in _SCHEMA_REFUSALS:
            raise _RefusedError(reason)
        if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise UnavailableError(
                f"the schema registry at {self._url} refuses {method} {path} ({response.status}). "
                f"Set {REGISTRY_AUTH} to the user:password of an account that may do that."
            )
        raise UnavailableError(
            f"the schema registry at {self._url} answers {method} {path} with {response.status}: {reason}. "
            "Check its log, and that schema_registry is the root of its Confluent API."
        )


def _check_url(url: str) -> None:
    """The URL is not quoted back, as it may hold a password."""
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host:
        raise WorkspaceError("schema_registry is not a URL. Write it as http://HOST:PORT or https://HOST:PORT.")
    if parts.auth:
        raise WorkspaceError(f"schema_registry holds credentials. Move them to {REGISTRY_AUTH}, as user:password.")


def _path(subject: str) -> str:
    return f"/subjects/{quote(subject, safe='')}"


def _object_in(response: urllib3.BaseHTTPResponse) -> dict[str, Any]:
    """Empty if the body is no JSON object, as the error page of a proxy is not."""
    try:
        answer = response.json()
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
