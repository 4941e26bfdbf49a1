"""The formatting of numbers and lists in the report."""

import math
from collections.abc import Callable, Iterable

import pandas as pd

MISSING = "–"


def number(value: float, digits: int = 3) -> str:
    if pd.isna(value):
        return MISSING
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


def digits_for(value: float, spread: float) -> int:
    """Return enough significant digits to show a change of a hundredth of `spread` in `value`."""
    return min(3 + max(math.floor(math.log10(abs(value) / spread)), 0), 12) if abs(value) > spread > 0 else 3


def percent(fraction: float, digits: int = 3) -> str:
    return MISSING if pd.isna(fraction) else f"{number(100 * fraction, digits)}%"


def share(fraction: float) -> str:
    """Format a fraction as a percentage with one decimal, for shares that matter near 100%, such as truth kept."""
    return MISSING if pd.isna(fraction) else f"{100 * fraction:.1f}%"


def points(difference: float) -> str:
    """Format a difference between fractions as signed percentage points."""
    return MISSING if pd.isna(difference) else f"{100 * difference:+.1f}"


def with_error(value: float, se: float, unit: str = "%") -> str:
    """Format a value ± its standard error, to the value's third digit or the error's first, whichever is later."""
    value, se = (100 * value, 100 * se) if unit == "%" else (value, se)
    if pd.isna(value):
        return MISSING
    if not se > 0 or not 1e-4 <= abs(value) < 1e9 or se < 1e-5 * abs(value):
        return f"{number(value)}{unit}" + when(se > 0, f" ± {se:.1g}{unit}")
    places = max(2 - math.floor(math.log10(abs(value))), -math.floor(math.log10(se)), 0)
    return f"{value:,.{places}f}{unit} ± {se:,.{places}f}{unit}"


def with_interval(value: float, low: float, high: float, form: Callable[[float], str] = number) -> str:
    return form(value) if pd.isna(low) else f"{form(value)} ({form(low)} to {form(high)})"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[object], most: int = 5) -> str:
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} others"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def when(condition: object, text: str) -> str:
    """Return `text` if `condition` is true, and otherwise an empty string."""
    return text if condition else ""
