"""A client for the schema registry's REST API, as Confluent defines it."""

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
    """The schema registry has refused a request, and would refuse it again if it were retried."""


class RegistryClient:
    """Fetches schemas from a schema registry and registers schemas there, over HTTP.

    A lasting refusal raises `InputError`. Any other failure of a request raises `UnavailableError`.
    """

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
        """Return the schema that has this id in the registry, with all the schemas that it refers to.

        A Protobuf schema comes as a compiled descriptor, if the registry offers that.
        """
        try:
            return self._fetch(f"/schemas/ids/{schema_id}?format=serialized", depth=0)
        except _RefusedError as error:
            raise InputError(
                f"the schema registry cannot give schema {schema_id}: {error}. "
                "Check that the producer uses the registry that schema_registry names."
            ) from None

    def register(self, subject: str, schema: SchemaText) -> int:
        """Register a schema under a subject, and return the schema's id.

        The schema becomes a new version of the subject, unless it is one of its versions already.
        """
        try:
            return self._submit(subject, self._submission(subject, schema))
        except _RefusedError as error:
            raise InputError(
                f"the schema registry refuses a schema for the subject {quoted(subject, limit=300)}: {error}. "
                "Let this account write to that subject, or relax the subject's compatibility level."
            ) from None

    def _submit(self, subject: str, submission: dict[str, Any]) -> int:
        """Post a schema to a subject of the registry, and return the schema's id.

        If the registry refuses the write, the schema is looked up instead. So an account that may only read still finds
        a schema that someone else has registered.
        """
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
        """Return the name, subject and version by which a schema refers to a schema that it imports.

        An imported schema that cleanlane has changed for the output, as by adding flag fields, is registered first. It
        gets a subject of its own, named after `subject`. So the subjects of the input's schemas are never written to.
        """
        if reference.subject is not None:
            return {"name": reference.name, "subject": reference.subject, "version": reference.version}
        own_subject = f"{subject}-{reference.name.replace('/', '.')}"
        submission = self._submission(subject, reference.schema)
        self._submit(own_subject, submission)
        version = self._request("POST", _path(own_subject), submission, expected="version")["version"]
        return {"name": reference.name, "subject": own_subject, "version": version}

    def _request(self, method: str, path: str, body: object = None, expected: str = "id") -> dict[str, Any]:
        """Send one HTTP request to the registry, and return its JSON answer, which must have the field `expected`.

        Raises `_RefusedError` for a lasting refusal, and `UnavailableError` for any other failure.
        """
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
    """Raise `WorkspaceError` unless the registry's URL is an HTTP or HTTPS URL without credentials.

    The error's message does not repeat the URL, which may hold a password.
    """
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
    """Return the JSON object in an HTTP response's body, or an empty dictionary if the body is something else.

    The error page of a proxy is one such body.
    """
    try:
        answer = response.json()
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
