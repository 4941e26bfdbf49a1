"""Constraints between inputs, read from text such as "a + b < 1". The text is parsed, and never executed."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from hmstudy.errors import InputError
from hmstudy.problem.checks import Array
from hmstudy.problem.inputs import Input

MAX_CONSTRAINTS, MAX_LENGTH = 1000, 5000
TINY = 1e-300

Values = Mapping[str, Array]
"""Each input's values at some points. A choice is given by its numbers, and not its texts."""
Formula = Callable[[Values], Any]

OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
OF_ONE = {"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "log10": np.log10, "sin": np.sin, "cos": np.cos}
OF_SEVERAL = {"min": np.minimum, "max": np.maximum}
SPELLINGS = {"^": "**", "=": "==", "≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "×": "*", "\n": " "}
GRAMMAR = f"numbers, inputs, + - * / ** < <= > >= == != and or not, and {', '.join(OF_ONE | OF_SEVERAL)}"


@dataclass(frozen=True)
class Constraint:
    text: str
    names: tuple[str, ...]
    """The inputs that it mentions."""
    margin: Formula
    """How far each point is from meeting it, which is at most 0 where it does. For a sum, the two sides' difference."""
    is_sum: bool
    """Whether it is an equation of continuous inputs, which takes a dimension away."""

    @classmethod
    def parse(cls, text: str, inputs: Mapping[str, Input], typical: Values) -> "Constraint":
        """Read a constraint, or raise InputError. Margins are in units of their spread over the `typical` values."""
        if len(text) > MAX_LENGTH:
            raise InputError(f"a constraint of {len(text):,} characters is past the limit of {MAX_LENGTH:,}")
        reader = _Reader(inputs, typical)
        try:
            with np.errstate(all="ignore"):
                return reader.constraint(text)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError, InputError) as error:
            cause = error if isinstance(error, InputError) else f"it cannot be read. It may have {GRAMMAR}"
            raise InputError(f"constraint {text[:200]!r}: {cause}") from None


class _Reader:
    """Turns the syntax tree of one constraint into NumPy calls. It accepts only the nodes that it knows."""

    def __init__(self, inputs: Mapping[str, Input], typical: Values) -> None:
        self._inputs, self._typical = inputs, typical
        self._aliases: dict[str, str] = {}

    def constraint(self, text: str) -> Constraint:
        tree = ast.parse(self._as_python(text).strip(), mode="eval").body
        if not (names := self._mentioned(tree)):
            raise InputError("it names no input")
        match tree:
            case ast.Compare(left, [ast.Eq()], [right]) if not self._is_discrete(tree):
                first, second = self._number(left), self._number(right)
                return Constraint(text, names, lambda values: first(values) - second(values), is_sum=True)
        return Constraint(text, names, self._condition(tree), is_sum=False)

    def _as_python(self, text: str) -> str:
        """Give each input an alias, since a name may be a keyword or have spaces, and respell the usual symbols."""
        bare = sorted((name for name in self._inputs if re.fullmatch(r"[^\W\d][\w. ]*", name)), key=len, reverse=True)
        names = "|".join([*map(re.escape, bare), "(?!)"])

        def respelled(found: re.Match[str]) -> str:
            if (name := found["quoted"] or found["bare"]) is None:
                return SPELLINGS.get(found[0], found[0])
            self._require_input(name)
            self._aliases[alias := f"input__{list(self._inputs).index(name)}"] = name
            return alias

        tokens = rf"""'[^']*'|"[^"]*"|`(?P<quoted>[^`]+)`|(?<![\w.])(?P<bare>{names})(?![\w.]|\()|[<>=!]=|[\s\S]"""
        return re.sub(tokens, respelled, text)

    def _require_input(self, name: str) -> None:
        if name not in self._inputs:
            close = "".join(f" Did you mean {each!r}?" for each in get_close_matches(name, self._inputs, n=1))
            raise InputError(f"{name!r} is not an input.{close} The inputs are {', '.join(list(self._inputs)[:20])}")

    def _mentioned(self, node: ast.AST) -> tuple[str, ...]:
        called = {each.func for each in ast.walk(node) if isinstance(each, ast.Call)}
        aliases = [each.id for each in ast.walk(node) if isinstance(each, ast.Name) and each not in called]
        for alias in aliases:
            self._require_input(self._aliases.get(alias, alias))
        return tuple(dict.fromkeys(self._aliases.get(alias, alias) for alias in aliases))

    def _is_discrete(self, node: ast.AST) -> bool:
        limits = [self._inputs[name] for name in self._mentioned(node)]
        return all(each.integer or each.low == each.high for each in limits)

    def _condition(self, node: ast.expr) -> Formula:
        match node:
            case ast.BoolOp(operator, operands):
                return _joined(np.maximum if isinstance(operator, ast.And) else np.fmin, map(self._condition, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return _negated(self._condition(operand))
            case ast.Compare(left, operators, others):
                sides = zip(operators, pairwise([left, *others]), strict=True)
                return _joined(np.maximum, (self._comparison(operator, *pair) for operator, pair in sides))
        raise InputError("it must be a comparison, such as a + b < 1, or comparisons joined by `and` and `or`")

    def _comparison(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> Formula:
        match operator:
            case ast.LtE():
                return self._difference(self._number(left), self._number(right))
            case ast.GtE():
                return self._comparison(ast.LtE(), right, left)
            case ast.Lt():
                return _negated(self._comparison(ast.GtE(), left, right))
            case ast.Gt():
                return _negated(self._comparison(ast.LtE(), left, right))
            case ast.NotEq():
                return _negated(self._comparison(ast.Eq(), left, right))
            case ast.Eq() if self._is_discrete(left) and self._is_discrete(right):
                gap = self._of_choice(left, right) or self._of_choice(right, left)
                gap = gap or self._difference(self._number(left), self._number(right))
                return lambda values: np.abs(gap(values)) - 1e-12
            case ast.Eq():
                raise InputError("an equation of continuous inputs must be a constraint by itself")
        raise InputError(f"it may have only {GRAMMAR}")

    def _of_choice(self, left: ast.expr, right: ast.expr) -> Formula | None:
        match left, right:
            case ast.Name(alias), ast.Constant(str(text)):
                if text not in (choices := self._inputs[name := self._aliases[alias]].choices):
                    raise InputError(f"{text!r} is not a choice of {name}, which has {list(choices) or 'none'}")
                return lambda values: 1.0 * (values[name] != choices.index(text))
        return None

    def _difference(self, first: Formula, second: Formula) -> Formula:
        typical = np.ravel(first(self._typical) - second(self._typical))
        spread = np.subtract(*np.quantile(np.append(typical[np.isfinite(typical)], 0), [0.9, 0.1])) or 1.0
        return lambda values: (first(values) - second(values)) / spread

    def _number(self, node: ast.expr) -> Formula:
        match node:
            case ast.Constant(int(number) | float(number)):
                constant = np.float64(number)
                return lambda values: constant
            case ast.Name(alias) if alias in self._aliases:
                if choices := self._inputs[name := self._aliases[alias]].choices:
                    raise InputError(f'{name} is a choice, so it can only be compared, as in {name} == "{choices[0]}"')
                return lambda values: values[name]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return _applied(np.negative if isinstance(sign, ast.USub) else np.positive, self._number(operand))
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return _joined(OPERATORS[type(operator)], map(self._number, (left, right)))
            case ast.Call(ast.Name(name), [argument], []) if name in OF_ONE:
                return _applied(OF_ONE[name], self._number(argument))
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in OF_SEVERAL:
                return _joined(OF_SEVERAL[name], map(self._number, arguments))
        raise InputError(f"it may have only {GRAMMAR}")


def _applied(function: Any, formula: Formula) -> Formula:
    return lambda values: function(formula(values))


def _joined(function: Any, formulas: Any) -> Formula:
    parts = list(formulas)
    return lambda values: reduce(function, [part(values) for part in parts])


def _negated(margin: Formula) -> Formula:
    # A point exactly on the edge meets a condition, and so must not meet its opposite.
    return lambda values: TINY - margin(values)
