"""Names the environment variables that hold secrets, and reads the bearer token.

Secrets are not settings: they are read from the environment where they are used, and are kept in no record.
"""

import os
import re

from cleanlane.errors import WorkspaceError

TOKEN = "CLEANLANE_TOKEN"
SASL_PASSWORD = "CLEANLANE_KAFKA_SASL_PASSWORD"
SSL_PASSWORD = "CLEANLANE_KAFKA_SSL_PASSWORD"


def read_token() -> str | None:
    """Return the HTTP API's bearer token from `CLEANLANE_TOKEN`, or None if that variable is unset or empty.

    Raises `WorkspaceError` if the token has characters that cannot go in an HTTP header.
    """
    token = os.environ.get(TOKEN, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise WorkspaceError(
            f"{TOKEN} cannot go in an HTTP header. Use ASCII letters, digits and signs, with no space."
        )
    return token or None
