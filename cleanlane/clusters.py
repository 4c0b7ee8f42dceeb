"""Reaching a Dask cluster."""

from typing import Any

from cleanlane.errors import InputError, quoted

_CONNECT_SECONDS = 10
_WAIT_FOR_A_WORKER_SECONDS = 30


def connect(scheduler: str) -> Any:
    """A client of this scheduler, once it has a worker. The caller closes it."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask. Install it with: pip install 'cleanlane[dask]'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {quoted(scheduler)} ({error}). Check its address.") from None
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_A_WORKER_SECONDS)
    except TimeoutError:
        client.close()
        raise InputError(f"the scheduler has no workers. Start some with: dask worker {scheduler}") from None
    return client
