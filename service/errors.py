"""The errors that the service raises when it refuses a batch, or when it cannot start."""

from cleanlane.errors import CleanlaneError, InputError


class UnavailableError(CleanlaneError):
    """Raised when something that the service depends on, such as the broker or the disk, does not answer."""


class QueuesFullError(CleanlaneError):
    """Raised when the service has no room for another batch, as when every worker's queue is full.

    The batch was not accepted, and the sender may try again.
    """


class KeyReusedError(InputError):
    """Raised when an HTTP batch has the idempotency key of an earlier batch, but a different body."""
