"""Why the service turns a batch away, or cannot start."""

from cleanlane.errors import CleanlaneError, InputError


class UnavailableError(CleanlaneError):
    """Something that the service depends on, such as the broker or the disk, does not answer."""


class QueuesFullError(CleanlaneError):
    """No worker has room. The batch was not taken, and may be offered again."""


class KeyReusedError(InputError):
    """An idempotency key came again with another body."""
