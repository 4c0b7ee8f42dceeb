"""Choosing the format of an answer by the Accept header (RFC 9110, section 12.5.1)."""

from contextlib import suppress
from functools import lru_cache

from cleanlane.io.formats import Format, format_of_media_type


@lru_cache(maxsize=32)
def accepted_format(header: str) -> Format:
    """The format with the highest weight. Ties go to one that is named, then to the first, then to JSON.

    JSON is also the answer if none is acceptable.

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
