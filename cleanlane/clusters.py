"""Connects to a Dask cluster, with errors that tell the user what to do if that fails."""

from typing import Any

from cleanlane.errors import InputError, quoted

_CONNECT_SECONDS = 10
_WAIT_FOR_A_WORKER_SECONDS = 30


def connect(scheduler: str) -> Any:
    """Return a Dask client for the scheduler at this address, once the scheduler has a worker.

    The caller must close the client. Raises `InputError` if Dask is not installed, if the scheduler does not answer
    within 10 seconds, or if no worker appears within 30 seconds.
    """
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
