"""Sets up the service's logging to standard error, as plain lines for people or as one JSON object a line."""

import json
import logging
import time
from datetime import UTC, datetime
from typing import Literal

LogFormat = Literal["text", "json"]

_LINES_A_MINUTE = 20


class LogThrottle(logging.Filter):
    """A logging filter that passes 20 lines a minute, so that a flood of bad input cannot fill the disk with logs."""

    def __init__(self) -> None:
        super().__init__()
        self._minute_ends = 0.0
        self._lines = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() >= self._minute_ends:
            self._minute_ends = time.monotonic() + 60
            self._lines = 0
        self._lines += 1
        if self._lines == _LINES_A_MINUTE:
            record.msg = f"{record.msg} More lines of this kind are left out for up to a minute."
        return self._lines <= _LINES_A_MINUTE


class _JsonLines(logging.Formatter):
    """A log formatter that writes each record as one JSON object, with its time, level, process and message."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": moment,
            "level": record.levelname.lower(),
            "process": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up_logging(format: LogFormat = "text") -> None:
    """Send logs to standard error, as plain text or as JSON lines.

    The service's own messages are logged from INFO up, and those of libraries from WARNING up. The Kafka client is
    limited to CRITICAL.
    """
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_JsonLines() if format == "json" else plain)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("service").setLevel(logging.INFO)
    # kafka-python logs every retry as an error. What it gives up on, it raises, and we report.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
