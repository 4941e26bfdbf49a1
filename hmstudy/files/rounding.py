"""Estimates of how far a table's numbers were rounded when it was saved."""

import numpy as np

from hmstudy.problem import Array

FULL_DIGITS = 13
"""A number with this many digits or more is taken as unrounded, because some CSV readers get the last few wrong."""
FEWEST_BY_ROW = 6
FLOAT32_DIGITS = 9


def rounding_errors(values: Array) -> Array:
    """Return half a unit in the last place that each value of a table, with a row for each run, was saved to.

    A number shows no trailing zeros, so its places are the most that its column shows, as decimals or as significant
    digits. A row that is short throughout was saved apart from the others.
    """
    size = np.abs(np.where(np.isfinite(values), values, 0))
    exponent = np.floor(np.log10(np.maximum(size, 1e-280)))
    digits = np.full(size.shape, FULL_DIGITS)
    for count in range(FULL_DIGITS - 1, 0, -1):
        steps = size / 10 ** (exponent + 1 - count)
        digits[np.abs(steps - np.rint(steps)) <= 1e-15 * steps] = count
    significant = np.minimum(digits.max(axis=0), np.maximum(digits.max(axis=1, keepdims=True), FEWEST_BY_ROW))
    last_decimal = np.where(size > 0, exponent + 1 - digits, 0).min(axis=0, initial=0)
    # Zeros at the end of a whole number are digits too, unless the column has fractions rounded to as few.
    last_significant = np.where((size % 1 == 0).all(axis=0), -np.inf, exponent + 1 - significant)
    errors = 0.501 * 10.0 ** np.maximum(last_significant, last_decimal)
    return np.maximum(errors, size * np.where(_were_single(size, digits), 2.0**-24, 1e-12))


def _were_single(size: Array, digits: Array) -> Array:
    """Return a mask of the values that went through float32, whether saved in full or as its short decimals."""
    with np.errstate(over="ignore"):
        single = size.astype(np.float32)
    found = (single == size) & (digits > FLOAT32_DIGITS)
    for column in np.flatnonzero(digits.max(axis=0) <= FLOAT32_DIGITS):
        found[:, column] = np.array_equal(single[:, column].astype(str).astype(float), size[:, column])
    return found
