"""The logger that reports dead letters. All sinks share this logger, so that one rate limit covers them all."""

import logging

from service.settings.logs import LogThrottle

letter_log = logging.getLogger(__name__)
letter_log.addFilter(LogThrottle())


def log_dead_letter(source: str, reason: str) -> None:
    """Log a warning that the message or batch identified by `source` has become a dead letter."""
    letter_log.warning("%s goes to the dead letters: %s", source, reason)
