"""Users' checks on a row, such as `pm25 <= pm10`. They are parsed here, and never run as code."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.errors import InputError, quoted

Term: TypeAlias = "float | str | _Operation"  # a string is the name of a column

_LONGEST = 500  # characters. This and the next bound the parser's recursion
_MOST_BRACKETS = 30
_TOLERANCE = 1e-12  # relative, so that 0.1 + 0.2 does not exceed 0.3
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))|(?P<name>[^\W\d][\w.]*)"
    r"""|(?P<quoted>`[^`]+`|"[^"]+"|'[^']+')|(?P<sign>[<>=!]=|[-+*/()<>]))"""
)
# For each comparison, the signs of left - right under which it holds.
_COMPARISONS = {"<": [-1], "<=": [-1, 0], "==": [0], "!=": [-1, 1], ">=": [0, 1], ">": [1]}
_SUMS = {"+": np.add, "-": np.subtract}
_PRODUCTS = {"*": np.multiply, "/": np.divide}
_FORM = "Write a comparison such as pm25 <= pm10 + 5, with any name that has spaces or signs in `backticks`."


@dataclass(frozen=True)
class Check:
    """A rule that every row should keep. A comparison that involves a missing value counts as kept."""

    rule: str
    drops: bool = False  # whether a row that breaks it goes to the dead letters, or is only flagged

    @property
    def columns(self) -> list[str]:
        """The columns that the rule names. Raises `InputError` if it is malformed."""
        return self._parsed.columns

    def is_broken(self, values: Mapping[str, Floats]) -> Mask:
        """Mark each row that breaks the rule. `values` has the numbers of each of `columns`."""
        with np.errstate(all="ignore"):
            sides = [_value(term, values) for term in self._parsed.sides]
            broken = np.zeros(len(values[self.columns[0]]), dtype=bool)
            for left, comparison, right in zip(sides, self._parsed.comparisons, sides[1:], strict=False):
                sign = np.where(np.isclose(left, right, rtol=_TOLERANCE, atol=0), 0, np.sign(left - right))
                broken |= ~np.isin(sign, _COMPARISONS[comparison]) & ~np.isnan(sign)
        return broken

    @cached_property
    def _parsed(self) -> "_Parser":
        return _Parser(self.rule)


class _Operation(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Term, ...]


def _value(term: Term, values: Mapping[str, Floats]) -> Any:
    if isinstance(term, _Operation):
        return term.function(*(_value(operand, values) for operand in term.operands))
    return values[term] if isinstance(term, str) else term


class _Parser:
    """Parses a rule into `sides`, and the `comparisons` between them, by recursive descent.

    rule    = sum comparison sum {comparison sum}
    sum     = product {("+" | "-") product}
    product = operand {("*" | "/") operand}
    operand = "-" operand | number | column | ["abs"] "(" sum ")"
    """

    def __init__(self, rule: str) -> None:
        if len(rule) > _LONGEST or rule.count("(") > _MOST_BRACKETS:
            raise InputError(f"{quoted(rule)} is too long for one check. Split it into several.")
        self._rule = rule.rstrip()
        self._at = 0
        self.columns: list[str] = []
        self.comparisons: list[str] = []
        self.sides = [self._sum()]
        while comparison := self._take("sign", _COMPARISONS):
            self.comparisons.append(comparison)
            self.sides.append(self._sum())
        if self._at < len(self._rule) or not self.comparisons:
            raise self._unexpected("a comparison")
        if not self.columns:
            raise InputError(f"{quoted(rule)} names no column. {_FORM}")

    def _sum(self) -> Term:
        term = self._product()
        while sign := self._take("sign", _SUMS):
            term = _Operation(_SUMS[sign], (term, self._product()))
        return term

    def _product(self) -> Term:
        term = self._operand()
        while sign := self._take("sign", _PRODUCTS):
            term = _Operation(_PRODUCTS[sign], (term, self._operand()))
        return term

    def _operand(self) -> Term:
        if self._take("sign", ["-"]):
            return _Operation(np.negative, (self._operand(),))
        if number := self._take("number"):
            return float(number)
        name = self._take("name") or self._take("quoted")[1:-1]
        may_open_bracket = name in ("", "abs")
        if may_open_bracket and self._take("sign", ["("]):
            inner = self._sum()
            if not self._take("sign", [")"]):
                raise self._unexpected("a closing bracket")
            return _Operation(np.abs, (inner,)) if name == "abs" else inner
        if not name:
            raise self._unexpected("a number or a column")
        self.columns.append(name)
        return name

    def _take(self, kind: str, among: Collection[str] | None = None) -> str:
        """Consume the next token and return it, if it is of this kind and among these. Otherwise return ""."""
        match = _TOKEN.match(self._rule, self._at)
        token = match[kind] if match else None
        if not match or not token or (among is not None and token not in among):
            return ""
        self._at = match.end()
        return token

    def _unexpected(self, wanted: str) -> InputError:
        rest = self._rule[self._at :].strip()
        found = quoted(rest, 20) if rest else "its end"
        return InputError(f"{quoted(self._rule)} has {found} where {wanted} belongs. {_FORM}")
