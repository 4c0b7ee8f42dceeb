"""Chooses the format of an HTTP response from the Accept header (RFC 9110, section 12.5.1)."""

from contextlib import suppress
from functools import lru_cache

from cleanlane.io.formats import Format, format_of_media_type


@lru_cache(maxsize=32)
def accepted_format(header: str) -> Format:
    """Return the response format to which an Accept header gives the highest weight.

    In a tie, a format that the header names beats one matched by a wildcard, and the first named wins. Among wildcard
    matches, JSON wins. JSON is also returned if no format is acceptable.

    >>> accepted_format("application/json;q=0.5, text/csv").name
    'CSV'
    """
    named: dict[Format, float] = {}
    ranges: dict[str, float] = {}
    for entry in header.lower().split(","):
        media_type, *parameters = (part.strip() for part in entry.split(";"))
        if format := format_of_media_type(media_type):
            named.setdefault(format, _weight(parameters))
        else:
            ranges.setdefault(media_type, _weight(parameters))

    def weight(format: Format) -> float:
        family = format.value.partition("/")[0]
        return named.get(format, ranges.get(f"{family}/*", ranges.get("*/*", 0.0)))

    best = max([*named, Format.JSON, *Format], key=weight)
    return best if weight(best) > 0 else Format.JSON


def _weight(parameters: list[str]) -> float:
    for parameter in parameters:
        name, _, value = parameter.partition("=")
        if name.strip() == "q":
            with suppress(ValueError):
                return float(value)
    return 1.0
