"""Controls access to the HTTP API, with a bearer token and with checks against cross-site requests.

The checks keep another site's page, open in the user's browser, from using the service.
"""

import hashlib
import hmac
import secrets
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from cleanlane.errors import quoted
from service.events import Events, Refusal
from service.http.problems import problem
from service.settings.secrets import TOKEN

_HEALTH_ROUTES = ("/healthz", "/readyz")
_PAGES = ("/", "/docs")  # the pages that a link on another site may lead to
_SIGN_OUT = "/sign-out"
_SIGN_IN = Path(__file__).with_name("sign-in.html")
_SIGN_IN_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'"
)
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_LONGEST_FORM = 4096
_MOST_SESSIONS = 1000
_NO_TOKEN = f'the token is missing or wrong. Send "Authorization: Bearer", or set {TOKEN}.'


class Guard:
    """ASGI middleware that refuses cross-site requests, and requests without the bearer token if one is set.

    The guard covers every route except `/healthz` and `/readyz`. A browser cannot send a bearer token by itself, so the
    user signs in once and the browser gets a session cookie. That cookie is not the token, and allows only GET
    requests. It is valid until the user signs out or the service stops.
    """

    def __init__(
        self, app: ASGIApp, token: str | None, allowed_hosts: Callable[[], Collection[str]], events: Events
    ) -> None:
        self._events = events
        self._app = app
        self._token = token
        self._allowed_hosts = allowed_hosts
        self._sessions: dict[str, None] = {}  # the cookies of those who are signed in, the oldest first
        self._own_name = socket.gethostname().lower()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in _HEALTH_ROUTES:
            request = Request(scope, receive)
            if answer := self._from_elsewhere(request) or await self._unauthorised(request):
                return await answer(scope, receive, send)
        return await self._app(scope, receive, send)

    def _from_elsewhere(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "")
        origin = headers.get("origin")
        # Another site can point a host name of its own at this machine (DNS rebinding). A token defeats that, and an IP
        # address cannot be rebound.
        if not self._token and not self._is_ours(host):
            return problem(403, f"the host {quoted(host)} is not known here. Add it to service.allowed_hosts.")
        if origin is not None:
            is_foreign = origin.partition("://")[2] != host and _name_in(origin) not in self._allowed_hosts()
        else:
            is_link = headers.get("sec-fetch-dest") == "document" and request.scope["path"] in _PAGES
            is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
        if is_foreign:
            return problem(403, "another site's page may not use this service. Open it by its own address.")
        return None

    def _is_ours(self, host: str) -> bool:
        return _is_local_or_number(host) or _name_in(f"//{host}") in (self._own_name, *self._allowed_hosts())

    async def _unauthorised(self, request: Request) -> Response | None:
        if not self._token:
            return None
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(given.strip(), self._token):
            return None
        path = request.scope["path"]
        cookie = self._cookie_name(request)
        if request.method == "GET" and request.cookies.get(cookie) in self._sessions:
            return None
        if request.method == "POST" and path == _SIGN_OUT:
            self._sessions.pop(request.cookies.get(cookie, ""), None)
            answer = RedirectResponse("./", 303)
            answer.delete_cookie(cookie)
            return answer
        if path not in _PAGES or "text/html" not in request.headers.get("accept", ""):
            if request.method == "POST" and path.endswith("/batches"):
                self._events.refused.publish(Refusal("", 401, _NO_TOKEN))
            return problem(401, _NO_TOKEN, _CHALLENGE)
        if request.method == "POST" and _same(await _typed_token(request), self._token):
            answer = RedirectResponse(f".{path}", 303)
            is_over_tls = request.headers.get("origin", "").startswith("https:")
            session = secrets.token_hex(32)
            self._sessions = dict.fromkeys([*self._sessions, session][-_MOST_SESSIONS:])
            answer.set_cookie(cookie, session, secure=is_over_tls, httponly=True, samesite="strict")
            return answer
        headers = {**_CHALLENGE, "Content-Security-Policy": _SIGN_IN_POLICY, "Cache-Control": "no-store"}
        page = _SIGN_IN.read_text()
        if request.method == "POST":
            page = page.replace(" hidden", "")  # shows that the token was wrong
        return HTMLResponse(page, 401, headers)

    def _cookie_name(self, request: Request) -> str:
        """Return the name of this service's session cookie, which is derived from the request's host and port.

        A browser sends a host's cookies to all of that host's ports, so each service there needs a name of its own.
        """
        address = request.headers.get("host", "").encode("latin-1")
        return "cleanlane-" + hashlib.sha256(address).hexdigest()[:12]


async def _typed_token(request: Request) -> str:
    form = b""
    with suppress(ClientDisconnect):
        async for chunk in request.stream():
            form += chunk
            if len(form) > _LONGEST_FORM:
                return ""
    return parse_qs(form.decode("latin-1")).get("token", [""])[0].strip()


@lru_cache(maxsize=16)
def _is_local_or_number(host: str) -> bool:
    name = _name_in(f"//{host}")
    with suppress(ValueError):
        return "." not in name or name.endswith(".localhost") or bool(ip_address(name))
    return False


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _name_in(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return "not.valid"
