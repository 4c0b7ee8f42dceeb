"""Recognises the text that may accompany or replace a number in a cell.

Such text is a unit ("20.6 °C"), a limit of detection ("<0.5") or a word for an error ("ERR").
"""

import re

_PREFIXES = {"": 0, "n": -9, "µ": -6, "m": -3, "c": -2, "d": -1, "h": 2, "k": 3, "M": 6, "G": 9}  # as powers of ten
_PREFIXED = (
    "m",
    "g",
    "l",
    "L",
    "s",
    "A",
    "Ah",
    "V",
    "VA",
    "var",
    "W",
    "Wh",
    "J",
    "Pa",
    "bar",
    "Hz",
    "S",
    "Ω",
    "mol",
    "N",
)
_BASES = {prefix + unit: (unit, power) for prefix, power in _PREFIXES.items() for unit in _PREFIXED}
_UNITS = _BASES.keys() | {
    *("%", "‰", "°", "°C", "°F", "K", "ppm", "ppb", "ppt", "lx", "dB", "dBm", "dBA", "NTU", "FNU", "PSU", "pH", "rpm"),
    *("psi", "atm", "inHg", "mmHg", "mph", "kn", "in", "ft", "mi", "oz", "lb", "gal", "cfs", "t", "min", "h", "d"),
}
# The standard spelling of each unit, keyed by its other spellings in lower case and without spaces.
_SYNONYMS = {
    **dict.fromkeys(("c", "°c", "degc", "℃", "celsius"), "°C"),
    **dict.fromkeys(("f", "°f", "degf", "℉", "fahrenheit"), "°F"),
    **dict.fromkeys(("%rh", "rh", "percent", "pct"), "%"),
    **dict.fromkeys(("oz", "ounce", "ounces", "floz"), "oz"),
    **dict.fromkeys(("lb", "lbs", "pound", "pounds"), "lb"),
    **dict.fromkeys(("kg", "kilogram", "kilograms"), "kg"),
    **dict.fromkeys(("gram", "grams"), "g"),
    **dict.fromkeys(("metre", "metres", "meter", "meters"), "m"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("deg", "degrees"), "°"),
    **dict.fromkeys(("kt", "kts", "knots"), "kn"),
    **dict.fromkeys(("hpa", "mbar", "mb"), "hPa"),
    **{unit.lower(): unit for unit in ("kWh", "kW", "ppm", "ppb", "rpm", "psi", "mph", "V")},
    "lux": "lx",
    "ml": "mL",
}
_LOOKALIKES = str.maketrans({"\u03bc": "µ", "\u00ba": "°", "²": "2", "³": "3", " ": None, "^": None})
_WITH_UNIT = re.compile(r"(?P<number>[+-]?[\d.,]*\d)\s*(?P<unit>[^\d\s.,+-].{0,15}?)\.?", re.ASCII)
_LIMIT = re.compile(r"(<=?|>=?|≤|≥)\s*([+-]?[\d.,]*\d.{0,16}|lo[dq]|[mr]?dl)|b\.?d\.?l?\.?|n\.?d\.?|lo[dq]|trace", re.I)
_ERROR = re.compile(
    r"[#<*\[-]*+(err(or)?|e|fault|fail(ed|ure)?|invalid|bad|unavailable|unknown|undefined|offline|time ?out|ovf"
    r"|overflow|missing|no ?data|not available|disconnected|value|div/0|num|ref|name|m|x*+)[ _:-]?\d{0,4}[!?>*\]-]*+",
    re.IGNORECASE,
)


def split_unit(text: str) -> tuple[str, str] | None:
    """Split a text such as "20.6 °C" into the text of its number and its unit in the standard spelling.

    Return None unless the text is a number followed by a known unit.
    """
    match = _WITH_UNIT.fullmatch(text)
    if not match:
        return None
    spelled = match["unit"].translate(_LOOKALIKES)
    if synonym := _SYNONYMS.get(spelled.lower().replace(".", "")):
        return match["number"], synonym
    factors = [re.sub(r"^u(?=.)", "µ", factor) for factor in spelled.split("/")]
    is_known = all(factor.rstrip("23") in _UNITS for factor in factors)
    return (
        (match["number"], "/".join(factors).replace("l", "L") if "/" in spelled else factors[0]) if is_known else None
    )


def power_between(unit: str, wanted: str) -> int | None:
    """Return the power of ten that converts a number from `unit` to the unit `wanted`.

    Return None unless the two units differ only in their SI prefix.

    >>> power_between("kW", "W"), power_between("µg/m3", "mg/m3"), power_between("kW", "kWh")
    (3, -3, None)
    """
    (own, _, below), (other, _, wanted_below) = unit.partition("/"), wanted.partition("/")
    if own in _BASES and other in _BASES and (_BASES[own][0], below) == (_BASES[other][0], wanted_below):
        return _BASES[own][1] - _BASES[other][1]
    return None


def is_beyond_a_limit(text: str) -> bool:
    """Return whether a cell's text says that the value is outside the measurable range, as "<0.5" and "ND" do."""
    return bool(_LIMIT.fullmatch(text.strip()))


def is_error_word(text: str) -> bool:
    """Return whether a cell's text only says that there is no reading, as "ERR", "E04" and "unavailable" do."""
    text = text.strip()
    return bool(_ERROR.fullmatch(text)) and not text.lstrip("#<*[-")[:1].isdigit()
