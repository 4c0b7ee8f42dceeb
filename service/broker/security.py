"""Sets up the encryption and authentication of Kafka clients: TLS, SASL, and tokens for OAUTHBEARER."""

import os
import ssl
import time
from pathlib import Path

import urllib3
from kafka.net.sasl.oauth import AbstractTokenProvider

from cleanlane.errors import WorkspaceError
from service.errors import UnavailableError
from service.settings.secrets import SASL_PASSWORD, SSL_PASSWORD
from service.settings.tables import KafkaSettings

_TOKEN_TIMEOUT_SECONDS = 5
_USUAL_TOKEN_SECONDS = 300  # the lifetime that is assumed if the token endpoint gives none
_SHARE_OF_LIFETIME_USED = 0.5


def security_options(settings: KafkaSettings) -> dict[str, object]:
    """Return the TLS and SASL keyword arguments for kafka-python's clients, from the Kafka settings.

    Passwords are read from environment variables. Raises `WorkspaceError` if a needed file or credential is missing.
    """
    options: dict[str, object] = {"security_protocol": settings.security_protocol}
    if "SSL" in settings.security_protocol:
        options["ssl_context"] = _tls_context(settings)
    if "SASL" in settings.security_protocol:
        options["sasl_mechanism"] = settings.sasl_mechanism
        if settings.sasl_mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = _token_provider(settings)
        else:
            options["sasl_plain_username"], options["sasl_plain_password"] = _credentials(settings)
    return options


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
        if settings.ssl_certfile:
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, os.environ.get(SSL_PASSWORD, ""))
    except OSError as error:
        remedy = f"Check ssl_cafile, ssl_certfile and ssl_keyfile under [kafka], and {SSL_PASSWORD}."
        raise WorkspaceError(f"the TLS files for Kafka cannot be loaded ({error}). {remedy}") from None
    if not settings.ssl_strict:
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _credentials(settings: KafkaSettings) -> tuple[str, str]:
    if not (settings.sasl_username and os.environ.get(SASL_PASSWORD)):
        raise WorkspaceError(f"SASL needs a user name and a password. Set kafka.sasl_username and {SASL_PASSWORD}.")
    return settings.sasl_username, os.environ[SASL_PASSWORD]


def _token_provider(settings: KafkaSettings) -> AbstractTokenProvider:
    if settings.oauth_token_file:
        provider = _TokenFile(Path(settings.oauth_token_file), settings)
    elif settings.oauth_token_url:
        provider = _ClientCredentials(settings.oauth_token_url, settings)
    else:
        raise WorkspaceError("OAUTHBEARER needs a token. Set kafka.oauth_token_url, or kafka.oauth_token_file.")
    provider.token()  # kafka-python would hide the cause of a failure
    return provider


class _Provider(AbstractTokenProvider):  # type: ignore[misc]
    """The base class of the OAUTHBEARER token providers, which supplies the SASL extensions from the settings."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    def extensions(self) -> dict[str, str]:
        return self._settings.oauth_extensions


class _TokenFile(_Provider):
    """Provides an OAUTHBEARER token by reading a file that something else, such as Kubernetes, keeps fresh."""

    def __init__(self, path: Path, settings: KafkaSettings) -> None:
        super().__init__(settings)
        self._path = path

    def token(self) -> str:
        try:
            return self._path.read_text().strip()
        except OSError as error:
            raise WorkspaceError(f"the token cannot be read ({error}). Check kafka.oauth_token_file.") from None


class _ClientCredentials(_Provider):
    """Provides OAUTHBEARER tokens by fetching them with OAuth's client credentials grant.

    The SASL user name is the client's id, and the SASL password is the client's secret. A token is renewed once half of
    its lifetime has passed.
    """

    def __init__(self, url: str, settings: KafkaSettings) -> None:
        super().__init__(settings)
        self._url = url
        self._token = ""
        self._renew_at = 0.0

    def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            self._renew()
        return self._token

    def _renew(self) -> None:
        fields = {"grant_type": "client_credentials"}
        if self._settings.oauth_scope:
            fields["scope"] = self._settings.oauth_scope
        headers = urllib3.make_headers(basic_auth=":".join(_credentials(self._settings)))
        try:
            with urllib3.PoolManager(timeout=_TOKEN_TIMEOUT_SECONDS, retries=False) as pool:
                answer = pool.request_encode_body("POST", self._url, fields, headers, encode_multipart=False)
            if answer.status != 200:
                raise ValueError(f"it answered {answer.status}")
            grant = answer.json()
            self._token = grant["access_token"]
            lifetime = float(grant.get("expires_in", _USUAL_TOKEN_SECONDS))
        except (urllib3.exceptions.HTTPError, ValueError, KeyError) as error:
            remedy = f"Check kafka.oauth_token_url, kafka.sasl_username and {SASL_PASSWORD}."
            raise UnavailableError(f"{self._url} gives no token ({error}). {remedy}") from None
        self._renew_at = time.monotonic() + _SHARE_OF_LIFETIME_USED * lifetime
