"""Logs go to standard error."""

import logging


def set_up_logging() -> None:
    """Our own messages from INFO, and the libraries' only when something is wrong."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S", level=logging.WARNING)
    logging.getLogger("service").setLevel(logging.INFO)
    # kafka-python logs every retry as an error. What it gives up on, it raises, and we report.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
