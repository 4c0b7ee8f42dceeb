"""Parses and evaluates the checks that users set for each row, such as `pm25 <= pm10`.

A check is read by this module's own parser, and is never run as Python code.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.errors import InputError, quoted

Term: TypeAlias = "float | str | _Operation | _Previous"  # a string is the name of a column

BREAKS = "breaks the check"
_LONGEST = 500  # A rule's greatest length, in characters. This limit and the next bound the parser's recursion.
_MOST_BRACKETS = 30
_TOLERANCE = 1e-12  # relative, so that 0.1 + 0.2 does not exceed 0.3
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:\d++\.?\d*+|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))|(?P<name>[^\W\d][\w.]*)"
    r"""|(?P<quoted>`[^`]+`|"[^"]+"|'[^']+')|(?P<sign>[<>=!]=|[-+*/()<>,]))"""
)
# For each comparison, the signs of left - right under which it holds.
_COMPARISONS = {"<": [-1], "<=": [-1, 0], "==": [0], "!=": [-1, 1], ">=": [0, 1], ">": [1]}
_SUMS = {"+": np.add, "-": np.subtract}
_PRODUCTS = {"*": np.multiply, "/": np.divide}
_FORM = "Write a comparison such as pm25 <= pm10 + 5, with any name that has spaces or signs in `backticks`."


class Row(NamedTuple):
    """The data on which a check's rule is evaluated, as arrays with one entry for each row of a batch.

    A check is a user's rule such as `pm25 <= pm10`. `now` holds the values by column, and `previous` holds those of the
    same sensor's previous reading. `seconds` is the time between the two readings. `is_of(keys)` marks the rows that
    come from any of the given sensors.
    """

    now: Mapping[str, Floats]
    previous: Mapping[str, Floats]  # the values of the sensor's previous reading; NaN if it has none
    seconds: Floats  # the seconds since the sensor's previous reading
    is_of: Callable[[Collection[str]], Mask]  # marks the rows whose key is among the given keys


@dataclass(frozen=True)
class Check:
    """A user's rule that every row should satisfy, such as `pm25 <= pm10`, with what to do when a row breaks it.

    A comparison that involves a missing value counts as satisfied.
    """

    rule: str
    drops: bool = False  # If True, a row that breaks the rule goes to the dead letters. Otherwise it is only flagged.
    column: str | None = None  # The column whose cell is blamed for a breach, or None to blame the whole row.
    blanks: bool = False  # If True, the blamed cell is emptied. Otherwise it is only flagged as suspect.

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the rule mentions, followed by the check's `column` if that is set.

        Reading this property raises `InputError` if the rule is malformed.
        """
        return [*self._parsed.columns, *([self.column] if self.column else [])]

    @property
    def looks_back_at(self) -> list[str]:
        """The names of the columns for which the rule needs the sensor's previous reading.

        These are the columns inside `previous(...)`. If the rule has none but uses `seconds()`, they are all the rule's
        columns.
        """
        return self._parsed.previous or (self._parsed.columns if self._parsed.has_seconds else [])

    @property
    def reason(self) -> str:
        """The reason that the change log gives for a breach of this check, such as "breaks the check pm25 <= pm10"."""
        return f"{BREAKS} {self.rule}"

    def is_broken(self, row: Row) -> Mask:
        """Return a mask of the rows that break the check's rule.

        A rule with an `if` clause applies only to the rows for which that clause is known to be true.
        """
        parsed = self._parsed
        with np.errstate(all="ignore"):
            is_broken, _ = _outcome(parsed.demand, row)
            if isinstance(parsed.condition, _Keys):
                is_broken &= row.is_of(parsed.condition.keys) != parsed.condition.is_negated
            elif parsed.condition:
                fails, is_unknown = _outcome(parsed.condition, row)
                is_broken &= ~fails & ~is_unknown
        return is_broken

    @cached_property
    def _parsed(self) -> "_RuleParser":
        return _RuleParser(self.rule)


class _Operation(NamedTuple):
    """A node of a parsed rule that applies an arithmetic function, such as `np.add`, to its operands."""

    function: Callable[..., Any]
    operands: tuple[Term, ...]


class _Previous(NamedTuple):
    """A node of a parsed rule that refers to the sensor's previous reading: `previous(column)` or `seconds()`."""

    column: str | None  # None stands for `seconds()`, the time since the previous reading.


class _Chain(NamedTuple):
    """A parsed chain of comparisons in a rule, such as `0 <= pm25 <= pm10`."""

    sides: list[Term]
    comparisons: list[str]  # The operator between each side and the next, such as "<=".


class _Keys(NamedTuple):
    """A parsed condition that limits a rule to some sensors, such as `if key in ('a', 'b')`, or to all but those."""

    keys: list[str]
    is_negated: bool


def _outcome(chain: _Chain, row: Row) -> tuple[Mask, Mask]:
    """Evaluate a chain of comparisons, and return two masks over the rows.

    The first mask marks the rows in which a comparison fails. The second marks the rows in which a comparison involves
    a missing value. Such a comparison does not count as failed.
    """
    sides = [_value(term, row) for term in chain.sides]
    fails = np.zeros(len(row.seconds), dtype=bool)
    is_unknown = np.zeros(len(row.seconds), dtype=bool)
    for left, comparison, right in zip(sides, chain.comparisons, sides[1:], strict=False):
        sign = np.where(np.isclose(left, right, rtol=_TOLERANCE, atol=0), 0, np.sign(left - right))
        fails |= ~np.isin(sign, _COMPARISONS[comparison]) & ~np.isnan(sign)
        is_unknown |= np.isnan(sign)
    return fails, is_unknown


def _value(term: Term, row: Row) -> Any:
    if isinstance(term, _Operation):
        return term.function(*(_value(operand, row) for operand in term.operands))
    if isinstance(term, _Previous):
        return row.seconds if term.column is None else row.previous[term.column]
    return row.now[term] if isinstance(term, str) else term


class _RuleParser:
    """Parses the text of a check's rule by recursive descent, and holds the result.

    `demand` is the chain of comparisons that a row must satisfy. `condition` is the rule's `if` clause, or None. The
    constructor raises `InputError` if the rule is malformed. The grammar is:

    rule    = chain ["if" (keys | chain)]
    keys    = "key" (("==" | "!=") text | ["not"] "in" "(" text {"," text} ")")
    chain   = sum comparison sum {comparison sum}
    sum     = product {("+" | "-") product}
    product = operand {("*" | "/") operand}
    operand = "-" operand | number | column | ["abs"] "(" sum ")" | "previous" "(" column ")" | "seconds" "(" ")"
    """

    def __init__(self, rule: str) -> None:
        if len(rule) > _LONGEST or rule.count("(") > _MOST_BRACKETS:
            raise InputError(f"{quoted(rule)} is too long for one check. Split it into several.")
        self._rule = rule.rstrip()
        self._at = 0
        self.columns: list[str] = []
        self.previous: list[str] = []
        self.has_seconds = False
        self.demand = self._chain()
        self.condition: _Chain | _Keys | None = None
        if self._take("name", ["if"]):
            self.condition = self._keys() if self._take("name", ["key"]) else self._chain()
        if self._at < len(self._rule):
            raise self._unexpected("a comparison")
        if not self.columns:
            raise InputError(f"{quoted(rule)} names no column. {_FORM}")

    def _chain(self) -> _Chain:
        chain = _Chain([self._sum()], [])
        while comparison := self._take("sign", _COMPARISONS):
            chain.comparisons.append(comparison)
            chain.sides.append(self._sum())
        if not chain.comparisons:
            raise self._unexpected("a comparison")
        return chain

    def _keys(self) -> _Keys:
        if sign := self._take("sign", ["==", "!="]):
            return _Keys([self._key()], is_negated=sign == "!=")
        is_negated = bool(self._take("name", ["not"]))
        if not (self._take("name", ["in"]) and self._take("sign", ["("])):
            raise self._unexpected("== 'a' or in ('a', 'b')")
        keys = [self._key()]
        while self._take("sign", [","]):
            keys.append(self._key())
        self._close()
        return _Keys(keys, is_negated)

    def _key(self) -> str:
        if key := self._take("quoted")[1:-1] or self._take("number"):
            return key
        raise self._unexpected("a key in quotes")

    def _close(self) -> None:
        if not self._take("sign", [")"]):
            raise self._unexpected("a closing bracket")

    def _look_back(self, function: str) -> _Previous:
        column = None
        if function == "previous":
            column = self._take("name") or self._take("quoted")[1:-1]
            if not column:
                raise self._unexpected("a column")
            self.columns.append(column)
            self.previous.append(column)
        self.has_seconds |= column is None
        self._close()
        return _Previous(column)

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
        if name in ("previous", "seconds") and self._take("sign", ["("]):
            return self._look_back(name)
        may_open_bracket = name in ("", "abs")
        if may_open_bracket and self._take("sign", ["("]):
            inner = self._sum()
            self._close()
            return _Operation(np.abs, (inner,)) if name == "abs" else inner
        if not name:
            raise self._unexpected("a number or a column")
        self.columns.append(name)
        return name

    def _take(self, kind: str, among: Collection[str] | None = None) -> str:
        """Consume and return the rule's next token if it is of the given kind, or else consume nothing and return "".

        `kind` is "number", "name", "quoted" or "sign". If `among` is given, the token must also be one of its members.
        """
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
