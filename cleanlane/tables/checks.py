"""Users' checks on a row, such as `pm25 <= pm10`. They are parsed here, and never run as code."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.errors import InputError, quoted

Term: TypeAlias = "float | str | tuple[Callable[..., Any], tuple[Term, ...]]"  # a number, a column, or an operation

_LONGEST = 500  # characters, which also bounds the depth of brackets
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))|(?P<name>[^\W\d][\w.]*)"
    r"""|(?P<quoted>`[^`]+`|"[^"]+"|'[^']+')|(?P<sign>[<>=!]=|[-+*/()<>]))"""
)
_COMPARISONS = {"<": [-1], "<=": [-1, 0], "==": [0], "!=": [-1, 1], ">=": [0, 1], ">": [1]}
_ARITHMETIC: tuple[dict[str, Any], ...] = ({"+": np.add, "-": np.subtract}, {"*": np.multiply, "/": np.divide})
_FORM = "Write a comparison such as pm25 <= pm10 + 5, with any name that has spaces or signs in `backticks`."


@dataclass(frozen=True)
class Check:
    """A rule that every row should keep. A row with a gap in one of its columns does."""

    rule: str
    drops: bool = False  # a row that breaks it, to the dead letters; or else that is only flagged

    @property
    def columns(self) -> list[str]:
        """Those that it names. Raises if the rule is malformed."""
        return self._parsed.columns

    def is_broken(self, values: Mapping[str, Floats]) -> Mask:
        """For each row."""
        with np.errstate(all="ignore"):
            sides = [_value(term, values) for term in self._parsed.sides]
            broken = np.zeros(len(values[self.columns[0]]), dtype=bool)
            for left, sign, right in zip(sides, self._parsed.comparisons, sides[1:], strict=False):
                # 0.1 + 0.2 does not exceed 0.3.
                order = np.where(np.isclose(left, right, rtol=1e-12, atol=0), 0, np.sign(left - right))
                broken |= ~np.isin(order, _COMPARISONS[sign]) & ~np.isnan(order)
        return broken

    @cached_property
    def _parsed(self) -> "_Parser":
        return _Parser(self.rule)


def _value(term: Term, values: Mapping[str, Floats]) -> Any:
    if isinstance(term, tuple):
        return term[0](*(_value(operand, values) for operand in term[1]))
    return values[term] if isinstance(term, str) else term


class _Parser:
    def __init__(self, rule: str) -> None:
        if len(rule) > _LONGEST or rule.count("(") > 30:
            raise InputError(f"{quoted(rule)} is too long for one check. Split it into several.")
        self._rule, self._at, self.columns = rule.rstrip(), 0, list[str]()
        self.sides, self.comparisons = [self._expression()], list[str]()
        while sign := self._take("sign", _COMPARISONS):
            self.comparisons.append(sign)
            self.sides.append(self._expression())
        if self._at < len(self._rule) or not self.comparisons:
            raise self._unexpected("a comparison")
        if not self.columns:
            raise InputError(f"{quoted(rule)} names no column. {_FORM}")

    def _expression(self, level: int = 0) -> Term:
        if level == len(_ARITHMETIC):
            return self._operand()
        term = self._expression(level + 1)
        while sign := self._take("sign", _ARITHMETIC[level]):
            term = _ARITHMETIC[level][sign], (term, self._expression(level + 1))
        return term

    def _operand(self) -> Term:
        if self._take("sign", ["-"]):
            return np.negative, (self._operand(),)
        if number := self._take("number"):
            return float(number)
        name = self._take("name") or self._take("quoted")[1:-1]
        if name in ("", "abs") and self._take("sign", ["("]):
            inner = self._expression()
            if not self._take("sign", [")"]):
                raise self._unexpected("a closing bracket")
            return (np.abs, (inner,)) if name else inner
        if not name:
            raise self._unexpected("a number or a column")
        self.columns.append(name)
        return name

    def _take(self, kind: str, among: Any = None) -> str:
        match = _TOKEN.match(self._rule, self._at)
        if not (match and match[kind] and (among is None or match[kind] in among)):
            return ""
        self._at = match.end()
        return match[kind]

    def _unexpected(self, wanted: str) -> InputError:
        rest = self._rule[self._at :].strip()
        return InputError(
            f"{quoted(self._rule)} has {quoted(rest, 20) if rest else 'its end'} where {wanted} belongs. {_FORM}"
        )
