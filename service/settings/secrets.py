"""Secrets are no settings: they are read from the environment where they are used, and kept in no record."""

import os
import re

from cleanlane.errors import WorkspaceError

TOKEN = "CLEANLANE_TOKEN"
SASL_PASSWORD = "CLEANLANE_KAFKA_SASL_PASSWORD"
SSL_PASSWORD = "CLEANLANE_KAFKA_SSL_PASSWORD"


def read_token() -> str | None:
    """The bearer token, if one is set."""
    token = os.environ.get(TOKEN, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise WorkspaceError(
            f"{TOKEN} cannot go in an HTTP header. Use ASCII letters, digits and signs, with no space."
        )
    return token or None
