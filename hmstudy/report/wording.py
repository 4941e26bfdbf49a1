"""The formatting of numbers and lists in the report."""

import math
import re
from collections.abc import Callable, Iterable

import pandas as pd

MISSING = "–"


def number(value: float, digits: int = 3) -> str:
    if pd.isna(value):
        return MISSING
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return short_exponent(f"{value:,.{digits}g}")


def short_exponent(text: str) -> str:
    """Rewrite 2e+09 as 2e9."""
    return re.sub(r"e\+?(-?)0*", r"e\1", text)


def times(ratio: float) -> str:
    """Format a ratio. One near 1 keeps two decimals, so that it does not read as exactly 1."""
    return f"{ratio:.2f}" if 0.1 <= ratio < 10 else number(ratio, 2)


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
    """Format a value ± its standard error, to the value's third digit, or its fourth if the error is that small."""
    value, se = (100 * value, 100 * se) if unit == "%" else (value, se)
    if pd.isna(value):
        return MISSING
    if not se > 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{number(value)}{unit}" + when(se > 0, f" ± {number(se, 1)}{unit}")
    third = 2 - math.floor(math.log10(abs(value)))
    places = max(third, min(-math.floor(math.log10(se)), third + 1), 0)
    if se < 0.5 * 10**-places:
        return f"{value:,.{places}f}{unit} ± <{10**-places:.{places}f}{unit}"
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
