"""The log of dead letters. Every sink writes to it, and one limit on its rate holds for them all."""

import logging

from service.settings.logs import LogThrottle

letter_log = logging.getLogger(__name__)
letter_log.addFilter(LogThrottle())


def log_dead_letter(source: str, reason: str) -> None:
    """Say that the message or batch with this identity has become a dead letter."""
    letter_log.warning("%s goes to the dead letters: %s", source, reason)
